"""What a job is asked to do. These feed the flags, the Python API and MLflow's parameters."""

import difflib
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
)

from clfq import recipes, values
from clfq.errors import BadInput
from clfq.recipes.layers import Layer

DIGITS = "sample:digits"
DECODING = ("size", "fit", "filter", "enlarge", "frame")  # the options that decide the pixels
OWN_MODELS = ("cnn", "layers")  # any other, but auto, is timm's or torchvision's

JobId = Annotated[int, BeforeValidator(values.job_id)]
Name = Annotated[str, BeforeValidator(values.as_text), Field(min_length=1)]
Pattern = Annotated[str, AfterValidator(values.pattern), Field(min_length=1)]
Device = Annotated[
    Literal["auto", "gpu", "cpu"],
    Field(description="Where to run: auto takes a GPU when the cluster has one."),
]


class Spec(BaseModel):
    """Options that every kind of job has."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)
    kind: ClassVar[str]

    data: str
    images: Name | None = Field(
        None, title="FOLDER", description="Where a labels file's images are. Default: beside it."
    )
    frame: Annotated[int | str, BeforeValidator(values.frame)] | None = Field(
        None,
        title="N|max",
        description="Of a TIFF stack: one frame, from 0, or the brightest of all.",
    )
    experiment: str = Field(
        "clfq", min_length=1, max_length=200, description="The MLflow experiment to log to."
    )
    priority: int = Field(5, ge=0, le=9, description="From 0 to 9; higher runs first.")
    after: Annotated[tuple[JobId, ...], BeforeValidator(values.many)] = Field(
        (), title="JOB", description="Start once this job has succeeded. May be repeated."
    )
    queue: Annotated[str, AfterValidator(values.pool_name)] = Field(
        "default", description="The pool of workers to run on."
    )
    timeout: Annotated[float, BeforeValidator(values.seconds), Field(gt=0)] | None = Field(
        None,
        title="TIME",
        description="Fail if not done this long after submit, such as 45m or 2h.",
    )
    in_place: bool = Field(
        False, description="Have workers read DATA from a shared mount or bucket, with no copy."
    )

    @classmethod
    def parse(cls, **options: Any) -> Self:
        """Validate the options that are not None, and word any refusal for a user."""
        try:
            return cls(**{name: value for name, value in options.items() if value is not None})
        except ValidationError as refusal:
            raise BadInput("\n".join(map(cls._explain, refusal.errors()))) from None

    @classmethod
    def _explain(cls, error: Any) -> str:
        name = error["loc"][0]
        if error["type"] == "extra_forbidden":
            close = difflib.get_close_matches(name, cls.model_fields, n=1)
            hint = f" Did you mean {close[0]}?" if close else ""
            return f"{cls.kind} has no option {name}.{hint}"
        reason = (
            error["msg"]
            .removeprefix("Value error, ")
            .replace("Input should", "it should")
            .replace("String should", "it should")
        )
        if name == "layers":
            place = [f"number {p + 1}" if isinstance(p, int) else p for p in error["loc"][1:]]
            return f"The recipe's {', '.join(['layers', *place])}: {reason}."
        return f"--{name.replace('_', '-')} {error['input']}: {reason}."


class PreprocessSpec(Spec):
    kind = "preprocess"

    label: Name | None = Field(
        None, title="COLUMN", description="A labels file's label column, by name or position."
    )
    label_pattern: Pattern | None = Field(
        None, title="REGEX", description="Take each label from the path: the first group."
    )
    group_by: Name | None = Field(
        None, title="COLUMN", description="Keep images that share this column's value in one split."
    )
    group_pattern: Pattern | None = Field(
        None, title="REGEX", description="Keep images whose paths give one match in one split."
    )
    val_data: Name | None = Field(None, title="DATA", description="Your own validation set.")
    test_data: Name | None = Field(None, title="DATA", description="Your own test set.")
    split: Annotated[str, AfterValidator(values.split)] | None = Field(
        None, title="A/B/C", description="Train/val/test as shares or counts. Default: 70/15/15."
    )
    split_from: JobId | None = Field(
        None, title="JOB", description="Keep that job's split for the images that it had."
    )
    seed: int = Field(0, ge=0, lt=2**31, description="Seeds the split and the training.")
    size: int | None = Field(
        None, ge=4, le=1024, description="Side of the resized images. Default: suits the data."
    )
    fit: Literal["squash", "pad", "crop"] = Field(
        "squash", title="squash|pad|crop", description="How an image is made square."
    )
    filter: Literal["bilinear", "area", "bicubic", "lanczos", "nearest"] = Field(
        "bilinear", title="NAME", description="bilinear, area, bicubic, lanczos or nearest."
    )
    enlarge: bool = Field(True, description="Enlarge small images, or centre them on white.")

    @field_validator("group_pattern")
    @classmethod
    def _one_way_to_group(cls, pattern: str | None, info: ValidationInfo) -> str | None:
        if pattern and info.data.get("group_by"):
            raise ValueError("give either this or --group-by")
        return pattern


def _augmentation(most: float, title: str, description: str) -> Any:
    return Field(None, ge=0, le=most, title=title, description=description)


class TrainSpec(PreprocessSpec):
    """An option that is None is left to the model, and to the data."""

    kind = "train"

    model: Name = Field(
        "auto", title="NAME", description="auto, cnn, or any timm or torchvision classifier."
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
    batch_size: int | None = Field(None, ge=2, le=65_536, title="N", description="Images per step.")
    lr: float | None = Field(None, gt=0, title="RATE", description="Peak learning rate.")
    patience: int | None = Field(
        None, ge=1, title="N", description="Stop after so many epochs with no better score."
    )
    metric: Literal["loss", "accuracy", "balanced_accuracy", "macro_f1"] = Field(
        "loss",
        title="NAME",
        description="Picks the epoch: loss, accuracy, balanced_accuracy or macro_f1.",
    )
    balance: bool = Field(True, description="Even out classes of very different sizes.")
    recall: Annotated[
        dict[str, Annotated[float, Field(gt=0, le=1)]], BeforeValidator(values.recalls)
    ] = Field({}, title="CLASS=SHARE", description="Find this share of a class. May be repeated.")
    augment: Literal["none", "light", "strong"] | None = Field(
        None, title="none|light|strong", description="A preset, which the next options adjust."
    )
    crop: float | None = _augmentation(0.9, "SHARE", "The most of the width that a view cuts off.")
    zoom: float | None = _augmentation(0.9, "SHARE", "Scale each axis by up to 1 ± this.")
    shift: float | None = _augmentation(0.5, "SHARE", "Move by up to this share of the width.")
    rotate: float | None = _augmentation(180, "DEGREES", "Turn by up to this much.")
    shear: float | None = _augmentation(45, "DEGREES", "Slant by up to this much.")
    light: float | None = _augmentation(1, "SHARE", "Vary brightness and contrast by this much.")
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
    label_smoothing: float | None = Field(
        None, ge=0, lt=1, title="SHARE", description="Softens labels."
    )
    device: Device = "auto"
    # With no description, these have no flag, and come from a recipe.
    epsilon: float | None = Field(None, gt=0)
    init: Literal["torch", "glorot"] = "torch"
    layers: list[Layer] | None = Field(None, min_length=1, max_length=200)

    @classmethod
    def parse(cls, **options: Any) -> Self:
        """The options override those of their recipe."""
        given = {name: value for name, value in options.items() if value is not None}
        base = recipes.options(str(given["recipe"])) if "recipe" in given else {}
        if given.get("model", "layers") != "layers":
            base.pop("layers", None)
        merged = base | given
        spec = super().parse(**merged | ({"model": "layers"} if merged.get("layers") else {}))
        spec._check()
        return spec

    def _check(self) -> None:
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
        views = (self.crop, self.zoom, self.shift, self.rotate, self.shear, self.light, self.flip)
        if self.tune == "head" and (any(views) or self.augment not in (None, "none")):
            raise BadInput("--tune head sees each image once, so cannot augment. Use --tune last.")


class PredictSpec(Spec):
    kind = "predict"

    model: str
    preview: bool = Field(False, description="Also write a sheet of images with their predictions.")
    device: Device = "auto"
