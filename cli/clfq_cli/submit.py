"""`clfq submit`: a command for each kind of job."""

from pathlib import Path
from typing import Annotated, Any

import typer

from clfq.client import Client
from clfq.specs import DIGITS, PredictSpec, PreprocessSpec, TrainSpec
from clfq_cli.follow import queued
from clfq_cli.options import Detach, Force, Json, with_options
from clfq_cli.terminal import terminal

app = typer.Typer(no_args_is_help=True, help="Queue a job, and follow it to its end.")

_LABELLED = "A folder, zip or tar archive, labels file, s3://BUCKET/PREFIX, job:N or sample:digits."


@app.command()
@with_options(PreprocessSpec)
def preprocess(
    data: Annotated[str, typer.Argument(metavar="DATA", help=_LABELLED)],
    detach: Detach = False,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Check, split and cache a dataset."""
    client = Client(reporter=terminal)
    queued(client, client.preprocess(data, **options), detach, as_json)


@app.command()
@with_options(TrainSpec)
def train(
    data: Annotated[str | None, typer.Argument(metavar="[DATA]", help=_LABELLED)] = None,
    detach: Detach = False,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Preprocess if needed, train, evaluate, and log the model to MLflow."""
    if data is None:
        terminal.note(f"No DATA was given, so this trains on {DIGITS}.")
    client = Client(reporter=terminal)
    queued(client, client.train(DIGITS if data is None else data, **options), detach, as_json)


@app.command()
@with_options(PredictSpec)
def predict(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="A train job, NAME@ALIAS or an MLflow model URI.")
    ],
    data: Annotated[
        str,
        typer.Argument(metavar="DATA", help="A folder, archive, labels file, image or s3://..."),
    ],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="A .csv, .parquet or .jsonl file."),
    ] = None,
    force: Force = False,
    detach: Detach = False,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Label every image, in shards that any worker takes."""
    client = Client(reporter=terminal)
    job = client.predict(model, data, output, force=force, **options)
    if detach and output:
        terminal.note(f"`clfq wait {job.id}` on this machine writes {output}.")
    queued(client, job, detach, as_json)
