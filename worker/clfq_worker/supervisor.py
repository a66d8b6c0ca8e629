"""The supervisor: a Celery worker with one slot, which claims units for its runner."""

import logging
import os
import random
import signal
import socket
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib.metadata import version

from celery import signals
from celery.exceptions import SecurityWarning
from celery.worker import state
from redis import RedisError

from clfq.cluster.join import Cluster
from clfq.cluster.slots import Slot
from clfq.errors import ClfqError
from clfq.jobs.broker import queues_served, task_name
from clfq.jobs.ledger import Declined
from clfq.jobs.record import Claim
from clfq.jobs.roster import Worker
from clfq.jobs.steps import activity
from clfq.settings import Settings
from clfq_worker import machine
from clfq_worker.attempt import Attempt
from clfq_worker.process import RunnerDied, RunnerProcess
from clfq_worker.steps import STEPS
from clfq_worker.tracker import Tracker

log = logging.getLogger(__name__)

_UPKEEP_SECONDS = 1.0
_GPU_IDLE_SECONDS = 60  # then the runner is replaced, which frees its CUDA context too


class Supervisor:
    def __init__(self, settings: Settings, slot: Slot) -> None:
        self._settings = settings
        self._slot = slot
        self._environ = settings.environ()  # now, since the tracker's thread changes os.environ
        self._cluster = Cluster(settings, local=slot.local)
        self._runner = RunnerProcess(self._environ, slot, settings.stall_seconds)
        self._tracker = Tracker(self._cluster)
        self._chores = ThreadPoolExecutor(1)
        self._stopping = threading.Event()
        self._working = threading.Lock()  # held while a unit, or upkeep, has the runner
        self._claim: Claim | None = None
        self._used_gpu_at = float("inf")
        self._gpu = False
        self._name = ""
        self._version = version("clfq")

    def run(self) -> None:
        try:
            self._tracker.start()
            self._await_runner()
            threading.Thread(target=self._upkeep, name="upkeep", daemon=True).start()
            self._consume()
        finally:
            self._stopping.set()
            with self._working:
                self._runner.kill()
            self._tracker.busy.acquire(timeout=5)
            if self._name:
                with suppress(RedisError):
                    self._cluster.roster.leave(self._describe())
                log.info("%s has left", self._name)

    def _await_runner(self) -> None:
        try:
            while self._runner.device is None:
                self._runner.receive(1)
        except RunnerDied as death:
            raise ClfqError(f"The worker cannot start. {death}") from None
        self._gpu = self._runner.device == "gpu"
        if self._slot.gpu is not None and not self._gpu:
            log.warning(
                "This torch cannot use GPU %s, so the worker runs on the CPU. Install a build of "
                "torch that suits the NVIDIA driver.",
                self._slot.gpu,
            )
        place = (self._slot.gpu or 0) if self._gpu else "cpu"
        self._name = self._cluster.roster.reserve(f"{socket.gethostname()}:{place}")

    def _consume(self) -> None:
        app = self._cluster.broker.app

        def work(unit: str) -> None:
            self._work(unit)

        for step in STEPS:
            app.task(name=task_name(step), shared=False)(work)
        # Celery would otherwise set up logging its own way.
        signals.setup_logging.connect(lambda **_: None, weak=False)
        warnings.simplefilter("ignore", SecurityWarning)  # about root and pickle, which is refused
        # It turns its deprecation warnings on, even for a setting that we make, and logs them.
        for name in ("celery", "kombu", "py.warnings"):
            logging.getLogger(name).setLevel(logging.CRITICAL)
        self._take_signals()
        log.info("%s has joined %s", self._name, self._cluster.address)
        worker = app.Worker(
            hostname=f"clfq@{self._name}",
            pool="threads",
            concurrency=1,
            queues=queues_served(self._slot.queues, self._gpu),
            quiet=True,
            without_gossip=True,
            without_heartbeat=True,
            without_mingle=True,
        )
        # Celery's handlers print its own terms, and restart it at a hangup even under nohup.
        worker.install_platform_tweaks = lambda _: None
        worker.start()
        if not self._stopping.is_set():
            raise ClfqError(f"Celery stopped by itself, with status {worker.exitcode}.")

    def _take_signals(self) -> None:
        def stop(*_: object) -> None:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            self._stopping.set()
            state.should_stop = 0  # its exit status

        signal.signal(signal.SIGINT, stop)
        signal.signal(signal.SIGTERM, stop)

    def _work(self, unit: str) -> None:
        """Celery's task. A repeated message finds nothing to claim; a dropped one is sent again."""
        with self._working:
            try:
                claim = (
                    None
                    if self._stopping.is_set()
                    else self._cluster.ledger.claim(unit, self._name)
                )
                if claim:
                    self._attempt(claim)
            except Declined:
                # The message is now there for another worker. Were the pause always the same, two
                # workers could go on taking each their own.
                self._stopping.wait(random.uniform(0.1, 0.6))
            except RedisError:
                log.warning("%s: Redis went away as it began; its lease will run out", unit)
            except Exception:
                log.exception("%s: the supervisor failed", unit)
                self._runner.kill()
            finally:
                self._claim = None
                self._tracker.wake()
                self._replace_dead_runner()

    def _attempt(self, claim: Claim) -> None:
        self._claim = claim
        if not claim.shard:
            log.info("job %s: %s", claim.job, activity(claim.step.name).in_passing)
        job = self._cluster.ledger.job(claim.job)
        checkpoint = job.checkpoint

        def supersede(digest: str | None) -> None:
            nonlocal checkpoint
            if checkpoint and checkpoint != digest:
                self._chores.submit(self._cluster.store.discard, job.uid, checkpoint)
            checkpoint = digest

        neighbours = self._cluster.roster.neighbours(machine.identity())
        self._replace_dead_runner()
        attempt = Attempt(self._cluster.ledger, claim, self._runner, self._stopping, supersede)
        if attempt.run(threads=machine.share_of_cores(neighbours)):
            supersede(None)
        if self._gpu and claim.step.device != "cpu":
            self._used_gpu_at = time.monotonic()

    def _replace_dead_runner(self) -> None:
        if not self._runner.alive and not self._stopping.is_set():
            self._runner = RunnerProcess(self._environ, self._slot, self._settings.stall_seconds)

    def _describe(self) -> Worker:
        device, used, total, load = machine.device_status(self._slot, self._gpu)
        claim = self._claim
        return Worker(
            name=self._name,
            host=socket.gethostname(),
            machine=machine.identity(),
            pid=os.getpid(),
            device=device,
            queues=self._slot.queues,
            memory_used=used,
            memory_total=total,
            load=load,
            job=claim.job if claim else None,
            version=self._version,
        )

    def _upkeep(self) -> None:
        """Every worker does these rounds, so the cluster needs no process in charge."""
        ledger, connected = self._cluster.ledger, True
        while not self._stopping.is_set():
            try:
                self._free_idle_gpu()
                self._cluster.roster.announce(self._describe())
                now = ledger.patrol()
                ledger.resend(self._slot.queues, self._gpu, self._claim or now)
                if not connected:
                    log.info("Redis is back")
                connected = True
            except RedisError as error:
                if connected:
                    why = str(error).rpartition(f"{self._cluster.address}. ")[2]
                    log.warning("Waiting for Redis at %s: %s", self._cluster.address, why)
                connected = False
            except Exception:
                log.exception("A round of upkeep failed")
            if self._slot.parent not in (None, os.getppid()):
                os.kill(os.getpid(), signal.SIGTERM)
            self._stopping.wait(min(_UPKEEP_SECONDS, self._settings.lease_seconds / 5))

    def _free_idle_gpu(self) -> None:
        idle = time.monotonic() > self._used_gpu_at + _GPU_IDLE_SECONDS
        if idle and self._working.acquire(blocking=False):
            try:
                self._used_gpu_at = float("inf")
                self._runner.kill()
                self._replace_dead_runner()
            finally:
                self._working.release()
