"""Notes and progress on stderr, results on stdout. Users' text stays text in both."""

import json
import re
import shutil
import sys
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TextIO

from pydantic_core import to_jsonable_python

from clfq import text
from clfq.reporter import Reporter

if TYPE_CHECKING:
    from rich.live import Live
    from rich.progress import Progress

# Control characters, and those that reorder what a terminal shows.
_UNPRINTABLE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_PLAIN_SECONDS = 5  # between lines about one activity, when stderr is not a terminal


def printable(line: str) -> str:
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], line)


def say(*lines: str) -> None:
    terminal.clear()
    print(printable("\n".join(lines)), flush=True)


def say_json(value: Any) -> None:
    terminal.clear()
    print(json.dumps(to_jsonable_python(value), indent=2))


def wrapped(head: str, words: str, stream: TextIO | None = None) -> list[str]:
    """On a terminal, long text hangs under its start. Links and paths stay whole."""
    if not (stream or sys.stdout).isatty():
        return [head + words]
    import textwrap

    width = shutil.get_terminal_size().columns - len(head)
    lines = textwrap.wrap(words, max(20, width), break_long_words=False, break_on_hyphens=False)
    return [(" " * len(head) if number else head) + line for number, line in enumerate(lines)]


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    """Aligned columns. On a terminal, the last one is cut to the width that is left."""
    from rich.cells import cell_len, set_cell_size

    cells = [[printable(cell).replace("\n", " ") for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    lines = ["  ".join(map(set_cell_size, row, widths, strict=True)).rstrip() for row in cells]
    room = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    return [
        set_cell_size(line, room - 1) + "…" if cell_len(line) > room else line for line in lines
    ]


class Terminal(Reporter):
    """One live bar on a terminal, and occasional plain lines anywhere else."""

    def __init__(self) -> None:
        self._bar: Progress | None = None
        self._board: Live | None = None
        self._label = ""
        self._line = self._printed = ""  # the latest plain line, and the last that was shown
        self._timer: threading.Timer | None = None
        self._warned: set[str] = set()

    @property
    def is_live(self) -> bool:
        return sys.stderr.isatty()

    def board(self, lines: Sequence[str]) -> None:
        """Lines that the next ones replace, cut to the terminal's size."""
        from rich.console import Console
        from rich.live import Live
        from rich.text import Text

        if self._board is None:
            self.clear()
            self._board = Live(
                console=Console(stderr=True),
                auto_refresh=False,
                transient=True,
                redirect_stdout=False,
            )
            self._board.start()
        self._board.update(
            Text(printable("\n".join(lines)), no_wrap=True, overflow="ellipsis"), refresh=True
        )

    def note(self, text: str) -> None:
        self.clear()
        lines = printable(text).split("\n")
        shown = []
        for line in lines:  # an indented one is a command, to be copied whole
            shown += [line] if line[:1] in ("", " ") else wrapped("", line, sys.stderr)
        print("\n".join(shown), file=sys.stderr, flush=True)

    def warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            super().warn(text)

    def progress(self, label: str, done: int, total: int, unit: str, detail: str = "") -> None:
        amount = f"{done:,}/{total:,} {unit}s" if total else text.count(done, unit) if done else ""
        status = printable("  ".join(filter(None, (amount, detail))))
        if self.is_live:
            self._draw(printable(label), done, total, status)
        else:
            # Files are this machine's own chores, of no interest once they are quickly over.
            self._print(printable(label), status, 0 < total == done, quiet=unit == "file")
        self._label = printable(label)

    def _print(self, label: str, status: str, complete: bool, quiet: bool) -> None:
        """A timer shows the line, since the activity may not report again until it is over."""
        if label != self._label:
            self.clear()
        self._line = f"{label}: {status}" if status else f"{label}..."
        shown = self._printed.startswith(label)
        if complete:
            self.clear()
            if shown or not quiet:
                self._flush()
        elif not (self._timer and self._timer.is_alive()):
            self._timer = threading.Timer(_PLAIN_SECONDS if shown else 1, self._flush)
            self._timer.daemon = True
            self._timer.start()

    def _flush(self) -> None:
        if (line := self._line) != self._printed:
            self._printed = line
            sys.stderr.write(f"{line}\n")

    def _draw(self, label: str, done: int, total: int, status: str) -> None:
        if self._bar is None or label != self._label:
            self.clear()
            self._bar = _new_bar(measured=total > 0)
            self._bar.add_task(label, total=total or None, completed=done, status=status)
            self._bar.start()
        self._bar.update(self._bar.task_ids[0], completed=done, total=total or None, status=status)

    def clear(self) -> None:
        if shown := self._bar or self._board:
            shown.stop()
        if self._timer:
            self._timer.cancel()
        self._bar = self._board = self._timer = None


def _new_bar(measured: bool) -> Progress:
    from rich import progress
    from rich.console import Console
    from rich.table import Column

    label = progress.TextColumn(
        "{task.description}", markup=False, table_column=Column(no_wrap=measured)
    )
    status = progress.TextColumn("{task.fields[status]}", markup=False)
    columns = (
        [label, progress.BarColumn(16), status, progress.TimeRemainingColumn(compact=True)]
        if measured
        else [progress.SpinnerColumn(), label, status]
    )
    return progress.Progress(
        *columns,
        # The ^C that a terminal echoes must fit on the line, or the bar is not wiped.
        console=Console(stderr=True, width=max(20, Console(stderr=True).width - 3)),
        transient=True,
        refresh_per_second=5,
        redirect_stdout=False,
        speed_estimate_period=3600,
    )


terminal = Terminal()
