"""Commands about trained models."""

from typing import TYPE_CHECKING, Annotated

import typer

from clfq.client import Client
from clfq.cluster.home import LOOPBACK
from clfq_cli.describe import accuracy, listed, predicting
from clfq_cli.helping import Commands
from clfq_cli.options import Json, ModelArgument
from clfq_cli.terminal import say, say_json, table, terminal, wrapped

if TYPE_CHECKING:
    from clfq.tracking.versions import Version

app = Commands()


def _in_words(version: Version) -> str:
    job = f"job {version.job}" * bool(version.job)
    facts = ", ".join(filter(None, (job, accuracy(version.metrics))))
    return f"version {version.version}{f' ({facts})' * bool(facts)}"


@app.command()
def models(
    name: Annotated[str | None, typer.Argument(metavar="NAME", help="Only this one.")] = None,
    as_json: Json = False,
) -> None:
    """List the registered models, with their versions and aliases."""
    found = Client().models(name)
    rows = [
        (
            v.name,
            str(v.version),
            str(v.job or ""),
            accuracy(v.metrics),
            f"{v.created_at.astimezone():%Y-%m-%d}",
            " ".join(f"@{alias}" for alias in v.aliases),
        )
        for v in found
    ]
    if as_json:
        say_json(found)
    elif found:
        say(*table(("MODEL", "VERSION", "JOB", "ACCURACY", "PROMOTED", "ALIASES"), rows))
    else:
        terminal.note(
            f"No model is registered{f' as {name}' * bool(name)}. Try: clfq promote JOB NAME@prod"
        )


@app.command()
def promote(
    model: ModelArgument,
    name: Annotated[str, typer.Argument(metavar="NAME[@ALIAS]", help="Such as pets@prod.")],
    as_json: Json = False,
) -> None:
    """Register a model under a name, and point an alias at it."""
    done = (client := Client(reporter=terminal)).promote(model, name)
    if as_json:
        return say_json(done)
    replaced = f" It replaces {_in_words(done.replaces)}." if done.replaces else ""
    named = done.alias or client.models(name)[0].version == done.model.version
    exact = name if named else done.model.uri  # as a bare name means the latest version
    uses = [("Next", predicting(exact, done.model.takes)), ("", f"clfq serve {exact}")]
    return say(*wrapped("", f"{name} is {_in_words(done.model)}.{replaced}"), *listed(uses))


@app.command()
def serve(
    model: ModelArgument,
    port: Annotated[
        int, typer.Option("--port", "-p", min=1, max=65535, metavar="N", help="The port.")
    ] = 5001,
    listen: Annotated[
        str, typer.Option(metavar="ADDRESS", help="An address of this machine, for others to call.")
    ] = LOOPBACK,
) -> None:
    """Answer HTTP requests with a model, until stopped."""
    Client(reporter=terminal).serve(model, port, listen)
