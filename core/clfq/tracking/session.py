"""A client for the cluster's MLflow that fails quickly and quietly."""

import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from clfq.cluster.join import Cluster

if TYPE_CHECKING:
    from mlflow import MlflowClient

_QUIET = {
    "MLFLOW_DISABLE_AGENT_HINT": "true",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_ENABLE_ASYNC_LOGGING": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_UV_AUTO_DETECT": "false",
    # By default a call to a dead server blocks for minutes, and a repeat can create a second run.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
}
_environ_lock = threading.RLock()


@contextmanager
def session(cluster: Cluster) -> Iterator[MlflowClient]:
    """MLflow reads credentials from the environment alone, so set them for this block only."""
    wanted = _QUIET | cluster.mlflow.environ()
    if cluster.info.gated:  # a password in ~/.mlflow/credentials would win over our token
        wanted |= {"MLFLOW_TRACKING_USERNAME": "clfq", "MLFLOW_TRACKING_PASSWORD": cluster.secret}
    with _environ_lock:
        before = {name: os.environ.get(name) for name in wanted}
        os.environ.update(wanted)
        try:
            from mlflow import MlflowClient

            yield MlflowClient(cluster.mlflow.url, cluster.mlflow.url)
        finally:
            for name, value in before.items():
                if value is None:
                    del os.environ[name]
                else:
                    os.environ[name] = value


def preload() -> None:
    """Import MLflow ahead of need, in a process whose environment is ours to keep."""
    os.environ.update(_QUIET)
    # An example would make MLflow run the model, and so import torch, at each save.
    warnings.filterwarnings("ignore", ".*An input example was not provided")
    import mlflow.pyfunc  # noqa: F401
