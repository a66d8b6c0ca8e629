"""Commands that run servers and workers on this machine."""

import shlex
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from clfq import text
from clfq.cluster.home import LOOPBACK
from clfq.cluster.join import Cluster, configured_url, reaching
from clfq.errors import Unreachable
from clfq.settings import Settings
from clfq_cli.helping import Commands
from clfq_cli.options import Json
from clfq_cli.terminal import say, say_json, terminal

app = Commands()

Allow = Annotated[
    list[Path] | None,
    typer.Option(
        metavar="FOLDER",
        exists=True,
        file_okay=False,
        resolve_path=True,
        help="Let --in-place jobs read under this folder. May be repeated.",
    ),
]


@app.command()
def up(
    listen: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Let other machines join at this machine's address."),
    ] = None,
    workers: Annotated[
        int | None,
        typer.Option(
            min=0, max=256, metavar="N", help="Default: one for each GPU, or one for the CPU."
        ),
    ] = None,
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, metavar="N", help="Redis's port. Default: any.")
    ] = None,
    mlflow_port: Annotated[
        int | None, typer.Option(min=1, max=65535, metavar="N", help="MLflow's port. Default: any.")
    ] = None,
    allow: Allow = None,
    redis: Annotated[
        str | None,
        typer.Option(metavar="URL", help="Use your own Redis, whose password is in CLFQ_SECRET."),
    ] = None,
    mlflow: Annotated[str | None, typer.Option(metavar="URL", help="Use your own MLflow.")] = None,
    store: Annotated[
        str | None, typer.Option(metavar="URL", help="Keep data in s3://BUCKET/PREFIX.")
    ] = None,
    foreground: Annotated[
        bool, typer.Option("--foreground", help="Stay attached, for systemd or a container.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Start Redis, MLflow and workers on this machine. The options are remembered."""
    from clfq.cluster.stack import Stack

    settings = Settings.read()
    stack = Stack(settings, terminal)
    given = {"listen": listen, "workers": workers, "port": port, "mlflow_port": mlflow_port}
    wanted = given | {"allow": allow, "redis": redis, "mlflow": mlflow, "store": store}
    changes = {name: value for name, value in wanted.items() if value is not None}
    if foreground:
        stack.run(**changes)
        return
    started = stack.up(**changes)
    stack.wait_for_mlflow()
    stack.wait_for_workers()

    cluster, config = Cluster(settings, local=True), stack.home.config()
    cluster.mlflow.check()
    joined = cluster.roster.workers()
    if configured_url(settings) not in (None, cluster.url, stack.home.public_url()):
        terminal.note(
            "Commands here still go to the cluster that CLFQ_URL or `clfq connect` names."
        )
    if as_json:
        say_json({"redis": cluster.address, "mlflow": cluster.mlflow.url, "workers": joined})
        return
    say(
        f"The stack is {'up' if started or changes else 'already up'}. `clfq down` stops it.",
        f"  Redis    {cluster.address}",
        f"  MLflow   {cluster.mlflow.url}  (`clfq ui` signs your browser in)",
        f"  Workers  {text.some([worker.name for worker in joined], 8) or 'none'}",
    )
    if listen or config.listen != LOOPBACK:
        line = f"CLFQ_URL={shlex.quote(stack.home.public_url())} clfq"
        alone = config.listen == LOOPBACK
        say(
            "\nOnly this machine, or a tunnel to it, reaches this address. To add a worker:"
            if alone
            else "\nOn each other machine, run this:",
            f"  {line} worker",
            "That line holds the cluster's secret, so keep it private.",
            "To submit from another machine, put `connect` in place of `worker`.",
        )


@app.command()
def down() -> None:
    """Stop this machine's stack. Unfinished jobs go on at the next `up`."""
    from clfq.cluster.stack import Stack

    terminal.progress("Stopping", 0, 0, "")
    settings, unfinished = Settings.read(), 0
    with suppress(Unreachable), reaching():
        ledger = Cluster(settings, local=True).ledger
        jobs = ledger.jobs(ledger.latest(None, state=("waiting", "queued", "running")))
        unfinished = sum(not job.sweep for job in jobs)
    stopped = Stack(settings, terminal).down()
    say("The local stack has stopped." if stopped else "The local stack was not running.")
    if unfinished:
        say(f"{text.count(unfinished, 'unfinished job')} will go on at the next `clfq up`.")


@app.command()
def worker(
    gpus: Annotated[
        str | None,
        typer.Option(metavar="0,2", help="GPUs as nvidia-smi numbers them, or none. Default: all."),
    ] = None,
    per_gpu: Annotated[
        int,
        typer.Option(min=1, max=64, metavar="N", help="Workers that share each GPU, or the CPU."),
    ] = 1,
    queue: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Serve this pool in place of default. May be repeated."),
    ] = None,
    allow: Allow = None,
) -> None:
    """Run workers until stopped. There is one for each GPU, or one for the CPU."""
    from clfq.cluster.workers import run_workers

    run_workers(Settings.read(), terminal, gpus, per_gpu, queue or ["default"], allow or [])
