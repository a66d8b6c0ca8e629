"""What this machine offers a worker: cores, and memory on its device."""

import math
import os
import socket
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

from clfq.cluster.slots import Slot, gpus


@cache
def identity() -> str:
    boot = Path("/proc/sys/kernel/random/boot_id")
    return boot.read_text().strip() if boot.exists() else socket.gethostname()


def share_of_cores(workers: int) -> int:
    """Threads for each of a machine's workers: torch is far slower with more than it has cores."""
    limits = [(psutil.cpu_count(logical=False) or os.cpu_count() or 1) // max(1, workers)]
    limits.append(os.process_cpu_count() or 1)
    with suppress(OSError, ValueError):  # a container's quota, unless it reads "max"
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        limits.append(math.ceil(quota / period))
    return max(1, min(limits))


def device_status(slot: Slot, gpu: bool) -> tuple[str, int, int, int]:
    """The device's name, its memory in use and in all, and its load."""
    if gpu and slot.gpu_uuid:
        for card in gpus():
            if card.uuid == slot.gpu_uuid:
                return card.name, card.memory_used, card.memory_total, card.load
    memory = psutil.virtual_memory()
    name = "cpu" if not gpu else "Apple GPU" if slot.mps else "GPU"
    load = psutil.cpu_percent() or psutil.cpu_percent(0.1)  # a thread's first call gives 0
    return name, memory.total - memory.available, memory.total, round(load)
