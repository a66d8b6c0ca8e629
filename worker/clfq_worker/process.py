"""The supervisor's handle on a runner process."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress

from clfq.cluster.slots import Slot
from clfq.jobs.record import Failure
from clfq_worker.messages import Channel, Order, Report

_TUNING = {
    # glibc would hand each large tensor back to the kernel, and fault it in again at the next step.
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(512 * 2**20),
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "PYTORCH_ENABLE_MPS_FALLBACK": "1",
}


class RunnerDied(Exception):
    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.failure = failure


class RunnerProcess:
    PROGRAM: tuple[str, ...] = ("-m", "clfq_worker.runner")

    def __init__(self, environ: dict[str, str], slot: Slot, stall_seconds: float) -> None:
        self._stall_seconds = stall_seconds
        self._heard = time.monotonic()
        self.device: str | None = None  # "gpu" or "cpu", once it is ready
        ours, theirs = socket.socketpair()
        with theirs:
            command = [sys.executable, "-P", *self.PROGRAM, str(theirs.fileno())]
            self._process = subprocess.Popen(
                [*command, slot.model_dump_json()],
                env=_TUNING | environ | {"CUDA_VISIBLE_DEVICES": slot.gpu_uuid or ""},
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                process_group=0,
            )
        self._channel = Channel(ours.detach())

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def send(self, order: Order) -> None:
        self._heard = time.monotonic()
        with suppress(OSError):  # `receive` tells of its death
            self._channel.send(order)

    def receive(self, timeout: float) -> Report | None:
        """The next report, if one comes in time. Raises RunnerDied for a dead or hung runner."""
        try:
            data = self._channel.receive(timeout)
        except EOFError, OSError:
            raise RunnerDied(self._cause_of_death()) from None
        if data is None:
            # A new runner is silent while it imports torch, which a slow disk can draw out.
            limit = self._stall_seconds if self.device else max(self._stall_seconds, 600)
            if time.monotonic() > self._heard + limit:
                self.kill()
                message = f"The runner hung: it made no progress for {limit:g} s."
                raise RunnerDied(Failure(cause="crashed", message=message))
            return None
        self._heard = time.monotonic()
        report = Report.model_validate_json(data)
        self.device = self.device or report.ready
        return report

    def _cause_of_death(self) -> Failure:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        self.kill()
        code = self._process.returncode
        if code == -signal.SIGKILL:
            message = "The runner was killed, most likely because the machine ran out of memory."
            return Failure(cause="out_of_memory", message=message)
        ending = signal.strsignal(-code) if code < 0 else f"exit status {code}"
        return Failure(cause="crashed", message=f"The runner died ({ending}).")

    def kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
