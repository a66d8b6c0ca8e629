"""Our own models, and what `auto` chooses. Nothing here imports torch, so a client can ask too."""

from typing import NamedTuple

_MOBILENET = "mobilenetv3_large_100.ra_in1k"
_DINO = "vit_small_patch14_dinov2.lvd142m"
TINY_SIDE = 28  # digits and the like: a network from scratch is both better and quicker


class Parts(NamedTuple):
    trees: bool
    network: bool


TABLE_MODELS = {
    "auto": Parts(trees=True, network=True),
    "gbdt": Parts(trees=True, network=False),
    "mlp": Parts(trees=False, network=True),
    "layers": Parts(trees=False, network=True),  # a recipe's
}
OWN_MODELS = ("cnn", "layers")  # for images; they start untrained
IMAGE_MODELS = ("auto", *OWN_MODELS)  # any other name is timm's or torchvision's


class Choice(NamedTuple):
    model: str
    size: int


# docs/performance.md has what each costs and gains. A GPU affords the better one by default.
_ON_CPU = {
    "fast": Choice(_MOBILENET, 160),
    "normal": Choice(_MOBILENET, 224),
    "best": Choice(_DINO, 224),
}
_ON_GPU = {
    "fast": Choice(_MOBILENET, 224),
    "normal": Choice(_DINO, 224),
    "best": Choice(_DINO, 224),
}

# Fine-tuning is tried when a frozen trunk's balanced accuracy on validation falls short of this.
GOOD_ENOUGH = {"fast": 0.0, "normal": 0.85, "best": 0.95}


def backbone(effort: str, gpu: bool) -> Choice:
    return (_ON_GPU if gpu else _ON_CPU)[effort]
