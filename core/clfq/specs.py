"""What a job is asked to do. These feed the flags, the Python API and MLflow's parameters."""

import difflib
import re
from pathlib import PurePath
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

from clfq.errors import BadInput

DIGITS = "sample:digits"
DECODING = ("size", "fit", "filter", "enlarge", "frame")  # the options that decide the pixels
MODELS = ("auto", "cnn")
_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


def seconds(value: str | float) -> float:
    """A length of time such as 90, `45m` or `7d`."""
    match = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) ?([smhdw]?)", str(value).strip().lower())
    if not match:
        raise ValueError("give a time such as 90s, 45m, 12h or 7d")
    return float(match[1]) * _SECONDS[match[2]]


def job_id(value: str | int) -> int:
    """A job written as `12` or `job:12`."""
    match = re.fullmatch(r"(?:job:)?([0-9]{1,12})", str(value).strip())
    if not match:
        raise ValueError("give a job's number, such as 12; `clfq jobs` lists them")
    return int(match[1])


def pool_name(value: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", value):
        raise ValueError("a queue's name has only letters, digits, - and _")
    return value


def split_sizes(value: str) -> tuple[float, float, float]:
    """The three numbers of `70/15/15`. A test share that is left out is zero."""
    parts = re.split(r"\s*[/,:]\s*", value.strip().replace("%", ""))
    numbers = all(re.fullmatch(r"[0-9]{0,9}\.?[0-9]{1,9}", part) for part in parts)
    if not numbers or len(parts) not in (2, 3):
        raise ValueError("give train/val/test as shares (70/15/15) or counts (2000/500/500)")
    train, val, test = map(float, [*parts, "0"][:3])
    if train == 0:
        raise ValueError("the training part cannot be zero")
    return train, val, test


def _split(value: str) -> str:
    split_sizes(value)
    return value


def _known_model(name: str) -> str:
    if name.lower() in MODELS:
        return name.lower()
    close = difflib.get_close_matches(name.lower(), MODELS, n=1, cutoff=0.5)
    hint = f" Did you mean {close[0]}?" if close else ""
    raise ValueError(f"there is no such model.{hint} The models are: {', '.join(MODELS)}")


def _pattern(value: str) -> str:
    try:
        re.compile(value)
    except re.error as error:
        raise ValueError(f"that is not a regular expression ({error})") from None
    return value


def _frame(value: Any) -> int | str:
    if not re.fullmatch(r"max|[0-9]{1,6}", str(value)):
        raise ValueError("give a frame's number, counted from 0, or max")
    return value if value == "max" else int(value)


def _as_text(value: Any) -> Any:
    return str(value) if isinstance(value, PurePath | int) else value


def _many(value: Any) -> Any:
    return [value] if isinstance(value, str | int) else value


JobId = Annotated[int, BeforeValidator(job_id)]
Name = Annotated[str, BeforeValidator(_as_text), Field(min_length=1)]
Pattern = Annotated[str, AfterValidator(_pattern), Field(min_length=1)]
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
    frame: Annotated[int | str, BeforeValidator(_frame)] | None = Field(
        None,
        title="N|max",
        description="Of a TIFF stack: one frame, from 0, or the brightest of all.",
    )
    experiment: str = Field(
        "clfq", min_length=1, max_length=200, description="The MLflow experiment to log to."
    )
    priority: int = Field(5, ge=0, le=9, description="From 0 to 9; higher runs first.")
    after: Annotated[tuple[JobId, ...], BeforeValidator(_many)] = Field(
        (), title="JOB", description="Start once this job has succeeded. May be repeated."
    )
    queue: Annotated[str, AfterValidator(pool_name)] = Field(
        "default", description="The pool of workers to run on."
    )
    timeout: Annotated[float, BeforeValidator(seconds), Field(gt=0)] | None = Field(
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
        reason = error["msg"].removeprefix("Value error, ").replace("Input should", "it should")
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
    split: Annotated[str, AfterValidator(_split)] | None = Field(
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


class TrainSpec(PreprocessSpec):
    kind = "train"

    model: Annotated[str, AfterValidator(_known_model)] = Field(
        "auto", description="The network: cnn is small and trains from scratch; auto picks it."
    )
    epochs: int | None = Field(
        None, ge=1, le=10_000, description="Passes over the data. Default: suits the data."
    )
    batch_size: int | None = Field(
        None, ge=2, le=65_536, description="Images per step. Default: suits the data."
    )
    lr: float | None = Field(None, gt=0, description="Peak learning rate. Default: the model's.")
    patience: int | None = Field(
        None, ge=1, description="Stop after this many epochs without a better validation score."
    )
    device: Device = "auto"


class PredictSpec(Spec):
    kind = "predict"

    model: str
    device: Device = "auto"
