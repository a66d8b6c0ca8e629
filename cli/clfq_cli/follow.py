"""Following jobs to their end, with live progress and then a summary."""

import shutil
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import typer

from clfq.client import Client
from clfq.errors import Unreachable
from clfq.jobs.record import PUBLISH, Job, Progress
from clfq.jobs.steps import activity
from clfq.specs import DATASET_KINDS
from clfq_cli import describe
from clfq_cli.terminal import say, say_json, terminal, wrapped


class _Display:
    def __init__(self, client: Client) -> None:
        self._client, self._looked = client, 0.0
        self._since = self._began = time.monotonic()
        self._attempts = 1
        self._last: Job | None = None

    def __call__(self, job: Job) -> None:
        last, self._last = self._last, job
        if last and last.step != job.step:  # show the end of a step that was seen under way
            self._measure(last.step, job, only_if_complete=True)
        if job.attempts > self._attempts and not job.finished:
            self._attempts = job.attempts
            terminal.note(
                f"Attempt {job.attempts}, on {job.worker}. `clfq logs {job.id}` has the rest."
            )
        if job.finished:
            return
        # A long job may be worth cancelling for these.
        if time.monotonic() > self._began + 15 and job.step not in ("crown", PUBLISH.name):
            for warning in (job.result or {}).get("warnings", []):
                terminal.warn(warning)
        if job.step == "search" and job.progress and not job.waiting_for and terminal.is_live:
            self._rank(job, job.progress)
        elif not job.waiting_for:
            self._since = time.monotonic()
            if not self._measure(job.step, job) and job.state == "running":
                terminal.progress(activity(job.step).words, 0, 0, "")
        elif time.monotonic() > self._since + 1:
            terminal.progress(f"Waiting for {job.waiting_for}", 0, 0, "")

    def _rank(self, sweep: Job, at: Progress) -> None:
        if time.monotonic() > self._looked + 0.5:
            self._looked = time.monotonic()
            with suppress(Unreachable):  # `wait` says so
                board = describe.leaderboard(sweep, self._client.trials(sweep), 10)
                terminal.board([f"Sweeping: {at.done:,} of {at.total:,} trials have ended", *board])

    @staticmethod
    def _measure(step: str | None, job: Job, only_if_complete: bool = False) -> bool:
        at, doing = job.progress, activity(step)
        if not (at and at.unit == doing.unit):
            return False
        if at.done == at.total or not only_if_complete:
            label = f"{doing.words} {at.subject}".rstrip()
            terminal.progress(label, at.done, at.total, at.unit, at.detail)
        return True


def show(client: Client, job: Job, delivered: bool = False, brief: bool = False) -> None:
    """`brief` is for a long summary on a terminal: only its notes may scroll off the screen."""
    refused = job.error and job.error.cause == "bad_input"
    linked = job.run_id and not refused and job.kind != "predict"  # which may end before its run
    lines = describe.summary(job, client.link(job) if linked else None, delivered, brief)
    if job.trials:  # whatever was asked for comes last, and stays on the screen
        board = describe.leaderboard(job, client.trials(job), 5 if brief else sys.maxsize)
        lines = [*board, "", *lines] if brief else [*lines, "", *board]
    above = describe.notes(job) if brief else []
    say(*(line for note in above for line in wrapped("Note: ", note)), *lines)


def _has_output(client: Client, job: Job) -> bool:
    from clfq.outputs import Deliveries

    return Deliveries(client.settings).expects(job)


def print_predictions(client: Client, job: Job | str) -> None:
    """What `-o -` does."""
    with TemporaryDirectory() as folder:
        path = client.fetch(job, Path(folder, "predictions.csv"))
        terminal.clear()
        if sys.stdout.isatty():
            say(path.read_text("utf-8").removesuffix("\n"))
        else:
            with path.open("rb") as file:
                shutil.copyfileobj(file, sys.stdout.buffer)
                sys.stdout.flush()


def follow(client: Client, jobs: Sequence[Job], as_json: bool, printed: bool = False) -> None:
    """Exits with 1 unless all the jobs succeed."""
    ended = []
    for job in jobs:
        delivered = printed or (job.kind == "predict" and _has_output(client, job))
        try:
            ended.append(client.wait(job, on_update=_Display(client)))
        except KeyboardInterrupt:
            terminal.note(
                f"\nDetached: job {job.id} goes on. `clfq wait {job.id}` follows it again, "
                f"and `clfq cancel {job.id}` stops it."
            )
            raise
        if not as_json:
            show(client, ended[-1], delivered, terminal.is_live and job.kind in DATASET_KINDS)
    if as_json:
        say_json(ended[0] if len(ended) == 1 else ended)
    if any(job.state != "succeeded" for job in ended):
        raise typer.Exit(1)


def queued(client: Client, job: Job, detach: bool, as_json: bool, printed: bool = False) -> None:
    """What `submit` and `retry` do once the job is in the queue."""
    if not detach:
        terminal.note(f"Job {job.id} is queued. Ctrl-C detaches.")
        follow(client, [job], as_json, printed)
    elif as_json:
        say_json(job)
    else:
        say(str(job.id))
