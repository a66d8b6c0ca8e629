"""The jobs that put a model to use."""

from pydantic import Field

from clfq.specs.base import Device, LabelledSpec, Share, Spec


class PredictSpec(Spec):
    kind = "predict"

    model: str
    top_k: int = Field(1, ge=1, le=100, title="K", description="Give the K likeliest classes.")
    min_confidence: Share | None = Field(
        None, ge=0, le=1, title="SHARE", description="Mark the rows under this as unsure."
    )
    append: bool = Field(False, description="Add only the images that the output file lacks.")
    preview: bool = Field(False, description="Also write a sheet of images with their predictions.")
    device: Device = "auto"


class EvaluateSpec(LabelledSpec):
    kind = "evaluate"

    model: str
    device: Device = "auto"
