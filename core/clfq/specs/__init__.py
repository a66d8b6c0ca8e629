"""What a job is asked to do. These feed the flags, the Python API and MLflow's parameters."""

from clfq.specs.base import DECODING, LabelledSpec, Spec
from clfq.specs.predict import EvaluateSpec, PredictSpec
from clfq.specs.preprocess import DIGITS, PreprocessSpec
from clfq.specs.sweep import TRIED, SweepSpec
from clfq.specs.train import OWN_MODELS, TrainSpec

__all__ = [
    "DECODING",
    "DIGITS",
    "OWN_MODELS",
    "SPECS",
    "TRIED",
    "EvaluateSpec",
    "LabelledSpec",
    "PredictSpec",
    "PreprocessSpec",
    "Spec",
    "SweepSpec",
    "TrainSpec",
]

SPECS: dict[str, type[Spec]] = {
    spec.kind: spec for spec in (PreprocessSpec, TrainSpec, SweepSpec, PredictSpec, EvaluateSpec)
}
