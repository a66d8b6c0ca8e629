"""The options that every kind of job has, and the wording of a refusal."""

import difflib
import re
from collections.abc import Collection, Iterable
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationError,
)

from clfq import values
from clfq.errors import BadInput

DECODING = ("size", "fit", "filter", "enlarge", "frame")  # the options that decide the pixels
VIEWS = ("crop", "zoom", "shift", "rotate", "shear", "light", "flip")
FOR_IMAGES = (
    *DECODING,
    *VIEWS,
    *("images", "in_place", "label_pattern", "group_pattern", "weights", "from_scratch", "tune"),
    *("augment", "preview", "append"),
)
FOR_TREES = ("leaves", "min_leaf")
FOR_NETWORKS = ("batch_size", "optimizer", "schedule", "weight_decay", "label_smoothing")
FOR_ROWS = ("categorical", "decimal", "dates", *FOR_TREES)
QUEUEING = ("experiment", "priority", "after", "queue", "timeout", "device")
WORKBOOKS = "xls[xm]?|ods"  # their extensions
ONE_SHEET = "A job reads one sheet. To use several, paste their rows into one."
# What other tools call our options.
SYNONYMS = {
    **dict.fromkeys(("target", "column", "class", "y"), "label"),
    **dict.fromkeys(("image_size", "img_size", "imgsz"), "size"),
    **dict.fromkeys(("arch", "backbone"), "model"),
    **dict.fromkeys(("drop", "exclude"), "ignore"),
    **dict.fromkeys(("num_leaves", "max_depth"), "leaves"),
    "learning_rate": "lr",
    "threshold": "min_confidence",
}

JobId = Annotated[int, BeforeValidator(values.job_id)]
Name = Annotated[str, BeforeValidator(values.as_text), Field(min_length=1)]
Share = Annotated[float, BeforeValidator(values.share)]
Pattern = Annotated[str, AfterValidator(values.pattern), Field(min_length=1)]
Device = Annotated[
    Literal["auto", "gpu", "cpu"],
    Field(
        title="auto|gpu|cpu", description="Where to run: auto takes a GPU when the cluster has one."
    ),
]


def flag(option: str) -> str:
    return "--try" if option == "tries" else f"--{option.replace('_', '-')}"


def foreign(noun: str) -> tuple[str, ...]:
    """The options that mean nothing for images, or for rows."""
    return FOR_IMAGES if noun == "row" else FOR_ROWS


def in_plain_words(refusal: str) -> str:
    """From pydantic's."""
    return (
        refusal.removeprefix("Value error, ")
        .replace("Input should", "it should")
        .replace("String should", "it should")
        .replace("a valid integer", "a whole number")
        .partition(", unable to")[0]
    )


def meant(option: str, known: Collection[str]) -> str | None:
    if (ours := SYNONYMS.get(option)) in known:
        return ours
    return next(iter(difflib.get_close_matches(option, known, n=1, cutoff=0.75)), None)


def _with_sheet(data: str) -> dict[str, str]:
    """A workbook may name one of its sheets, as FILE#SHEET."""
    named = re.fullmatch(rf"(?P<data>.+\.({WORKBOOKS}))#(?P<sheet>.+)", data, re.IGNORECASE)
    return named.groupdict() if named else {"data": data}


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
        None, title="NAME", description="A workbook's sheet, by name or position. Also FILE#SHEET."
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
    experiment: Annotated[str, StringConstraints(strip_whitespace=True)] = Field(
        "clfq",
        title="NAME",
        min_length=1,
        max_length=200,
        description="The MLflow experiment to log to.",
    )
    priority: int = Field(5, title="N", ge=0, le=9, description="From 0 to 9; higher runs first.")
    after: Annotated[tuple[JobId, ...], BeforeValidator(values.many)] = Field(
        (), title="JOB", description="Start once this job has succeeded. May be repeated."
    )
    queue: Annotated[str, AfterValidator(values.pool_name)] = Field(
        "default", title="NAME", description="The pool of workers to run on."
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
        named = _with_sheet(data) if isinstance(data := options.get("data"), str) else {}
        if "sheet" in named and options.get("sheet"):
            raise BadInput(f"{data} names its sheet already, so leave --sheet out.")
        options |= named
        try:
            return cls(**{name: value for name, value in options.items() if value is not None})
        except ValidationError as refusal:
            raise BadInput("\n".join(map(cls._explain, refusal.errors()))) from None

    def held_out(self, data: str) -> Self:
        """How to read --val-data or --test-data, to which --sheet does not apply."""
        return self.model_copy(update={"sheet": None} | _with_sheet(data))

    def given(self, names: Iterable[str]) -> list[str]:
        """The flags among these options that differ from their defaults."""
        fields = type(self).model_fields
        return [flag(n) for n in names if n in fields and getattr(self, n) != fields[n].default]

    def check(self, noun: str) -> None:
        """Refuse what cannot work on images, or on rows."""
        if unfit := self.given(foreign(noun)):
            kinds = ("images", "is a table") if noun == "row" else ("tables", "holds images")
            raise BadInput(f"{unfit[0]} is for {kinds[0]}, but {self.data} {kinds[1]}.")

    @classmethod
    def _explain(cls, error: Any) -> str:
        name = error["loc"][0]
        if error["type"] == "extra_forbidden":
            hint = f" Did you mean {close}?" if (close := meant(name, cls.model_fields)) else ""
            return f"{cls.kind} has no option {name}.{hint}"
        reason = in_plain_words(error["msg"])
        key = "".join(f"{part}=" for part in error["loc"][1:2] if name == "recall")
        if error.get("ctx", {}).get("le") == 1:
            reason = f"give a share, such as {key}0.8 or {key}80%"
        if name == "layers":
            place = [f"number {p + 1}" if isinstance(p, int) else p for p in error["loc"][1:]]
            return f"The recipe's {', '.join(['layers', *place])}: {reason}."
        return f"{flag(name)} {key}{error['input']}: {reason}."


class LabelledSpec(Spec):
    label: Name | None = Field(
        None, title="COLUMN", description="The label column, by name or position."
    )
    label_pattern: Pattern | None = Field(
        None, title="REGEX", description="Take each label from the path: the first group."
    )
