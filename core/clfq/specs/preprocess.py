"""How labelled data is split and resized."""

from typing import Annotated, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationInfo,
    field_validator,
)

from clfq import values
from clfq.specs.base import JobId, LabelledSpec, Name, Pattern

DIGITS = "sample:digits"


class PreprocessSpec(LabelledSpec):
    kind = "preprocess"

    ignore: Annotated[tuple[Name, ...], BeforeValidator(values.many)] = Field(
        (), title="NAME", description="Leave out a column, or a folder of images. May be repeated."
    )
    categorical: Annotated[tuple[Name, ...], BeforeValidator(values.many)] = Field(
        (), title="COLUMN", description="Take a column's numbers as codes. May be repeated."
    )
    group_by: Name | None = Field(
        None, title="COLUMN", description="Keep rows that share this column's value in one split."
    )
    group_pattern: Pattern | None = Field(
        None, title="REGEX", description="Keep images whose paths give one match in one split."
    )
    val_data: Name | None = Field(
        None, title="DATA", description="Your own validation set. A sheet is FILE#SHEET."
    )
    test_data: Name | None = Field(None, title="DATA", description="Your own test set, likewise.")
    split: Annotated[str, AfterValidator(values.split)] | None = Field(
        None, title="A/B/C", description="Train/val/test as shares or counts. Default: 70/15/15."
    )
    split_from: JobId | None = Field(
        None, title="JOB", description="Keep that job's split for the inputs that it had."
    )
    seed: int = Field(0, title="N", ge=0, lt=2**31, description="Seeds the split and the training.")
    size: int | None = Field(
        None,
        title="PIXELS",
        ge=4,
        le=1024,
        description="Side of the resized images. Default: suits the data.",
    )
    fit: Literal["squash", "pad", "crop"] = Field(
        "squash", title="squash|pad|crop", description="How an image is made square."
    )
    filter: Literal["bilinear", "area", "bicubic", "lanczos", "nearest"] = Field(
        "bilinear", title="NAME", description="bilinear, area, bicubic, lanczos or nearest."
    )
    enlarge: bool = Field(True, description="Enlarge small images, or centre them on white.")

    @property
    def seeks_groups(self) -> bool:
        """A guess at the groups must take nothing out of the user's own sets."""
        return not (self.group_by or self.group_pattern or self.val_data or self.test_data)

    @field_validator("group_pattern")
    @classmethod
    def _one_way_to_group(cls, pattern: str | None, info: ValidationInfo) -> str | None:
        if pattern and info.data.get("group_by"):
            raise ValueError("give either this or --group-by")
        return pattern
