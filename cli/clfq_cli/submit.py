"""`clfq submit`: a command for each kind of job."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer

from clfq.client import Client
from clfq.errors import BadInput
from clfq.specs import (
    DIGITS,
    SPECS,
    EvaluateSpec,
    PredictSpec,
    PreprocessSpec,
    SweepSpec,
    TrainSpec,
)
from clfq_cli import describe
from clfq_cli.follow import print_predictions, queued
from clfq_cli.helping import Commands
from clfq_cli.options import STDOUT, Detach, DryRun, Force, Json, ModelArgument, with_options
from clfq_cli.terminal import say, say_json, terminal

app = Commands(no_args_is_help=True, help="Queue a job, and follow it to its end.")

_SOURCES = "A table, or images: a folder, zip or tar archive, labels file or s3://BUCKET/PREFIX."
_LABELLED = f"{_SOURCES} Also job:N, sample:digits or sample:iris."
Data = Annotated[str, typer.Argument(metavar="DATA", help=_SOURCES)]
Labelled = Annotated[str, typer.Argument(metavar="DATA", help=_LABELLED)]


def _submit(
    kind: str,
    detach: bool,
    dry_run: bool,
    as_json: bool,
    output: Path | None = None,
    force: bool = False,
    **options: Any,
) -> None:
    client = Client(reporter=terminal)
    if dry_run:
        found = client.dry_run(
            kind, output=None if output == STDOUT else output, force=force, **options
        )
        return say_json(found) if as_json else say(*describe.dry_run(found))
    spec = SPECS[kind].parse(**options)
    if output == STDOUT:
        if detach or as_json or spec.given(["preview", "append"]):
            raise BadInput("-o - cannot go with --detach, --json, --preview or --append.")
        with redirect_stdout(sys.stderr):
            queued(client, job := client.submit(spec), detach, as_json, printed=True)
        return print_predictions(client, job)
    job = client.submit(spec, output, force=force)
    if detach and output:
        terminal.note(f"`clfq wait {job.id}` on this machine writes {output}.")
    return queued(client, job, detach, as_json)


@app.command()
@with_options(PreprocessSpec)
def preprocess(
    data: Labelled,
    detach: Detach = False,
    dry_run: DryRun = False,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Check, split and cache a dataset."""
    _submit("preprocess", detach, dry_run, as_json, data=data, **options)


@app.command()
@with_options(TrainSpec)
def train(
    data: Annotated[str | None, typer.Argument(metavar="DATA", help=_LABELLED)] = None,
    detach: Detach = False,
    dry_run: DryRun = False,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Train and score a model. It preprocesses if needed, and logs to MLflow."""
    if data is None:
        terminal.note(f"No DATA was given, so this trains on {DIGITS}.")
    _submit("train", detach, dry_run, as_json, data=DIGITS if data is None else data, **options)


@app.command()
@with_options(SweepSpec)
def sweep(
    data: Labelled,
    detach: Detach = False,
    dry_run: DryRun = False,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Train many trials, and keep the best. Any that fall behind early are stopped."""
    _submit("sweep", detach, dry_run, as_json, data=data, **options)


@app.command()
@with_options(PredictSpec)
def predict(
    model: ModelArgument,
    data: Data,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="A .csv, .xlsx, .parquet or .jsonl file; - prints CSV.",
        ),
    ] = None,
    force: Force = False,
    detach: Detach = False,
    dry_run: DryRun = False,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Label every image or row, in shards that any worker takes."""
    _submit("predict", detach, dry_run, as_json, output, force, model=model, data=data, **options)


@app.command()
@with_options(EvaluateSpec)
def evaluate(
    model: ModelArgument,
    data: Data,
    detach: Detach = False,
    dry_run: DryRun = False,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Score a model on labelled data. What it was trained on is left out."""
    _submit("evaluate", detach, dry_run, as_json, model=model, data=data, **options)
