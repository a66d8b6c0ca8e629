"""One attempt at a unit: relay the runner's reports to the ledger, and keep the lease alive."""

import logging
import threading
import time
from collections.abc import Callable

from redis import RedisError

from clfq.jobs.ledger import Ledger
from clfq.jobs.record import Claim, Progress
from clfq_worker.messages import Checkpoint, Order, Report
from clfq_worker.process import RunnerDied, RunnerProcess

log = logging.getLogger(__name__)

HANDOVER_SECONDS = 25  # how long a runner gets to checkpoint after SIGTERM
_RENEW_SECONDS = 1.0  # also how soon a cancel is noticed
_NEWS_SECONDS = 0.2


class Refused(Exception):
    """This attempt is no longer the current one: its job was cancelled, or its lease ended."""


class Attempt:
    def __init__(
        self,
        ledger: Ledger,
        claim: Claim,
        runner: RunnerProcess,
        stopping: threading.Event,
        on_checkpoint: Callable[[str], None],
    ) -> None:
        self._ledger = ledger
        self._claim = claim
        self._runner = runner
        self._stopping = stopping
        self._on_checkpoint = on_checkpoint
        self._begun = False
        self._getting_on_at = time.monotonic()
        # News that Redis has not had yet.
        self._lines: list[str] = []
        self._progress: Progress | None = None
        self._waiting_for: str | None = None
        self._checkpoint: Checkpoint | None = None

    def run(self, threads: int) -> bool:
        """True if the unit was committed."""
        self._runner.send(Order(claim=self._claim, threads=threads))
        try:
            ending = self._watch()
            if ending.failure and ending.failure.cause != "bad_input":
                self._runner.kill()  # a CUDA fault poisons the whole process
            self._settle(ending)
        except Refused:
            log.info(
                "%s: dropped, as it was cancelled or given to another worker", self._claim.unit
            )
            self._runner.kill()
            return False
        return ending.outcome is not None

    def _watch(self) -> Report:
        renewed, give_up = time.monotonic(), float("inf")
        while time.monotonic() < give_up:
            if self._stopping.is_set() and give_up == float("inf"):
                log.info("job %s: handing it back. Ctrl-C again does not wait.", self._claim.job)
                self._runner.send(Order())
                give_up = time.monotonic() + HANDOVER_SECONDS
            try:
                report = self._runner.receive(0.1)
            except RunnerDied as death:
                # A service manager signals every process at once.
                stopped = self._stopping.wait(0.5)
                return Report(stopped=True) if stopped else Report(failure=death.failure)
            if report:
                self._note(report)
                if report.outcome or report.failure or report.stopped:
                    return report
            news = self._lines or self._progress or self._checkpoint
            if time.monotonic() > renewed + (_NEWS_SECONDS if news else _RENEW_SECONDS):
                try:
                    self._renew()
                    renewed = time.monotonic()
                except RedisError:  # an unreachable Redis is not a refusal
                    renewed = time.monotonic() + _RENEW_SECONDS
        self._runner.kill()
        return Report(stopped=True)

    def _note(self, report: Report) -> None:
        self._lines += [report.line] if report.line else []
        self._progress = report.progress or self._progress
        self._checkpoint = report.checkpoint or self._checkpoint
        self._waiting_for = report.waiting_for
        self._begun = self._begun or report.progress is not None
        if not report.waiting_for:
            self._getting_on_at = time.monotonic()

    def _renew(self) -> None:
        if not self._ledger.renew(self._claim, self._lines, self._progress, self._waiting_for):
            raise Refused
        self._lines, self._progress = [], None
        # With nothing to lose yet, let a worker that can reach the store have the unit.
        stuck = time.monotonic() > self._getting_on_at + 2 * self._ledger.lease_seconds
        if stuck and self._waiting_for and not self._begun:
            self._getting_on_at = time.monotonic()
            if self._ledger.pass_on(self._claim, f"it waits for {self._waiting_for}"):
                raise Refused
        if saved := self._checkpoint:
            if not self._ledger.checkpoint(self._claim, saved.digest, saved.points):
                raise Refused
            self._checkpoint = None
            self._on_checkpoint(saved.digest)

    def _settle(self, ending: Report) -> None:
        while True:
            try:
                if self._lines or self._progress or self._checkpoint:
                    self._renew()
                if ending.outcome:
                    accepted = self._ledger.commit(self._claim, ending.outcome)
                elif failure := ending.failure:
                    log.warning("%s: %s", self._claim.unit, failure.message)
                    passed = ending.machine_at_fault and self._ledger.pass_on(
                        self._claim, failure.message
                    )
                    accepted = passed or self._ledger.fail(self._claim, failure)
                else:
                    accepted = self._ledger.release(self._claim)
            except RedisError as error:
                if self._stopping.wait(1):
                    raise Refused from error  # the lease will run out
            else:
                if not accepted:
                    raise Refused
                return
