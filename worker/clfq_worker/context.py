"""What a step is given: its job, the store, a device, and a line to the supervisor."""

import threading
import time
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import torch

from clfq.cluster.join import Cluster
from clfq.cluster.slots import Slot
from clfq.errors import BadInput
from clfq.jobs.record import Claim, Job, Point, Progress
from clfq.ml import BUNDLE_FILES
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
        self._refresh = cluster.refresh
        self._slot = slot
        self._reported = 0.0
        self.store = replace(cluster.store, on_outage=self._wait_out)
        self.job = self._read_job(claim.job)
        self.store = replace(self.store, owner=self.job.uid)

    def _read_job(self, job: int) -> Job:
        return self.store.patiently(lambda: self._ledger.job(job))

    def outputs(self, step: str) -> list[dict[str, Any]]:
        return self.store.patiently(lambda: self._ledger.outputs(self.job.id, step))

    def committed_points(self) -> list[Point]:
        return self.store.patiently(lambda: self._ledger.points(self.job.id))

    def needed(self, role: str) -> Job:
        job = self._read_job(self.job.needs[role])
        if job.collected:
            raise BadInput(
                f"`clfq gc` has removed the files of job {job.id}, which this one reads."
            )
        return job

    def model_files(self) -> dict[str, str]:
        """The digests of the bundle that this job predicts with."""
        files = self.needed("model").files if "model" in self.job.needs else self.job.inputs
        return {name: files[name] for name in BUNDLE_FILES}

    @property
    def pack(self) -> str:
        """The pack of this unit's shard."""
        assert self.claim.shard
        return self.claim.shard.pack

    def pack_files(self, digest: str, rows: Iterable[int] | None = None) -> list[bytes]:
        return Pack.load(self.store, digest).files(self.store, self._slot.allow, rows)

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
