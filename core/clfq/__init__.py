"""clfq: a distributed job queue for classifiers.

The public names load on first use, so that `clfq.ml` runs where Redis and pydantic are absent.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from clfq.client import Client as Client
    from clfq.client import load_model as load_model
    from clfq.errors import BadInput as BadInput
    from clfq.errors import ClfqError as ClfqError
    from clfq.errors import Unreachable as Unreachable
    from clfq.jobs.record import Job as Job
    from clfq.reporter import Reporter as Reporter

_MODULES = {
    "BadInput": "errors",
    "ClfqError": "errors",
    "Client": "client",
    "Job": "jobs.record",
    "Reporter": "reporter",
    "Unreachable": "errors",
    "load_model": "client",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'clfq' has no attribute {name!r}")
    return getattr(import_module(f"clfq.{_MODULES[name]}"), name)
