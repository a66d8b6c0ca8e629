"""What a step is given: its job, the store, a device, and a line to the supervisor."""

import threading
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import torch

from clfq.cluster.join import Cluster
from clfq.cluster.slots import Slot
from clfq.errors import BadInput
from clfq.jobs.ledger import Ledger
from clfq.jobs.record import Claim, Job, Point, Progress
from clfq.jobs.roster import Worker
from clfq.ml import BUNDLE_CONFIG, BUNDLE_FILES
from clfq.ml.bundle import read_config
from clfq.store.packs import Pack
from clfq_worker.messages import Channel, Report

_REPORT_SECONDS = 0.1


class Stopped(BaseException):
    """The worker is shutting down. Not an Exception, so that nothing takes it for a bad file."""


class Context:
    def __init__(
        self,
        cluster: Cluster,
        slot: Slot,
        claim: Claim,
        device: torch.device,
        channel: Channel,
        stopping: threading.Event,
    ) -> None:
        self.settings = cluster.settings
        self.claim = claim
        self.device = device
        self.stopping = stopping
        self.report = channel.send
        self._ledger = cluster.ledger
        self._roster = cluster.roster
        self._refresh = cluster.refresh
        self._slot = slot
        self._reported = 0.0
        self.store = replace(cluster.store, on_outage=self._wait_out)
        self.job = self.read(lambda ledger: ledger.job(claim.job))
        self.store = replace(self.store, owner=self.job.uid)

    def read[T](self, question: Callable[[Ledger], T]) -> T:
        return self.store.patiently(lambda: question(self._ledger))

    def workers(self) -> list[Worker]:
        return self.store.patiently(self._roster.workers)

    def outputs(self, step: str, job: int | None = None) -> list[dict[str, Any]]:
        return self.read(lambda ledger: ledger.outputs(job or self.job.id, step))

    def points(self, job: int) -> list[Point]:
        return self.read(lambda ledger: ledger.points(job))

    @property
    def scored(self) -> tuple[str, ...]:
        """The splits that a model is scored on. Of a sweep's trials, only the winner sees test."""
        return ("val",) if self.job.sweep else ("val", "test")

    def needed(self, role: str) -> Job:
        job = self.read(lambda ledger: ledger.job(self.job.needs[role]))
        if job.collected:
            raise BadInput(
                f"`clfq gc` has removed the files of job {job.id}, which this one reads."
            )
        return job

    def model_files(self) -> dict[str, str]:
        """The digests of the bundle that this job predicts with."""
        files = self.needed("model").files if "model" in self.job.needs else self.job.inputs
        if BUNDLE_CONFIG not in files:
            raise BadInput(f"{self.job.spec['model']} was stopped early, so it has no model.")
        return {name: files[name] for name in BUNDLE_FILES if name in files}

    def model_config(self) -> dict[str, Any]:
        return read_config({BUNDLE_CONFIG: self.store.read(self.model_files()[BUNDLE_CONFIG])})

    @property
    def pack(self) -> str:
        """The blob of this unit's shard."""
        assert self.claim.shard
        return self.claim.shard.pack

    def pack_files(self, digest: str, rows: Iterable[int] | None = None) -> Sequence[bytes]:
        return Pack.load(self.store, digest).files(self.store, self._slot.allow, rows)

    def fingerprints(self, files: Sequence[bytes]) -> list[str]:
        """Of this unit's files."""
        return Pack.load(self.store, self.pack).fingerprints(files)

    def log(self, line: str) -> None:
        self.report(Report(line=line))

    def alive(self, progress: Progress | None = None) -> None:
        """Show the supervisor that the step is getting on. Cheap enough to call for each image."""
        if time.monotonic() > self._reported + _REPORT_SECONDS:
            self._reported = time.monotonic()
            self.report(Report(progress=progress))

    def tick(self) -> None:
        """Like `alive`, at a place where the step may be given up."""
        if self.stopping.is_set():
            raise Stopped
        self.alive()

    def _wait_out(self, outage: Exception) -> None:
        """An outage is no fault of the job's, so it waits for as long as that takes."""
        self.report(Report(waiting_for=f"the store or Redis: {outage}"))
        if self.stopping.wait(1):
            raise Stopped
        self._refresh()
