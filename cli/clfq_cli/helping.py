"""Help pages: a plain usage line, and a long list of options under headings."""

import re
from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeVar

import typer
from typer.core import TyperCommand

F = TypeVar("F", bound=Callable[..., Any])

_BOUNDS = re.compile(r" +\[\S*x[<>]=\S*\]$")  # a refusal gives them, where they matter
_HEADINGS = ("Arguments", "Options", "Data", "Images", "Augmentation", "Tables", "The queue")


class _Command(TyperCommand):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        pieces = super().collect_usage_pieces(ctx)
        return [piece.replace("{", "").replace("}", "") for piece in pieces]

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
