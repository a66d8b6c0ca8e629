"""A machine's workers: which devices they take, and the command that runs each."""

import os
import platform
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from clfq.errors import BadInput
from clfq.jobs.record import Record


class Gpu(NamedTuple):
    number: int
    uuid: str
    name: str
    memory_used: int
    memory_total: int
    load: int = 0  # percent


class Slot(Record):
    """One worker's settings."""

    gpu: int | None = None  # numbered as nvidia-smi does
    gpu_uuid: str | None = None
    mps: bool = False
    queues: list[str] = ["default"]
    allow: list[Path] = []
    local: bool = False  # part of the local stack, whatever cluster is configured
    parent: int | None = None  # the worker stops if this process goes away

    def command(self) -> list[str]:
        return [sys.executable, "-P", "-m", "clfq_worker", self.model_dump_json()]


def gpus() -> list[Gpu]:
    """The NVIDIA cards that CUDA_VISIBLE_DEVICES leaves visible. This opens no CUDA context."""
    import pynvml

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return []
    cards = []
    for index in range(pynvml.nvmlDeviceGetCount()):
        with suppress(pynvml.NVMLError):  # a card that has fallen off the bus
            handle = pynvml.nvmlDeviceGetHandleByIndex(index)
            uuid, name = pynvml.nvmlDeviceGetUUID(handle), pynvml.nvmlDeviceGetName(handle)
            used = total = load = 0
            with suppress(pynvml.NVMLError):  # unified memory, or a card split by MIG
                memory = pynvml.nvmlDeviceGetMemoryInfo(handle)
                used, total = memory.used, memory.total
                load = pynvml.nvmlDeviceGetUtilizationRates(handle).gpu
            cards.append(Gpu(index, uuid, name, used, total, load))
    pynvml.nvmlShutdown()
    return visible(cards, os.environ.get("CUDA_VISIBLE_DEVICES"))


def visible(cards: Sequence[Gpu], setting: str | None) -> list[Gpu]:
    if setting is None:
        return list(cards)
    chosen: list[Gpu] = []
    for entry in filter(None, setting.replace(" ", "").split(",")):
        if entry.startswith("MIG-"):
            chosen.append(Gpu(len(chosen), entry, "MIG instance", 0, 0))
        else:
            chosen += [c for c in cards if entry == str(c.number) or c.uuid.startswith(entry)]
    return chosen


def slots(
    cards: Sequence[Gpu], template: Slot, *, only: Sequence[int] | None = None, per_gpu: int = 1
) -> list[Slot]:
    """`per_gpu` workers for each of the cards, or for the CPU when there is none."""
    by_index = {card.number: card for card in cards}
    if absent := set(only or ()) - by_index.keys():
        seen = ", ".join(map(str, by_index)) or "none"
        raise BadInput(f"There is no GPU {min(absent)} here. The visible GPUs are: {seen}.")
    chosen = cards if only is None else [by_index[index] for index in only]
    apple = only is None and sys.platform == "darwin" and platform.machine() == "arm64"
    devices = [{"gpu": card.number, "gpu_uuid": card.uuid} for card in chosen] or [{"mps": apple}]
    return [template.model_copy(update=device) for _ in range(per_gpu) for device in devices]
