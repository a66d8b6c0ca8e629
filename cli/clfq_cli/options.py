"""Flags that several commands share, and flags made from a spec's fields."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import typer

from clfq import recipes
from clfq.client import Client
from clfq.errors import ClfqError
from clfq.ml.auto import IMAGE_MODELS, TABLE_MODELS
from clfq.specs import MODEL_KINDS, PreprocessSpec, Spec, base

Command = Callable[..., None]

STDOUT = Path("-")


def latest_jobs(**wanted: Any) -> Callable[[], list[tuple[str, str]]]:
    """For the shell to complete."""

    def complete() -> list[tuple[str, str]]:
        try:
            jobs = Client().jobs(200, **wanted)
        except ClfqError:
            return []
        return [(str(job.id), f"{job.kind}, {job.state}") for job in reversed(jobs)]

    return complete


Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Detach = Annotated[bool, typer.Option("--detach", "-d", help="Print the job's id and return.")]
DryRun = Annotated[
    bool, typer.Option("--dry-run", help="Only show how the data is read, and what would run.")
]
ModelArgument = Annotated[
    str,
    typer.Argument(
        metavar="MODEL",
        help="A train or sweep job, NAME@ALIAS, or an MLflow model URI.",
        autocompletion=latest_jobs(kind=MODEL_KINDS, state="succeeded"),
    ),
]
Force = Annotated[bool, typer.Option("--force", help="Overwrite what is at the output path.")]
JobArgument = Annotated[
    str, typer.Argument(metavar="JOB", help="A job's number.", autocompletion=latest_jobs())
]
JobArguments = Annotated[
    list[str], typer.Argument(metavar="JOB", help="Jobs' numbers.", autocompletion=latest_jobs())
]


def with_options(spec: type[Spec]) -> Callable[[Command], Command]:
    """Turn a command's `**options` into a flag for each field of `spec` that it does not name.

    Values reach the spec as text, so the CLI and the Python API refuse a bad one in the same words.
    """

    def decorate(command: Command) -> Command:
        *named, _ = inspect.signature(command).parameters.values()
        taken = {parameter.name for parameter in named}
        # The options particular to a kind of job come first.
        kinds = [kind for kind in spec.__mro__ if issubclass(kind, Spec)]
        fields = sorted(
            spec.model_fields.items(),
            key=lambda item: sum(item[0] in k.model_fields for k in kinds),
        )
        flags = [
            _flag(name, field) for name, field in fields if name not in taken and field.description
        ]
        command.__signature__ = inspect.Signature([*named, *flags])  # type: ignore[attr-defined]
        command.__annotations__ = {p.name: p.annotation for p in [*named, *flags]}
        return command

    return decorate


def _choices(name: str, annotation: Any) -> list[str]:
    """For the shell to complete."""
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    if name == "recipe":
        return [*recipes.names(), *(str(path) for path in Path().glob("*.toml"))]
    if name == "model":
        return sorted(
            {*IMAGE_MODELS, *TABLE_MODELS, "resnet18", "mobilenetv3_large_100"} - {"layers"}
        )
    return [choice for inner in get_args(annotation) for choice in _choices("", inner)]


def _heading(name: str) -> str | None:
    headings = {
        "Augmentation": ("augment", *base.VIEWS),
        "Images": base.FOR_IMAGES,
        "Tables": (*base.FOR_ROWS, "sheet", "encoding", "header"),
        "The queue": base.QUEUEING,
        "Data": PreprocessSpec.model_fields,
    }
    return next((heading for heading, names in headings.items() if name in names), None)


def _flag(name: str, field: Any) -> inspect.Parameter:
    switch, repeated = field.annotation in (bool, bool | None), field.default in ((), {})
    shown = "" if switch or repeated or field.default is None else f" Default: {field.default}."
    flag = base.flag(name).removeprefix("--")

    def complete() -> list[str]:
        return _choices(name, field.annotation)

    option = typer.Option(
        f"--{flag}/--no-{flag}" if switch and field.default is not False else f"--{flag}",
        help=field.description + shown,
        metavar=None if switch else field.title or name.upper(),
        show_default=False,
        rich_help_panel=_heading(name),
        autocompletion=complete if name == "recipe" or complete() else None,
    )
    kind = bool if switch else list[str] if repeated else str
    return inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=None,
        annotation=Annotated[kind | None, option],
    )
