"""`clfq top`: the cluster at a glance, live."""

import shutil
import sys
import time
from collections import Counter
from contextlib import suppress

from clfq import text
from clfq.client import Client
from clfq.errors import Unreachable
from clfq.jobs.record import State
from clfq.jobs.roster import Overview, Worker
from clfq_cli import describe
from clfq_cli.helping import Commands
from clfq_cli.options import Json
from clfq_cli.terminal import say, say_json, table, terminal

app = Commands()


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
    active = describe.listing(now.jobs) if now.jobs else ["Nothing is running."]
    return lines + _cut(active, max(3, height - len(lines)))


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
