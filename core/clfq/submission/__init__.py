"""From a spec to a job that is ready to queue. Whatever can be refused is refused in here."""

from collections.abc import Callable

from clfq.cluster.join import Cluster
from clfq.reporter import Reporter
from clfq.settings import Settings
from clfq.specs import EvaluateSpec, PredictSpec, PreprocessSpec, Spec
from clfq.submission.base import Submission
from clfq.submission.prediction import Output, Prediction
from clfq.submission.training import Training


def prepare(
    spec: Spec, settings: Settings, join: Callable[[], Cluster], reporter: Reporter, output: Output
) -> Submission:
    """Checks the data first, and only then calls `join`, unless the job needs another's files."""
    if isinstance(spec, PreprocessSpec):
        return Training(spec, settings, join, reporter)
    assert isinstance(spec, PredictSpec | EvaluateSpec)
    return Prediction(spec, settings, join, reporter, output)
