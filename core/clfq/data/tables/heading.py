"""Telling a table's header from its title, its units and its first row of data."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import pairwise, zip_longest
from typing import Any, NamedTuple

from clfq import text
from clfq.data.tables import Row, UnreadableTable
from clfq.errors import BadInput
from clfq.ml.tables import spelling
from clfq.ml.tables.names import FEATURES, unnamed

LABEL_NAME = re.compile(
    r"(label|class|target|y|species|breed|diagnosis|outcome|churn|survived)"
    r"(e?[sd])?([ _-]?name)?\??",
    re.IGNORECASE,
)
_FILE = re.compile(r"\.[a-z][a-z0-9]{1,3}$")

Known = Sequence[Mapping[str, Any]]  # a model's columns


class Heading(NamedTuple):
    header: Row | None
    start: int  # the first line of data
    width: int


def shape(key: str) -> str:
    """What sort of thing a folded cell is."""
    if key in spelling.MISSING:
        return ""
    number = spelling.number(key)
    if (number and number.unit != spelling.CLOCK) or spelling.date(key):  # times may head columns
        return "value"
    return "file" if _FILE.search(key) else "code" if key[-1].isdigit() else "word"


def unique(names: Sequence[str]) -> list[str]:
    found: dict[str, None] = {}
    for position, name in enumerate(names, 1):
        unwrapped = " ".join(filter(None, map(str.strip, name.splitlines())))
        base = unwrapped.removeprefix("\ufeff") or f"column_{position}"
        found[next(free for free in text.numbered(base, "_") if free not in found)] = None
    return list(found)


class _Top:
    """The rows at the top of a table, and what they have in common, column by column."""

    def __init__(self, head: Sequence[Row]) -> None:
        widths = Counter(len(row.cells) for row in head[len(head) // 2 :])
        self.width = width = max(widths, key=lambda width: (width > 1, widths[width], width))
        self.rows = rows = [[spelling.folded(cell) for cell in row.cells[:300]] for row in head]
        self._lines, self._copies = [row.line for row in head], Counter(map(tuple, rows))
        self._values = [Counter(column) for column in zip_longest(*rows, fillvalue="")][:width]
        self._shapes = []
        for column in list(zip_longest(*rows[len(rows) > 1 :][-20:], fillvalue=""))[:width]:
            shapes = Counter(filter(None, map(shape, column)))
            self._shapes.append(max(shapes, key=shapes.__getitem__, default=""))
        filled = [sum(map(bool, row)) for row in rows]
        usual = min(max(filled[len(rows) // 2 :]), width)
        self.wide = [n for n, cells in enumerate(filled[:30]) if 2 * cells > usual] or [0]

    def votes(self, n: int) -> list[float]:
        """For each cell of a row: above zero if it looks like data, and below if like a name."""
        copies, votes = self._copies[tuple(self.rows[n])], []
        for key, values, usual in zip(self.rows[n], self._values, self._shapes, strict=False):
            own, few = shape(key), 4 * len(values) <= values.total()
            stands_out = few and values[key] == copies and list(values.values()).count(1) <= 1
            if not own:
                votes.append(0.0)
            elif values[key] > copies or (own == usual != "word" and not stands_out):
                votes.append(1.0)
            elif usual not in ("", "word", own) or (key != "y" and LABEL_NAME.fullmatch(key)):
                votes.append(-1.0)
            else:
                votes.append(-0.5 if stands_out or usual == "word" != own else 0.0)
        return votes

    def counts_columns(self, n: int) -> bool:
        """As pandas numbers columns, or as years head them, though one may be missing."""
        row = self.rows[n]
        numbers = [int(key) for key in row if key.isdecimal() and len(key) < 9]
        only = len(numbers) == sum(shape(key) == "value" for key in row)
        fractions = numbers[:2] == [0, 1] and any("." in key for key in self.rows[-1])
        steps = [b - a for a, b in pairwise(numbers)]
        counted = min(steps, default=0) > 0 and steps.count(1) > 0.9 * len(steps)
        return only and (len(numbers) > 3 or fractions) and counted

    def merit(self, n: int) -> tuple[float, ...]:
        """As a header, among the rows above the data."""
        row = self.rows[n]
        names = len(set(row) - {""}) + (not row[0]) - sum(key[:1] in "([" for key in row if key)
        return names, -sum(self.votes(n)), n > 0 and self._lines[n] > self._lines[n - 1] + 1, -n

    def are_units(self, n: int) -> bool:
        pairs = list(zip(self.rows[n], self._shapes, strict=False))
        marks = all(key[:1] in "([-" and shape(key) != "value" for key, _ in pairs if key)
        words = sum(usual == "value" and shape(key) not in ("", "value") for key, usual in pairs)
        alone = all(usual == "value" for key, usual in pairs if key)
        return max(self.votes(n)) <= 0 and (marks or words > 1 or (words == 1 and alone))

    def naming(self, known: Known) -> int | None:
        """The row that names most of a model's features."""
        wanted = {spelling.bare(column["name"]) for column in known if column["kind"] in FEATURES}
        found = {
            n: len(wanted & set(map(spelling.bare, row))) for n, row in enumerate(self.rows[:30])
        }
        best = max(found, key=found.__getitem__)
        return best if 2 * found[best] > min(len(wanted), 300) else None

    def fits(self, n: int, known: Known) -> bool:
        """Whether a row has categories that a model knows, as no header would."""
        seen = {category for column in known for category in column["categories"]}
        return 2 * len(seen & set(self.rows[n])) >= max(
            1, sum(c["kind"] == "category" for c in known)
        )


def find(name: str, head: Sequence[Row], has_header: bool | None, known: Known = ()) -> Heading:
    top = _Top(head)
    header = None if has_header is False else top.naming(known)
    if header is None and has_header is not False:
        header = _header(name, head, top, has_header, known)
    if header is None:
        ends_with_separator = top.width > 1 and not any(
            "".join(r.cells[top.width - 1 :]) for r in head
        )
        return Heading(None, head[top.wide[0]].line, top.width - ends_with_separator)

    (line, cells), start = head[header], header + 1
    start += start < len(head) - 1 and top.are_units(start)
    if start == len(head):
        raise UnreadableTable(f"{name} has no rows of data.")
    if len(cells) == top.width - 1 and all(
        "".join(r.cells[top.width - 1 :]) for r in head[start:][:5]
    ):
        cells = ["", *cells]  # as R writes a table with row names
    last = max(n for n, cell in enumerate(cells, 1) if cell.strip())
    return Heading(Row(line, cells), head[start].line, max(last, top.width))


def _header(
    name: str, head: Sequence[Row], top: _Top, insisted: bool | None, known: Known
) -> int | None:
    ours = [column["name"] for column in known]
    if not insisted and ours and ours == unnamed(len(ours)) and top.fits(top.wide[0], known):
        return None
    data = (n for n in top.wide if sum(top.votes(n)) > 0 and not top.counts_columns(n))
    first = next(data, len(head))
    if above := [n for n in top.wide if n < first]:
        return max(above, key=top.merit)
    doubts = [key for key, vote in zip(top.rows[first], top.votes(first), strict=False) if vote < 0]
    if insisted or any(LABEL_NAME.fullmatch(key) or key == "id" for key in doubts):
        return first
    if len(head) > 10 and any(shape(key) != "value" for key in doubts):
        raise BadInput(
            f"Line {head[first].line} of {name} could be a header or a row of data: "
            f"{', '.join(head[first].cells[:8])}. Say which with --header or --no-header."
        )
    return None
