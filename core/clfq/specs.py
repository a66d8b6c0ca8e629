"""What a job is asked to do. These feed the flags, the Python API and MLflow's parameters."""

import difflib
import math
import re
from collections.abc import Iterable, Mapping
from itertools import islice, product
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
OWN_MODELS = ("cnn", "layers")  # any other for images, but auto, is timm's or torchvision's
TABLE_MODELS = ("auto", "mlp", "gbdt", "layers")
MAX_TRIALS = 1000
VIEWS = ("crop", "zoom", "shift", "rotate", "shear", "light", "flip")
_FOR_IMAGES = (
    *DECODING,
    *VIEWS,
    *("images", "in_place", "label_pattern", "group_pattern", "weights", "from_scratch", "tune"),
    *("augment", "preview", "append"),
)
_FOR_TREES = ("leaves", "min_leaf")
_FOR_NETWORKS = ("batch_size", "optimizer", "schedule", "weight_decay", "label_smoothing")
_FOR_ROWS = ("ignore", "decimal", "dates", *_FOR_TREES)

JobId = Annotated[int, BeforeValidator(values.job_id)]
Name = Annotated[str, BeforeValidator(values.as_text), Field(min_length=1)]
Pattern = Annotated[str, AfterValidator(values.pattern), Field(min_length=1)]
Device = Annotated[
    Literal["auto", "gpu", "cpu"],
    Field(description="Where to run: auto takes a GPU when the cluster has one."),
]


def flag(option: str) -> str:
    return "--try" if option == "tries" else f"--{option.replace('_', '-')}"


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
    sheet: Name | None = Field(
        None, title="NAME", description="A workbook's sheet, by name or position."
    )
    encoding: Annotated[str, AfterValidator(values.encoding)] | None = Field(
        None, title="NAME", description="A text table's, such as cp1250. Default: by its look."
    )
    header: bool | None = Field(
        None, description="Whether a table has a header. Default: by its look."
    )
    decimal: Literal["point", "comma"] | None = Field(
        None, title="point|comma", description="The decimal mark, where a table leaves it open."
    )
    dates: Literal["day-first", "month-first"] | None = Field(
        None, title="ORDER", description="day-first or month-first, where a table leaves it open."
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
    def parse(cls, /, **options: Any) -> Self:
        """Validate the options that are not None, and word any refusal for a user."""
        try:
            return cls(**{name: value for name, value in options.items() if value is not None})
        except ValidationError as refusal:
            raise BadInput("\n".join(map(cls._explain, refusal.errors()))) from None

    def given(self, names: Iterable[str]) -> list[str]:
        """The flags among these options that differ from their defaults."""
        fields = type(self).model_fields
        return [flag(n) for n in names if n in fields and getattr(self, n) != fields[n].default]

    def check(self, noun: str) -> None:
        """Refuse what cannot work on images, or on rows."""
        if unfit := self.given(_FOR_IMAGES if noun == "row" else _FOR_ROWS):
            kinds = ("images", "is a table") if noun == "row" else ("tables", "holds images")
            raise BadInput(f"{unfit[0]} is for {kinds[0]}, but {self.data} {kinds[1]}.")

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
            .partition(", unable to")[0]
        )
        if name == "layers":
            place = [f"number {p + 1}" if isinstance(p, int) else p for p in error["loc"][1:]]
            return f"The recipe's {', '.join(['layers', *place])}: {reason}."
        return f"{flag(name)} {error['input']}: {reason}."


class LabelledSpec(Spec):
    label: Name | None = Field(
        None, title="COLUMN", description="The label column, by name or position."
    )
    label_pattern: Pattern | None = Field(
        None, title="REGEX", description="Take each label from the path: the first group."
    )


class PreprocessSpec(LabelledSpec):
    kind = "preprocess"

    ignore: Annotated[tuple[Name, ...], BeforeValidator(values.many)] = Field(
        (), title="COLUMN", description="Leave a table's column out. May be repeated."
    )
    group_by: Name | None = Field(
        None, title="COLUMN", description="Keep rows that share this column's value in one split."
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
        None, title="JOB", description="Keep that job's split for the inputs that it had."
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
    lr: float | None = Field(None, gt=0, title="RATE", description="Peak learning rate.")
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
        if self.model not in (TABLE_MODELS if noun == "row" else {self.model} - {"mlp", "gbdt"}):
            found, choice = (
                ("is a table", "mlp or gbdt")
                if noun == "row"
                else ("holds images", "cnn or a name such as resnet18")
            )
            raise BadInput(f"--model {self.model}: {self.data} {found}, so give auto, {choice}.")
        if noun == "row" and (
            unfit := self.given(_FOR_NETWORKS if self.model in ("auto", "gbdt") else _FOR_TREES)
        ):
            raise BadInput(
                f"{unfit[0]} needs --model {'mlp' if self.model in ('auto', 'gbdt') else 'gbdt'}."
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


class SweepSpec(TrainSpec):
    kind = "sweep"

    tries: Annotated[dict[str, list[str] | str], BeforeValidator(values.tries)] = Field(
        {},
        title="KEY=VALUES",
        description="An option's values: model=cnn,resnet18 or lr=1e-4..1e-2. May be repeated.",
    )
    trials: int | None = Field(
        None,
        ge=1,
        le=MAX_TRIALS,
        title="N",
        description="Default: the whole grid, or 20 for a range.",
    )
    early_stop: bool = Field(True, description="Stop the trials that fall behind.")

    @property
    def grid(self) -> int | None:
        """How many combinations there are, if all the values are listed."""
        listed = not any(isinstance(tried, str) for tried in self.tries.values())
        return math.prod(map(len, self.tries.values())) if listed else None

    @property
    def total(self) -> int:
        return min(self.trials or self.grid or 20, self.grid or MAX_TRIALS)

    def trial(self, tried: Mapping[str, Any]) -> TrainSpec:
        shared = {n: getattr(self, n) for n in TrainSpec.model_fields if n != "recipe"}
        layers = self.layers if tried.get("model", "layers") == "layers" else None
        return TrainSpec.parse(**shared | {"layers": layers, **tried})

    def ends(self, name: str) -> list[str]:
        """An option's listed values, or the two ends of its range."""
        tried = self.tries[name]
        return [f"{end:.12g}" for end in values.span(tried)] if isinstance(tried, str) else tried

    def check(self, noun: str) -> None:
        """A trial may fail for its mix of options, but each value must work in some mix."""
        if not self.tries:
            raise BadInput("A sweep needs values to try, such as --try lr=1e-4..1e-2.")
        if self.total > MAX_TRIALS:
            raise BadInput(
                f"The grid has {self.total:,} trials; the limit is {MAX_TRIALS:,}. List fewer "
                "values, or give --trials for a sample of it."
            )
        for name in self.tries:
            if name not in TRIED:
                raise BadInput(f"--try {name}: a sweep can try {', '.join(TRIED)}.")
            if name in self.model_fields_set and self.given([name]) and not self.recipe:
                raise BadInput(f"Give either {flag(name)} or --try {name}=...")
            if re.fullmatch(r"[0-9.]+-[0-9.]+", written := self.ends(name)[0]):
                raise BadInput(f"--try {name}: write a range as {written.replace('-', '..')}.")
            specs = [self.trial({name: value}) for value in self.ends(name)]
            if isinstance(self.tries[name], str) and type(getattr(specs[0], name)) not in (
                int,
                float,
            ):
                raise BadInput(f"--try {name}: list its values, with commas between them.")
        untried = {(name, value): "" for name in self.tries for value in self.ends(name)}
        for mix in islice(product(*map(self.ends, self.tries)), MAX_TRIALS):
            options = dict(zip(self.tries, mix, strict=True))
            try:
                self.trial(options).check(noun)
            except BadInput as refusal:
                untried |= dict.fromkeys(untried.keys() & options.items(), str(refusal))
            else:
                untried = {
                    pair: why for pair, why in untried.items() if pair not in options.items()
                }
        if why := next(filter(None, untried.values()), None):
            raise BadInput(why)


# What the trials of a sweep may differ in: not their data, nor what they are ranked by.
TRIED = (
    *("model", "effort", "from_scratch", "tune", "epochs", "lr", "patience", "balance", "augment"),
    *("seed", "size", "fit", "filter", *_FOR_NETWORKS, *VIEWS, *_FOR_TREES),
)


class PredictSpec(Spec):
    kind = "predict"

    model: str
    top_k: int = Field(1, ge=1, le=100, title="K", description="Give the K likeliest classes.")
    min_confidence: float | None = Field(
        None, ge=0, le=1, title="SHARE", description="Mark the rows under this as unsure."
    )
    append: bool = Field(False, description="Add only the images that the output file lacks.")
    preview: bool = Field(False, description="Also write a sheet of images with their predictions.")
    device: Device = "auto"


class EvaluateSpec(LabelledSpec):
    kind = "evaluate"

    model: str
    device: Device = "auto"


SPECS: dict[str, type[Spec]] = {
    spec.kind: spec for spec in (PreprocessSpec, TrainSpec, SweepSpec, PredictSpec, EvaluateSpec)
}
