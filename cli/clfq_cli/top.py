"""`clfq top`: the cluster at a glance, live."""

import os
import shutil
import sys
import termios
import tty
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from select import select

from clfq import text
from clfq.client import Client
from clfq.errors import Unreachable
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
            "machine's CPUs" if worker.device == "cpu" else worker.device.removeprefix("NVIDIA "),
            # A CPU worker's load is its whole machine's, which would belie "idle".
            f"{worker.load}%" if worker.job or worker.device != "cpu" else "-",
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
    jobs = Counter((job.spec["queue"], job.phase) for job in now.jobs)
    serving = Counter(queue for worker in now.workers for queue in worker.queues)
    states = ("running", "queued", "waiting")
    queues = [
        (queue, str(serving[queue]), *(str(jobs[queue, state]) for state in states))
        for queue in sorted({*serving, *(queue for queue, _ in jobs)})
    ]
    words = {"succeeded": "done"}  # as is a trial that was stopped early
    phases = Counter[str](now.counts)
    phases.subtract(job.state for job in now.jobs)
    phases.update(job.phase for job in now.jobs)
    counts = ", ".join(f"{n:,} {words.get(phase, phase)}" for phase, n in phases.items() if n > 0)
    lines = [f"Jobs and trials: {counts}" if counts else "No jobs yet", ""]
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
    stopping = any(worker.job for worker in now.workers)
    idle = (
        "A worker is still winding up a job that has ended." if stopping else "Nothing is running."
    )
    active = describe.listing(now.jobs, by_phase=True) if now.jobs else [idle]
    return lines + _cut(active, max(3, height - len(lines)))


@contextmanager
def _keys() -> Iterator[Callable[[float], bytes]]:
    """A function that waits some seconds for a key."""
    before = termios.tcgetattr(0)
    tty.setcbreak(0)
    try:
        yield lambda seconds: os.read(0, 1) if select([0], [], [], seconds)[0] else b""
    finally:
        termios.tcsetattr(0, termios.TCSAFLUSH, before)


@app.command()
def top(as_json: Json = False) -> None:
    """Watch the queues, workers and running jobs, until you press q. Piped, it prints once."""
    client = Client()
    now = client.overview()
    if as_json or not all(map(os.isatty, range(3))):
        return say_json(now) if as_json else say(*_screen(now, sys.maxsize))
    with suppress(KeyboardInterrupt), _keys() as key:
        while True:
            try:
                terminal.board(
                    [
                        *_screen(Client().overview(), shutil.get_terminal_size().lines - 3),
                        "",
                        "q quits.",
                    ]
                )
            except Unreachable as outage:
                terminal.board([str(outage)])
            if key(1) in (b"q", b"Q"):
                break
    return None
