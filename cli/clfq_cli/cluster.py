"""Commands about the cluster as a whole."""

import html
import os
import re
import shlex
import sys
from typing import Annotated

import typer

from clfq import text
from clfq.client import Client
from clfq.files import write_private
from clfq.settings import Settings
from clfq_cli.helping import Commands
from clfq_cli.options import Json, latest_jobs
from clfq_cli.terminal import say, say_json, terminal, wrapped
from clfq_cli.top import worker_lines

app = Commands()


@app.command()
def connect(
    forget: Annotated[bool, typer.Option("--forget", help="Go back to the local stack.")] = False,
) -> None:
    """Join a cluster from now on. Its URL comes from CLFQ_URL, a prompt or standard input."""
    settings = Settings.read()
    if forget:
        settings.saved_url.unlink(missing_ok=True)
        say("This machine now uses its local stack.")
        return
    url = settings.url
    if url is None and sys.stdin.isatty():
        url = typer.prompt(
            "CLFQ_URL, from `clfq env` on the head machine", hide_input=True, err=True
        )
    # A whole line of `clfq env` or `clfq up` may be pasted.
    found = re.search(r"rediss?://[^\s']+", url or sys.stdin.read())
    client = Client(found[0] if found else "none")
    client.connect()
    joined = text.count(len(client.workers()), "worker")
    say(f"Connected to {client.cluster.address}, which has {joined}.")


@app.command()
def workers(as_json: Json = False) -> None:
    """List the live workers."""
    found = Client().workers()
    if as_json:
        say_json(found)
    elif found:
        say(*worker_lines(found))
    else:
        terminal.note("No worker is running. Start one with `clfq worker`.")


@app.command()
def ui(
    job: Annotated[
        str | None,
        typer.Argument(metavar="JOB", help="Open this job's run.", autocompletion=latest_jobs()),
    ] = None,
    as_json: Json = False,
) -> None:
    """Open MLflow in a browser, signed in."""
    client = Client()
    link = client.link(job, sign_in=True)
    if as_json:
        say_json({"url": link})
        return
    if job and not (found := client.status(job)).run_id:
        terminal.note(f"Job {found.id} has no run yet: that appears once a worker has started it.")
    say(link)
    desktop = sys.platform == "darwin" or {"DISPLAY", "WAYLAND_DISPLAY", "BROWSER"} & set(
        os.environ
    )
    if desktop and sys.stdout.isatty():
        import webbrowser

        # Other users can read a browser's arguments, so it gets a private page that redirects.
        page = client.settings.home / "sign-in.html"
        write_private(page, f'<meta http-equiv="refresh" content="0;url={html.escape(link)}">')
        webbrowser.open(page.as_uri())
    terminal.note("This link signs any browser in to MLflow, so keep it private.")


@app.command()
def env(as_json: Json = False) -> None:
    """Print the variables that clients need. Use: eval "$(clfq env)"."""
    variables = Client().env()
    if as_json:
        say_json(variables)
    else:
        say(*(f"export {name}={shlex.quote(value)}" for name, value in variables.items()))


@app.command()
def doctor(as_json: Json = False) -> None:
    """Check each link to the cluster, and say how to mend a broken one."""
    checks = Client().doctor()
    if as_json:
        say_json(checks)
    else:
        for check in checks:
            say(*wrapped(f"{'ok  ' if check.ok else 'FAIL'}  {check.name:<8} ", check.detail))
    failed = {check.name for check in checks if not check.ok}
    if failed:
        raise typer.Exit(3 if failed & {"redis", "mlflow", "store"} else 1)


@app.command()
def gc(
    older_than: Annotated[
        str,
        typer.Option(
            metavar="TIME",
            help="Jobs that ended longer ago than this. Default: 30d.",
            show_default=False,
        ),
    ] = "30d",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    as_json: Json = False,
) -> None:
    """Free the data of old jobs. Records, MLflow runs and registered models' data stay."""
    freed = Client().gc(older_than, dry_run=dry_run)
    if as_json:
        say_json(freed)
        return
    jobs = f" ({text.some(list(map(str, freed.jobs)), 10)})" if freed.jobs else ""
    say(
        f"{'Would free' if dry_run else 'Freed'} {text.size(freed.bytes)} in "
        f"{text.count(freed.blobs, 'blob')}, from {text.count(len(freed.jobs), 'job')}{jobs}."
    )
    if spared := text.some(list(map(str, freed.spared)), 10):
        say(f"Spared, as their models are registered: {spared}.")
