"""clfq's pretrained models beside fastai's tutorial, on the same train, val and test folders."""

from harness import timed, warm_stack
from photos import laid_out

SETS = {"cats-dogs": (800, 150, 550), "ants-bees": (200, 48, 150), "flowers": (480, 80, 240)}
RESNET = "resnet18.tv_in1k"
SIDES = {
    "no options": [],
    "the same ResNet-18": ["--model", RESNET],
    "--effort best": ["--effort", "best"],
}
VERSIONS = {
    "grey": lambda image: image.convert("L"),
    "faint": lambda image: image.point(lambda value: 112 + value // 8),
    "64 pixels": lambda image: image.resize((64, 64)),
}


def _beside_fastai(bench, seed, name, sides, version=None):
    counts = dict(zip(("train", "val", "test"), SETS[name], strict=True))
    with laid_out(bench.data / name, seed, VERSIONS.get(version), **counts) as folder:
        peer = bench.peer("fastai_tutorial", folder, seed, RESNET, "fine_tune")
        for side in sides:
            with warm_stack() as machine:
                seconds, job = timed(
                    machine.json, "submit", "train", folder, "--seed", seed, *SIDES[side]
                )
            work = f"Training on {', '.join(filter(None, (name, version)))}: {side}"
            scores = {
                "accuracy": job["result"]["metrics"]["test_accuracy"],
                "peer": peer["accuracy"],
            }
            bench.compare(work, "fastai's tutorial", seconds, peer["seconds"], **scores)


def usual(bench, seed):
    for name in SETS:
        _beside_fastai(bench, seed, name, SIDES)


def unusual(bench, seed):
    for version in VERSIONS:
        _beside_fastai(bench, seed, "flowers", ["no options"], version)


MEASURES = (usual, unusual)
