"""What a job is asked to do. These feed the flags, the Python API and MLflow's parameters."""

from clfq.specs.base import DECODING, LabelledSpec, Spec
from clfq.specs.predict import EvaluateSpec, PredictSpec
from clfq.specs.preprocess import DIGITS, PreprocessSpec
from clfq.specs.sweep import TRIED, SweepSpec
from clfq.specs.train import TrainSpec

__all__ = [
    "DATASET_KINDS",
    "DECODING",
    "DIGITS",
    "MODEL_KINDS",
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
DATASET_KINDS = [kind for kind, spec in SPECS.items() if issubclass(spec, PreprocessSpec)]
MODEL_KINDS = [kind for kind, spec in SPECS.items() if issubclass(spec, TrainSpec)]
