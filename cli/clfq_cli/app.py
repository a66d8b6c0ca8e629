"""The tree of commands."""

from typing import Annotated

import typer

from clfq_cli import cluster, jobs, models, stack, submit, top

app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.add_typer(submit.app, name="submit")
app.add_typer(jobs.app)
app.add_typer(models.app)
app.add_typer(stack.app)
app.add_typer(top.app)
app.add_typer(cluster.app)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"clfq {version('clfq')}")
        raise typer.Exit


@app.callback()
def root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Train and run classifiers on one machine or many. Start with: clfq submit train photos/"""
