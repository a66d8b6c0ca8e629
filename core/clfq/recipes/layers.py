"""The layers that a recipe may list."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field


class _Layer(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Conv(_Layer):
    type: Literal["conv"]
    filters: int = Field(ge=1, le=4096)
    kernel: int = Field(3, ge=1, le=31)
    stride: int = Field(1, ge=1, le=31)
    padding: Literal["valid", "same"] = "valid"


class MaxPool(_Layer):
    type: Literal["maxpool"]
    size: int = Field(2, ge=1, le=1024)


class Dense(_Layer):
    type: Literal["dense"]
    units: int = Field(ge=1, le=16_384)


class Dropout(_Layer):
    type: Literal["dropout"]
    rate: float = Field(ge=0, lt=1)


class Plain(_Layer):
    type: Literal["relu", "batchnorm", "globalpool"]


class Output(_Layer):
    type: Literal["output"]
    activation: Literal["softmax", "sigmoid"] = "softmax"


Layer = Annotated[Conv | MaxPool | Dense | Dropout | Plain | Output, Field(discriminator="type")]
