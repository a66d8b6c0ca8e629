"""Commands about jobs that have been submitted."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from clfq import recipes as built_in
from clfq import text
from clfq.client import Client
from clfq.errors import BadInput
from clfq.values import is_job
from clfq_cli import describe, follow
from clfq_cli.helping import Commands
from clfq_cli.options import STDOUT, Detach, Force, JobArgument, JobArguments, Json, latest_jobs
from clfq_cli.terminal import say, say_json, table, terminal, wrapped

app = Commands()

_SHOWN = 20


def _filter(metavar: str, which: str) -> Any:
    return typer.Option(metavar=metavar, help=f"Only those {which}. May be repeated.")


@app.command()
def jobs(
    limit: Annotated[
        int | None,
        typer.Option(
            "--limit",
            "-n",
            min=1,
            metavar="N",
            help=f"How many. Default: {_SHOWN}; all with --json.",
        ),
    ] = None,
    state: Annotated[list[str] | None, _filter("STATE", "in this state")] = None,
    kind: Annotated[list[str] | None, _filter("KIND", "of this kind")] = None,
    user: Annotated[list[str] | None, _filter("NAME", "of this user")] = None,
    experiment: Annotated[list[str] | None, _filter("NAME", "in this experiment")] = None,
    as_json: Json = False,
) -> None:
    """List the latest jobs."""
    wanted = {"state": state, "kind": kind, "user": user, "experiment": experiment}
    found = Client().jobs(limit or (None if as_json else _SHOWN), trials=as_json, **wanted)
    if as_json:
        say_json(found)
    elif found:
        say(*describe.listing(found))
        if found[0].id > 1 and len(found) == _SHOWN and limit is None:
            terminal.note(f"These are the latest {_SHOWN}. -n gives more.")
        for sweep in [job for job in found if job.trials][-1:]:
            terminal.note(f"A sweep's trials are jobs too. To list them: clfq status {sweep.id}")
    elif any(wanted.values()):
        terminal.note("No job matches.")
    else:
        terminal.note("There are no jobs yet. Try: clfq submit train")


@app.command()
def status(job: JobArgument, as_json: Json = False) -> None:
    """Show a job's state and results."""
    client = Client()
    found = client.status(job)
    if as_json:
        say_json(found)
    else:
        follow.show(client, found)


@app.command()
def logs(
    job: JobArgument,
    until_end: Annotated[bool, typer.Option("--follow", "-f", help="Go on until it ends.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON object a line.")] = False,
) -> None:
    """Show a job's log."""
    for time, line in Client(reporter=terminal).logs(job, follow=until_end):
        record = {"time": time.isoformat(timespec="milliseconds"), "text": line}
        say(json.dumps(record) if as_json else f"{time:%Y-%m-%d %H:%M:%S}  {line}")


@app.command()
def wait(jobs: JobArguments, as_json: Json = False) -> None:
    """Follow jobs until they end. Exits with 1 unless all succeed."""
    client = Client(reporter=terminal)
    follow.follow(client, [client.status(job) for job in jobs], as_json)


@app.command()
def fetch(
    job: Annotated[
        str,
        typer.Argument(
            metavar="JOB",
            help="A job's number, or a model's NAME@ALIAS.",
            autocompletion=latest_jobs(),
        ),
    ],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="PATH",
            help="A folder; for predictions, a file or -. Default: job-N.",
        ),
    ] = None,
    format: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="folders or npz adds the resized images; onnx exports the model."
        ),
    ] = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Download a job's dataset, model or predictions."""
    client = Client(reporter=terminal)
    if output == STDOUT:
        if as_json or format or not (is_job(job) and client.status(job).kind == "predict"):
            raise BadInput("-o - prints a predict job's CSV, and takes no --json or --format.")
        follow.print_predictions(client, job)
        return
    path = client.fetch(job, output, force=force, format=format)
    if as_json:
        say_json({"path": path.absolute()})
    elif pages := [path / n for n in ("report.html", "dataset.html") if (path / n).is_file()]:
        say(*wrapped("", f"Wrote {path}. Open {' or '.join(map(str, pages))} in a browser."))
    else:
        inside = sorted(p.name for p in path.iterdir() if p.name[0] != ".") if path.is_dir() else []
        say(*wrapped("", f"Wrote {path}{': ' * bool(inside)}{text.some(inside, 8)}"))


@app.command()
def recipes(
    name: Annotated[str | None, typer.Argument(metavar="NAME", help="Print this one.")] = None,
    as_json: Json = False,
) -> None:
    """List the built-in recipes, or print one to copy and edit."""
    if as_json:
        say_json(built_in.options(name) if name else built_in.names())
    elif name:
        say(built_in.source(name).rstrip())
    else:
        say(*table(("RECIPE", "WHAT IT TRAINS"), list(built_in.names().items())))


@app.command()
def cancel(
    jobs: JobArguments,
    force: Annotated[bool, typer.Option("--force", help="Cancel other users' jobs too.")] = False,
    as_json: Json = False,
) -> None:
    """Stop jobs, queued or running."""
    client = Client()
    ended = [client.cancel(job, force=force) for job in [client.status(job) for job in jobs]]
    if as_json:
        say_json(ended[0] if len(ended) == 1 else ended)
    else:
        wording = {"cancelled": "is cancelled"}
        say(*(f"Job {j.id} {wording.get(j.state, f'had already {j.state}')}." for j in ended))


@app.command()
def retry(job: JobArgument, detach: Detach = False, as_json: Json = False) -> None:
    """Go on with a failed or cancelled job. It starts from its last checkpoint or shard, if any."""
    client = Client(reporter=terminal)
    follow.queued(client, client.retry(job), detach, as_json)
