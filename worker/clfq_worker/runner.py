"""The runner: a long-lived process with torch imported, which runs one unit after another.

It reads from Redis and the store, but only its supervisor changes a job's record.
"""

import ctypes
import gc
import os
import queue
import resource
import signal
import socket
import sys
import threading
import time
import traceback
from contextlib import suppress
from importlib import import_module

import pyarrow as pa
import torch

from clfq import weights
from clfq.cluster.join import Cluster
from clfq.cluster.slots import Slot
from clfq.errors import BadInput, OutOfReach, Unreachable
from clfq.files import is_disk_full
from clfq.jobs.record import Claim, Failure
from clfq.ml import runtime
from clfq.ml.devices import is_out_of_memory
from clfq.settings import Settings
from clfq_worker.context import Context, Stopped
from clfq_worker.messages import Channel, Order, Report
from clfq_worker.steps import STEPS

_IDLE_SECONDS = 10


def _listen(channel: Channel, orders: queue.Queue[Order], stopping: threading.Event) -> None:
    with suppress(EOFError, OSError):
        while True:
            order = Order.model_validate_json(channel.receive() or b"")
            if order.claim:
                orders.put(order)
            else:
                stopping.set()
    os.killpg(0, signal.SIGKILL)  # the supervisor is gone


def _next(orders: queue.Queue[Order]) -> Order:
    """Freed memory is kept for the next unit, and given back if none comes."""
    with suppress(queue.Empty):
        return orders.get(timeout=_IDLE_SECONDS)
    pa.default_memory_pool().release_unused()
    with suppress(AttributeError):  # only glibc has it
        ctypes.CDLL(None).malloc_trim(0)
    return orders.get()


def _device(slot: Slot) -> tuple[torch.device, str]:
    if slot.gpu is not None and torch.cuda.is_available():  # asks the driver, opens no context
        return torch.device("cuda"), "gpu"
    if slot.mps and torch.backends.mps.is_available():
        return torch.device("mps"), "gpu"
    return torch.device("cpu"), "cpu"


def _failure(error: Exception, settings: Settings) -> Failure:
    if isinstance(error, BadInput):
        return Failure(cause="bad_input", message=str(error))
    if is_out_of_memory(error):
        message = "The job does not fit in the worker's memory. Try a smaller --size, or less data."
        return Failure(cause="out_of_memory", message=message)
    if is_disk_full(error):
        message = (
            f"The disk that holds {settings.home} on {socket.gethostname()} is full. "
            "Free some space there, then `clfq retry` the job."
        )
        return Failure(cause="crashed", message=message)
    return Failure(cause="crashed", message=f"{type(error).__name__}: {error}"[:2000])


class Runner:
    def __init__(self, channel: Channel, slot: Slot) -> None:
        self._channel = channel
        self._slot = slot
        self._settings = Settings.read()
        self._stopping = threading.Event()
        self._cluster: Cluster | None = None

    def serve(self) -> None:
        orders: queue.Queue[Order] = queue.Queue()
        arguments = (self._channel, orders, self._stopping)
        threading.Thread(target=_listen, args=arguments, daemon=True).start()
        for name in STEPS:
            import_module(f"clfq_worker.steps.{name}")
        with suppress(OSError):  # this imports timm, and spares this machine's clients doing so
            weights.remember_names(self._settings)
        torch.optim.Adam([torch.zeros(1)])  # the first optimiser imports a second's worth of torch
        runtime.warm_up()
        device, kind = _device(self._slot)
        gc.freeze()
        self._channel.send(Report(ready=kind))
        while (order := _next(orders)).claim:
            torch.set_num_threads(order.threads)
            on_cpu = order.claim.step.device == "cpu"
            self._channel.send(self._run(order.claim, torch.device("cpu") if on_cpu else device))
            self._tidy(between_shards=bool(order.claim.shard))

    def _run(self, claim: Claim, device: torch.device) -> Report:
        try:
            context = Context(
                self._join(), self._slot, claim, device, self._channel, self._stopping
            )
            return Report(
                outcome=import_module(f"clfq_worker.steps.{claim.step.name}").run(context)
            )
        except Stopped:
            return Report(stopped=True)
        except Exception as error:
            failure = _failure(error, self._settings)
            line = None if failure.cause == "bad_input" else traceback.format_exc().rstrip()
            ours = isinstance(error, OutOfReach) or is_disk_full(error)
            return Report(failure=failure, line=line, machine_at_fault=ours)

    def _join(self) -> Cluster:
        while self._cluster is None:
            try:
                self._cluster = Cluster(self._settings, local=self._slot.local)
            except Unreachable:
                self._channel.send(Report())
                time.sleep(1)
        return self._cluster

    def _tidy(self, between_shards: bool) -> None:
        if not between_shards:
            gc.collect()
            if torch.cuda.is_initialized():
                torch.cuda.empty_cache()
        if self._cluster:
            self._cluster.store.folder.trim()


if __name__ == "__main__":
    # Each mapped shard holds a file open.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most if most > 0 else 10240, most))
    with suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:  # noqa: PTH123
        score.write("500")  # when memory runs out, the kernel should take this process
    Runner(Channel(int(sys.argv[1])), Slot.model_validate_json(sys.argv[2])).serve()
