"""What is trained, and how."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
)

from clfq import recipes, values
from clfq.errors import BadInput
from clfq.ml.auto import IMAGE_MODELS, OWN_MODELS, TABLE_MODELS
from clfq.recipes.layers import Layer
from clfq.specs.base import FOR_NETWORKS, FOR_TREES, VIEWS, Device, Name, Share
from clfq.specs.preprocess import PreprocessSpec

_MOST_FOR_A_TRUNK = 0.003  # as Adam's rate


def _augmentation(most: float, title: str, description: str) -> Any:
    return Field(None, ge=0, le=most, title=title, description=description)


class TrainSpec(PreprocessSpec):
    """An option that is None is left to the model, and to the data."""

    kind = "train"

    model: Name = Field(
        "auto",
        title="NAME",
        description="auto; cnn or any timm or torchvision name; for tables, mlp or gbdt.",
    )
    effort: Literal["fast", "normal", "best"] = Field(
        "normal", title="fast|normal|best", description="How much time clfq's choices may cost."
    )
    recipe: Name | None = Field(
        None, title="NAME|FILE", description="Options from `clfq recipes` or a TOML file."
    )
    weights: Name | None = Field(
        None, title="FILE", description="Start from these weights, not the published ones."
    )
    from_scratch: bool = Field(False, description="Start from random weights.")
    tune: Literal["head", "last", "all"] | None = Field(
        None, title="head|last|all", description="What to train. Default: by validation."
    )
    epochs: int | None = Field(
        None, ge=1, le=10_000, title="N", description="Passes over the data."
    )
    batch_size: int | None = Field(
        None, ge=2, le=65_536, title="N", description="Examples per step."
    )
    lr: float | None = Field(
        None, gt=0, title="RATE", description="Peak learning rate. For a pretrained model, Adam's."
    )
    patience: int | None = Field(
        None, ge=1, title="N", description="Stop after so many epochs with no better score."
    )
    metric: Literal["loss", "accuracy", "balanced_accuracy", "macro_f1"] = Field(
        "loss",
        title="NAME",
        description="Picks the epoch: loss, accuracy, balanced_accuracy or macro_f1.",
    )
    balance: bool | None = Field(None, description="Favour rare classes. Default: for images only.")
    recall: Annotated[
        dict[str, Annotated[Share, Field(gt=0, le=1)]], BeforeValidator(values.recalls)
    ] = Field({}, title="CLASS=SHARE", description="Find this share of a class. May be repeated.")
    augment: Literal["none", "light", "strong"] | None = Field(
        None, title="none|light|strong", description="A preset, which the next options adjust."
    )
    crop: Share | None = _augmentation(0.9, "SHARE", "The most of the width that a view cuts off.")
    zoom: Share | None = _augmentation(0.9, "SHARE", "Scale each axis by up to 1 ± this.")
    shift: Share | None = _augmentation(0.5, "SHARE", "Move by up to this share of the width.")
    rotate: float | None = _augmentation(180, "DEGREES", "Turn by up to this much.")
    shear: float | None = _augmentation(45, "DEGREES", "Slant by up to this much.")
    light: Share | None = _augmentation(1, "SHARE", "Vary brightness and contrast by this much.")
    flip: bool | None = Field(None, description="Mirror left to right.")
    optimizer: Literal["adam", "rmsprop", "sgd", "muon"] | None = Field(
        None, title="NAME", description="adam, rmsprop, sgd or muon."
    )
    schedule: Literal["linear", "constant"] | None = Field(
        None, title="linear|constant", description="How the learning rate changes."
    )
    weight_decay: float | None = Field(
        None, ge=0, title="RATE", description="For weights, not biases."
    )
    label_smoothing: Share | None = Field(
        None, ge=0, lt=1, title="SHARE", description="Softens labels."
    )
    leaves: int | None = Field(None, ge=2, le=4096, title="N", description="The most in a tree.")
    min_leaf: int | None = Field(
        None, ge=1, le=10**6, title="N", description="The fewest rows in a leaf."
    )
    device: Device = "auto"
    # With no description, these have no flag, and come from a recipe.
    epsilon: float | None = Field(None, gt=0)
    init: Literal["torch", "glorot", "uniform"] = "torch"
    layers: list[Layer] | None = Field(None, min_length=1, max_length=200)

    @classmethod
    def parse(cls, /, **options: Any) -> Self:
        """The options override those of their recipe."""
        given = {name: value for name, value in options.items() if value is not None}
        base = recipes.options(str(given["recipe"])) if "recipe" in given else {}
        if given.get("model", "layers") != "layers":
            base.pop("layers", None)
        merged = base | given
        return super().parse(**merged | ({"model": "layers"} if merged.get("layers") else {}))

    def check(self, noun: str) -> None:
        super().check(noun)
        if noun == "row":
            self._check_table_model()
        elif self.model in TABLE_MODELS and self.model not in IMAGE_MODELS:
            raise BadInput(
                f"--model {self.model}: {self.data} holds images, so give auto, cnn or a name "
                "such as resnet18."
            )
        kinds = [layer.type for layer in self.layers or []]
        if self.model == "layers" and (kinds[-1:] != ["output"] or kinds.count("output") > 1):
            raise BadInput('A recipe\'s layers must end with the one whose type is "output".')
        untrained = self.model in OWN_MODELS or self.from_scratch
        if self.weights and (untrained or self.model == "auto"):
            raise BadInput("--weights needs the --model that they are for, and no --from-scratch.")
        if self.tune in ("head", "last") and untrained:
            raise BadInput(
                f"--tune {self.tune} needs a pretrained model, but this one starts untrained."
            )
        if self.optimizer == "muon" and self.model != "cnn":
            raise BadInput("--optimizer muon rescales every filter, which suits --model cnn alone.")
        varied = any(getattr(self, name) for name in VIEWS) or self.augment not in (None, "none")
        if self.tune == "head" and varied:
            raise BadInput("--tune head sees each image once, so cannot augment. Use --tune last.")
        tunes = varied or (self.given(VIEWS) and self.augment != "none")
        chosen = untrained or self.tune or self.optimizer == "sgd"
        if tunes and not chosen and (self.lr or 0) > _MOST_FOR_A_TRUNK:
            raise BadInput(
                f"Augmentation fine-tunes pretrained layers, which --lr {self.lr:g} would ruin. "
                f"Give at most {_MOST_FOR_A_TRUNK} (0.0001 is usual), or --model cnn."
            )

    def _check_table_model(self) -> None:
        if not (parts := TABLE_MODELS.get(self.model)):
            raise BadInput(
                f"--model {self.model}: {self.data} is a table, so give auto, mlp (a network) or "
                "gbdt (boosted trees)."
            )
        if unfit := self.given(FOR_NETWORKS if parts.trees else FOR_TREES):
            raise BadInput(f"{unfit[0]} is only for --model {'mlp' if parts.trees else 'gbdt'}.")
