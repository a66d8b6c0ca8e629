"""Help with a command line: plain usage, options under headings, and hints at common slips."""

import os
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise, product
from typing import Any

import typer
from typer.core import TyperCommand

from clfq import text
from clfq.data.tables import is_table
from clfq.errors import BadInput
from clfq.specs import TRIED
from clfq.specs.base import ONE_SHEET, flag, in_plain_words, meant

# A refusal gives them, where they matter.
_BOUNDS = re.compile(r" +\[\S*x[<>]=\S*\]$|; \S*x[<>]=[0-9]+(?=\]$)")
_EXTRA = re.compile(r"extra argument\S* \((.*)\)", re.DOTALL)
_NAMING = ("--ignore", "--categorical", "--label", "--group-by", "--sheet", "--experiment")
_FOR_EXTRA: dict[str | None, str] = {
    "workers": "This lists them. To set how many: clfq up --workers N",
    "up": "To set how many workers there are: clfq up --workers N",
    "worker": "For more workers in this machine's stack: clfq up --workers N\n"
    "For several on each GPU, or on the CPU: clfq worker --per-gpu N",
    "promote": "Give one model and one name. In the name, write - in place of a space.",
}
_FOR_MISSING = {
    "JOB": "Give a job's number. `clfq jobs` lists them.",
    "MODEL": "Give a model: a train job's number (`clfq jobs`), or NAME@ALIAS (`clfq models`).",
    "NAME": "Give the model and then a name for it, as in `clfq promote 2 pets@prod`.",
}
_MISSING = re.compile(f"Missing argument '({'|'.join(_FOR_MISSING)})")
_HEADINGS = ("Arguments", "Options", "Data", "Images", "Augmentation", "Tables", "The queue")


def _unexpected(extra: str) -> str:
    return f"Unexpected: {text.some([text.cut(word, 200) for word in extra.split()], mark=' ')}."


def _about_extra(extra: str, given: list[str], options: set[str]) -> str:
    """What words that belong to no option were likely meant for."""
    said = _unexpected(extra)
    for before, word in pairwise(given):
        if before.endswith(",") and extra.split()[:1] == [word]:
            joined = shlex.quote(before + extra.replace(", ", ","))
            return f"{said} Leave out the space after a comma: {joined}"
        if before == "--try" and "=" not in word:
            return f"{said} Join an option to its values, as in --try {word}={extra}"
    for option, first, second in zip(given, given[1:], given[2:], strict=False):
        if option == "--try" and extra.split()[:1] == [second] and not os.path.exists(second):  # noqa: PTH110
            joined = "".join(f" --try {w}" if "=" in w else f",{w}" for w in extra.split())
            return f"{said} Write: --try {first}{joined}"
    for start, words in product(range(min(len(given), 30)), range(8, 1, -1)):
        name = " ".join(given[start : start + words])
        if given[start + words - 1 :] and os.path.exists(name):  # noqa: PTH110 (Path can raise)
            return f"{said} Put a name that has spaces in quotes: {shlex.quote(name)}"
    for option, first, second in zip(given, given[1:], given[2:], strict=False):
        is_file = re.search(r"[/:]|\.\w", extra)
        if option in _NAMING and extra.split()[:1] == [second] and not is_file:
            name = shlex.quote(f"{first} {extra}")
            listed = shlex.quote(",".join([first, *extra.split()]))
            several = f"\nPut commas between names: {option} {listed}" * (option in _NAMING[:2])
            return f"{said}{several}\nPut quotes around a name with spaces: {option} {name}"
    paths = [word for word in given if word in extra and os.path.exists(word)]  # noqa: PTH110
    if len(paths) > 1 and not any(map(is_table, paths)):  # as a shell expands photos/*
        with suppress(ValueError):  # only some are absolute
            above = shlex.quote(os.path.commonpath(paths) or ".")
            one_class = "output" not in options and os.path.isfile(paths[0])  # noqa: PTH113
            which = "has every class's images in it." if one_class else f"holds them: {above}"
            return (
                "DATA is one file or folder, but several were given, as a * does. "
                f"In their place, write the folder that {which}"
            )
    if "output" in options:
        hint = "An output file goes after -o"
    elif "val_data" in options and os.path.exists(extra):  # noqa: PTH110
        hint = "Held-out data goes after --val-data or --test-data"
    else:
        hint = "A label column goes after --label"
    return f"{said} DATA is one file, or the one folder above all the images. {hint}."


class _Command(TyperCommand):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        pieces = super().collect_usage_pieces(ctx)
        return [piece.replace("{", "").replace("}", "") for piece in pieces]

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        given = list(args)  # which the parser uses up
        try:
            if not (ctx.resilient_parsing or "--help" in args):
                self._check_repeats(ctx, list(args))
            return super().parse_args(ctx, args)
        except typer.TyperException as error:
            options = {parameter.name for parameter in self.params}
            if "data" in options and (extra := _EXTRA.search(str(error))):
                raise BadInput(_about_extra(extra[1], given, options)) from None
            if extra := _EXTRA.search(str(error)):
                hint = _FOR_EXTRA.get(self.name, f"See `{ctx.command_path} --help`.")
                raise BadInput(f"{_unexpected(extra[1])} {hint}") from None
            if "output" in options and "Missing argument 'DATA'" in error.format_message():
                raise BadInput(
                    "Give the model and then the data, as in `clfq submit predict 2 new-photos/`. "
                    "The model is a train job's number (`clfq jobs`), or NAME@ALIAS."
                ) from None
            if missing := _MISSING.search(error.format_message()):
                raise BadInput(_FOR_MISSING[missing[1]]) from None
            if isinstance(error, typer.BadParameter):
                error.message = in_plain_words(error.message)
            if (theirs := getattr(error, "option_name", "")) and hasattr(error, "possibilities"):
                raise BadInput(self._about_unknown(ctx, theirs)) from None
            raise

    def _about_unknown(self, ctx: Any, theirs: str) -> str:
        flags = [option for p in self.params for option in (*p.opts, *p.secondary_opts)]
        known = [option[2:].replace("-", "_") for option in flags if option.startswith("--")]
        ours = meant(theirs.lstrip("-").replace("-", "_"), known)
        hint = f"Did you mean {flag(ours)}?" if ours else f"See `{ctx.command_path} --help`."
        if theirs in ("--workers", "--count", "-n") and self.name in ("worker", "workers"):
            hint = _FOR_EXTRA[self.name]
        return f"There is no option {theirs}. {hint}"

    def _check_repeats(self, ctx: Any, args: list[str]) -> None:
        """Typer would keep the last value, and drop the others without a word."""
        option: Any
        for option, times in Counter(self.make_parser(ctx).parse_args(args)[2]).items():
            if times > 1 and not (option.multiple or option.is_flag):
                hint = {"sheet": ONE_SHEET}.get(option.name, "")
                if option.name in TRIED:
                    hint = (
                        f"To compare several: clfq submit sweep DATA --try {option.opts[0][2:]}=A,B"
                    )
                raise BadInput(f"{option.opts[0]} takes one value, and is repeated. {hint}".strip())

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
    def command[F: Callable[..., Any]](self, *arguments: Any, **options: Any) -> Callable[[F], F]:
        return super().command(*arguments, cls=_Command, **options)
