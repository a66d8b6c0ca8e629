"""`clfq worker`: this machine's workers for a cluster, in the foreground."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from clfq import text, values
from clfq.cluster import keeper
from clfq.cluster.join import Cluster
from clfq.cluster.slots import Slot, gpus, slots
from clfq.errors import BadInput, Unreachable
from clfq.reporter import Reporter
from clfq.settings import Settings


def _chosen(choice: str | None) -> list[int] | None:
    if choice is None:
        return None
    if not re.fullmatch(r"none|[0-9]{1,3}(,[0-9]{1,3})*", choice):
        raise BadInput(f"--gpus {choice}: give numbers such as 0,2, or none.")
    return sorted(set(map(int, re.findall("[0-9]+", choice))))


def run_workers(
    settings: Settings,
    reporter: Reporter,
    gpu_choice: str | None,
    per_gpu: int,
    queues: Sequence[str],
    allow: Sequence[Path],
) -> None:
    try:
        template = Slot(queues=list(map(values.pool_name, queues)), allow=list(allow))
    except ValueError as error:
        raise BadInput(f"--queue: {error}.") from None
    chosen = slots(gpus(), template, only=_chosen(gpu_choice), per_gpu=per_gpu)
    cluster = Cluster(settings)
    try:
        cluster.mlflow.check()
    except Unreachable as problem:
        reporter.note(f"{problem}\nThe worker starts anyway; its jobs wait until MLflow answers.")

    reporter.note(f"Starting {text.count(len(chosen), 'worker')}, which takes a few seconds.")
    if len(chosen) == 1:  # so that this process is the worker, for whoever signals it
        command = chosen[0].command()
        os.execve(command[0], command, settings.environ())
    services = [
        keeper.Service(
            "worker", slot.model_copy(update={"parent": os.getpid()}).command(), settings.environ()
        )
        for slot in chosen
    ]
    try:
        keeper.keep(lambda: services, keeper.stop_event())
    finally:
        keeper.end([service.pid for service in services])
