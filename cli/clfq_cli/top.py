"""`clfq top`: the cluster at a glance, live."""

import shutil
import sys
import time
from collections import Counter
from contextlib import suppress

import typer

from clfq import text
from clfq.client import Client
from clfq.errors import Unreachable
from clfq.jobs.record import State
from clfq.jobs.roster import Overview, Worker
from clfq_cli import describe
from clfq_cli.options import Json
from clfq_cli.terminal import say, say_json, table, terminal

app = typer.Typer()


def worker_lines(workers: list[Worker]) -> list[str]:
    rows = [
        (
            worker.name,
            worker.device.removeprefix("NVIDIA "),
            f"{worker.load}%",
            f"{text.size(worker.memory_used)} of {text.size(worker.memory_total)}",
            str(worker.job or "idle"),
            ",".join(worker.queues),
        )
        for worker in workers
    ]
    return table(("WORKER", "DEVICE", "LOAD", "MEMORY", "JOB", "QUEUES"), rows)


def _cut(lines: list[str], room: int) -> list[str]:
    return (
        lines if len(lines) <= room else [*lines[: room - 1], f"and {len(lines) - room + 1:,} more"]
    )


def _screen(now: Overview, height: int) -> list[str]:
    jobs = Counter((job.spec["queue"], job.state) for job in now.jobs)
    serving = Counter(queue for worker in now.workers for queue in worker.queues)
    states: list[State] = ["running", "queued", "waiting"]
    queues = [
        (queue, str(serving[queue]), *(str(jobs[queue, state]) for state in states))
        for queue in sorted({*serving, *(queue for queue, _ in jobs)})
    ]
    lines = [
        ", ".join(f"{count:,} {state}" for state, count in now.counts.items() if count)
        or "No jobs yet",
        "",
    ]
    lines += [
        *_cut(table(("QUEUE", "WORKERS", *map(str.upper, states)), queues), max(3, height // 5)),
        "",
    ]
    workers = (
        worker_lines(now.workers)
        if now.workers
        else ["No worker is running. Start one with `clfq worker`."]
    )
    lines += [*_cut(workers, max(3, height // 3)), ""]
    rows = [[cell for n, cell in enumerate(describe.row(job)) if n != 4] for job in now.jobs]
    header = [title for title in describe.HEADER if title != "SUBMITTED"]
    return lines + (
        _cut(table(header, rows), max(3, height - len(lines))) if rows else ["Nothing is running."]
    )


@app.command()
def top(as_json: Json = False) -> None:
    """Watch the queues, the workers and the running jobs, until Ctrl-C. Piped, it prints once."""
    client = Client()
    now = client.overview()
    if as_json or not (sys.stdout.isatty() and terminal.is_live):
        return say_json(now) if as_json else say(*_screen(now, sys.maxsize))
    with suppress(KeyboardInterrupt):
        while True:
            try:
                terminal.board(
                    [
                        *_screen(Client().overview(), shutil.get_terminal_size().lines - 3),
                        "",
                        "Ctrl-C quits.",
                    ]
                )
            except Unreachable as outage:
                terminal.board([str(outage)])
            time.sleep(1)
    return None
