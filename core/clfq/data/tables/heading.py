"""Telling a table's header from its title, its units and its first row of data."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import count, pairwise, zip_longest
from typing import NamedTuple

from clfq.data.tables import Row
from clfq.errors import BadInput
from clfq.ml.tables import spelling

LABEL_NAME = re.compile(
    r"(label|class|target|y|species|breed|diagnosis|outcome|churn|survived)(e?[sd])?([ _-]?name)?",
    re.IGNORECASE,
)
_FILE = re.compile(r"\.[a-z][a-z0-9]{1,3}$")


class Heading(NamedTuple):
    header: Row | None
    start: int  # the first line of data
    width: int


def shape(key: str) -> str:
    """What sort of thing a folded cell is."""
    if key in spelling.MISSING:
        return ""
    if spelling.number(key) or spelling.date(key):
        return "value"
    return "file" if _FILE.search(key) else "code" if key[-1].isdigit() else "word"


def unique(names: Sequence[str]) -> list[str]:
    found: dict[str, None] = {}
    for position, name in enumerate(names, 1):
        base = name.strip().removeprefix("\ufeff") or f"column_{position}"
        candidates = (base if number == 1 else f"{base}_{number}" for number in count(1))
        found[next(candidate for candidate in candidates if candidate not in found)] = None
    return list(found)


class _Body:
    """What the rows at the top of a table have in common, column by column."""

    def __init__(self, rows: Sequence[Sequence[str]], width: int) -> None:
        self._rows = Counter(map(tuple, rows))
        self.values = [Counter(column) for column in zip_longest(*rows, fillvalue="")][:width]
        self.shapes = []
        for column in list(zip_longest(*rows[-20:][len(rows) > 1 :], fillvalue=""))[:width]:
            shapes = Counter(filter(None, map(shape, column)))
            self.shapes.append(max(shapes, key=shapes.__getitem__, default=""))

    def votes(self, row: Sequence[str]) -> list[float]:
        """For each cell: above zero if it looks like data, and below if like a name."""
        copies, votes = self._rows[tuple(row)], []
        for key, values, usual in zip(row, self.values, self.shapes, strict=False):
            own, closed = shape(key), values.total() >= 20 and 4 * len(values) < values.total()
            if not own:
                votes.append(0.0)
            elif values[key] > copies or own == usual != "word":
                votes.append(1.0)
            elif usual not in ("", "word", own) or LABEL_NAME.fullmatch(key):
                votes.append(-1.0)
            else:
                votes.append(-0.5 if closed or usual == "word" != own else 0.0)
        return votes


def _counts_columns(row: Sequence[str]) -> bool:
    """As pandas numbers columns, or as years head them."""
    numbers = [int(key) for key in row if key.isdecimal() and len(key) < 9]
    only = len(numbers) == sum(shape(key) == "value" for key in row)
    return only and len(numbers) >= 4 and all(b == a + 1 for a, b in pairwise(numbers))


def _are_units(row: Sequence[str], votes: Sequence[float]) -> bool:
    bracketed = all(key[:1] in "([-" and shape(key) != "value" for key in row if key)
    return max(votes) <= 0 and (-1 in votes or (bracketed and any(row)))


def find(name: str, head: Sequence[Row], has_header: bool | None) -> Heading:
    widths = Counter(len(row.cells) for row in head[len(head) // 2 :])
    width = max(widths, key=lambda width: (width > 1, widths[width], width))
    rows = [[spelling.folded(cell) for cell in row.cells[:300]] for row in head]
    body, top = _Body(rows, width), range(min(len(rows), 30))
    filled = [sum(map(bool, row)) for row in rows]
    wide = [n for n in top if 2 * filled[n] > min(max(filled[len(rows) // 2 :]), width)] or [0]
    votes = {n: body.votes(rows[n]) for n in top}

    first = next((n for n in wide if sum(votes[n]) > 0 and not _counts_columns(rows[n])), len(rows))
    above = [n for n in wide if n < first]
    if has_header is None and not above:
        named = any(LABEL_NAME.fullmatch(key) or key == "id" for key in rows[first])
        has_header = named and min(votes[first]) < 0
        measured = any(re.fullmatch(r"-?[0-9]*[.,][0-9]+", key) for key in rows[first])
        if not (has_header or measured) and min(votes[first]) < 0 and len(rows) >= 20:
            raise BadInput(
                f"Line {head[first].line} of {name} could be a header or a row of data: "
                f"{', '.join(head[first].cells[:8])}. Say which with --header or --no-header."
            )
    if has_header is False:
        ends_with_separator = width > 1 and not any("".join(row.cells[width - 1 :]) for row in head)
        return Heading(None, head[wide[0]].line, width - ends_with_separator)

    def merit(n: int) -> tuple[float, ...]:
        units = sum(key[:1] in "([" for key in rows[n] if key)
        after_gap = n > 0 and head[n].line > head[n - 1].line + 1
        return len(set(rows[n]) - {""}) - units, -sum(votes[n]), after_gap, -n

    header = max(above or wide[:1], key=merit)
    start = header + 1
    if start in votes and start < len(rows) - 1 and _are_units(rows[start], votes[start]):
        start += 1
    last = max(n for n, cell in enumerate(head[header].cells, 1) if cell.strip())
    line = head[start].line if start < len(head) else head[-1].line + 10**6
    return Heading(head[header], line, max(last, width if start < len(head) else 0))
