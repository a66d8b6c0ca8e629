"""What every kind of job does on its way to the queue."""

import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from clfq import models
from clfq.cluster.join import Cluster
from clfq.jobs.ledger import Draft
from clfq.jobs.record import LISTING, Record, Shard
from clfq.jobs.steps import steps
from clfq.listing import Images
from clfq.reporter import Reporter
from clfq.settings import Settings, current_user
from clfq.specs import (
    Spec,
)
from clfq.store.blobs import Store

if TYPE_CHECKING:
    from clfq.sheets import InputRows, TrainingRows


class DryRun(Record):
    """How the data was understood, and what would run."""

    kind: str
    data: list[str]  # in words
    classes: list[str]
    counts: dict[str, int]  # exact for a table, unless it has --split-from
    model: str | None
    steps: list[str]
    spec: dict[str, Any]


class Submission(ABC):
    _spec: Spec
    _noun: str
    _data: Images | TrainingRows | InputRows | None  # None where another job makes the dataset

    def __init__(self, settings: Settings, join: Callable[[], Cluster], reporter: Reporter) -> None:
        self._settings, self._join, self._reporter = settings, join, reporter
        self._needs: dict[str, int] = {}

    @cached_property
    def _cluster(self) -> Cluster:
        return self._join()

    @abstractmethod
    def _put_model(self, store: Store) -> dict[str, str]:
        """Upload the model, or the weights to start from. Returns their digests, by name."""

    @abstractmethod
    def _model_in_words(self) -> str | None: ...

    def draft(self) -> Draft:
        """Upload what the store lacks."""
        for other in self._spec.after:
            models.usable(self._cluster.ledger.job(other))
        store = replace(self._cluster.store, owner=uuid.uuid4().hex)
        inputs = self._put_model(store)
        shards: list[Shard] = []
        if self._data:
            inputs[LISTING], shards = self._data.put(store)
        plan = steps(self._spec, self._noun)
        return Draft(
            store.owner, current_user(), self._spec, plan, inputs, self._needs, shards, self._noun
        )

    def dry_run(self) -> DryRun:
        spec, data = self._spec, self._data
        said, counts = data.preview(spec) if data else ([f"The dataset of {spec.data}."], {})
        return DryRun(
            kind=spec.kind,
            data=said,
            classes=getattr(data, "classes", None) or [],
            counts=counts,
            model=self._model_in_words(),
            steps=[step.name for step in steps(spec, self._noun)],
            spec=spec.model_dump(),
        )
