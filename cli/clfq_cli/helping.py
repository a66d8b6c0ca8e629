"""Help with a command line: plain usage, options under headings, and hints at common slips."""

import re
from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeVar

import typer
from typer.core import TyperCommand

from clfq.errors import BadInput
from clfq.specs.base import SYNONYMS, flag

F = TypeVar("F", bound=Callable[..., Any])

_BOUNDS = re.compile(r" +\[\S*x[<>]=\S*\]$")  # a refusal gives them, where they matter
_HEADINGS = ("Arguments", "Options", "Data", "Images", "Augmentation", "Tables", "The queue")


class _Command(TyperCommand):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        pieces = super().collect_usage_pieces(ctx)
        return [piece.replace("{", "").replace("}", "") for piece in pieces]

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except typer.TyperException as error:
            options = {parameter.name for parameter in self.params}
            if "data" in options and "extra argument" in str(error):
                hint = (
                    "An output file goes after -o"
                    if "output" in options
                    else "A label column goes after --label"
                )
                raise BadInput(
                    f"DATA is one file, or the one folder above all the images. {hint}."
                ) from None
            if "output" in options and "Missing argument 'DATA'" in error.format_message():
                raise BadInput(
                    "Give the model and then the data, as in `clfq submit predict 2 new-photos/`. "
                    "The model is a train job's number (`clfq jobs`), or NAME@ALIAS."
                ) from None
            theirs = getattr(error, "option_name", "")
            if (ours := SYNONYMS.get(theirs.lstrip("-").replace("-", "_"))) and ours in options:
                raise BadInput(f"There is no option {theirs}. Did you mean {flag(ours)}?") from None
            raise

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections = defaultdict(list)
        parameter: Any
        for parameter in self.get_params(ctx):
            if parameter.param_type_name == "argument":
                sections["Arguments"].append((parameter.metavar, parameter.help))
            else:
                heading = getattr(parameter, "rich_help_panel", None) or "Options"
                flags, meaning = parameter.get_help_record(ctx)
                sections[heading].append((flags, _BOUNDS.sub("", meaning)))
        for heading in filter(sections.get, _HEADINGS):
            with formatter.section(heading):
                formatter.write_dl(sections[heading])


class Commands(typer.Typer):
    def command(self, *arguments: Any, **options: Any) -> Callable[[F], F]:
        return super().command(*arguments, cls=_Command, **options)
