"""A table: named columns, and the rows that are data."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clfq import text
from clfq.data.tables import MAX_COLUMNS, UnreadableTable, grids, heading, pick
from clfq.data.tables.choosing import Sought
from clfq.errors import BadInput
from clfq.ml.tables.cells import as_text, whole_numbers
from clfq.ml.tables.names import unnamed
from clfq.ml.tables.spelling import bare, folded, number
from clfq.specs import Spec

_RULE = re.compile(r"[-=_*:+`~]{3,}")
_TOTAL = re.compile(r"((grand |sub)?totals?|sum|mean|average|avg|median):?")
_AFTER_TOTAL = re.compile(r"(min(imum)?|max(imum)?|count|n|sd|se|st\.?d\.? ?(dev|ev)?\.?):?")
_FOOTER_ROWS = 8


def _is_title(block: pa.Table, place: int, cell: str) -> bool:
    """One row has it, or the few that have it all leave out a column which most rows fill."""
    alike = np.array([other == cell for other in block[place].to_pylist()])
    filled = (whole_numbers(pc.binary_length(column)) > 0 for column in block.columns[:-2])
    gap = alike.mean() <= 0.1 and any(f.mean() > 0.5 and not f[alike].any() for f in filled)
    return bool(alike.sum() == 1 or gap)


class Table:
    def __init__(
        self, name: str, opener: grids.Opener, spec: Spec, known: heading.Known = ()
    ) -> None:
        """`known` are the columns of the model that it is for."""
        self.path, self.rows = name, 0
        self.name = f"{name}#{spec.sheet}" if spec.sheet else name
        self._categories = {bare(c["name"]): c.get("categories", ()) for c in known}
        self._skipped: dict[str, list[int]] = defaultdict(list)
        sought = Sought.by(spec, known)
        with self._reading():
            self._grid = grid = grids.grid(name, opener, spec.sheet, spec.encoding, sought)
        if not (grid.names or grid.head):
            raise UnreadableTable(f"{self.name} is empty.")
        if max(map(len, [grid.names or [], *(row.cells for row in grid.head)])) > MAX_COLUMNS:
            raise BadInput(f"{self.name} has more columns than the limit of {MAX_COLUMNS:,}.")

        self._start, self._header, self._how = 1, [], grid.how
        if grid.names:
            self.names = heading.unique(grid.names)
            return
        top, self._start, width = heading.find(self.name, grid.head, spec.header, known)
        self._header = (top.cells + [""] * width)[:width] if top else []
        self.names = heading.unique(self._header) if top else unnamed(width)
        self._how += f", header on line {top.line}" if top else ", no header"
        if above := [
            row.line for row in grid.head if row.line < self._start and row.line != (top or [0])[0]
        ]:
            self._skipped["a title or remark"] = above

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError:
            raise UnreadableTable(f"{self.name} mixes text encodings. Save it as UTF-8.") from None
        except (pa.ArrowException, OSError) as error:
            if getattr(error, "errno", None):
                raise
            raise UnreadableTable(f"{self.name} is damaged or cut short: {error}") from None

    @property
    def separator(self) -> str | None:
        return self._grid.traits.get("separator")

    def column(self, option: str, wanted: str) -> str:
        return pick(option, wanted, self.names, f"{self.name} has no such column")

    def sample(self) -> dict[str, list[str]]:
        """The first few cells of each column."""
        if self._grid.names:
            first = next(self.blocks())[:200]
            return {name: as_text(first[name]).drop_null().to_pylist() for name in self.names}
        rows = [row.cells for row in self._grid.head if row.line >= self._start]
        return {name: [r[n].strip() for r in rows if r[n:]] for n, name in enumerate(self.names)}

    def blocks(self) -> Iterator[pa.Table]:
        """The rows in order, a few megabytes at a time, with LINE and FAULT."""
        self.rows = 0
        with self._reading():
            for block in self._grid.blocks(self._start, self.names):
                if len(block := block if self._grid.names else self._without_strays(block)):
                    self.rows += len(block)
                    yield block.replace_schema_metadata(self._grid.traits)
        if not self.rows:
            raise UnreadableTable(f"{self.name} has no rows of data ({self._how}).")

    def _without_strays(self, block: pa.Table) -> pa.Table:
        """Empty rows, rules, remarks, totals, and the headers of files that were joined."""
        first, *_, last = block.column(0), block.column(len(self.names) - 1)
        header = list(map(folded, self._header))
        again = f"|\\Q{self._header[0].strip()}\\E" if header and "\\" not in header[0] else ""
        starts = rf"(?i)^[\s\x{{feff}}]*(|[-=_*:+`~]{{3,}}|#.*|(grand |sub)?totals?:?{again})\s*$"
        suspects = pc.indices_nonzero(pc.match_substring_regex(first, starts)).to_pylist()
        if len(self.names) > 2:  # a remark fills only the first cell
            blank = [whole_numbers(pc.binary_length(c)) for c in (block[1], last)]
            suspects += np.flatnonzero(blank[0] + blank[1] == 0).tolist()

        margin = next((place for place, name in enumerate(header) if name), 0)
        strays, last_total, is_title = [], -2, cache(partial(_is_title, block))
        for row in sorted({*suspects, *range(len(block))[-_FOOTER_ROWS:]}):
            *cells, line, _ = (column[row].as_py() for column in block.columns)
            keys = list(map(folded, cells))
            filled = list(filter(None, keys))
            alone = len(keys) > 2 and len(filled) == 1 and any(keys[: margin + 1])
            # Max and SD could be a name and a state, unless they follow a total.
            titles = (_TOTAL, _AFTER_TOTAL) if row == last_total + 1 else (_TOTAL,)
            summary = filled and any(title.fullmatch(filled[0]) for title in titles)
            if keys == header:
                self._skipped["the header again"].append(line)
            elif filled and all(map(_RULE.fullmatch, filled)):
                self._skipped["a rule"].append(line)
            elif keys[0].startswith("# ") or (alone and re.search("[:#]| .* ", filled[0])):
                self._skipped["a remark"].append(line)
            elif summary and self._sums(cells, filled, is_title):
                self._skipped["a total or average"].append(line)
                last_total = row
            elif filled:
                continue
            strays.append(row)
        edges = zip([-1, *strays], [*strays, len(block)], strict=True)
        return pa.concat_tables(block.slice(after + 1, end - after - 1) for after, end in edges)

    def _sums(self, cells: list[str], filled: list[str], is_title: Callable[..., bool]) -> bool:
        """Rather than being a row whose category is `total` or `average`."""
        place = next(place for place, cell in enumerate(cells) if cell.strip())
        names = [bare(self.names[place])] if self._header else self._categories
        if any(filled[0] in self._categories.get(name, ()) for name in names):
            return False
        return all(map(number, filled[1:])) and is_title(place, cells[place])

    def how(self) -> str:
        """Once it has been read."""
        size = f"{text.count(self.rows, 'row')} of {text.count(len(self.names), 'column')}"
        return f"{size}, {self._how}"

    def notes(self) -> list[str]:
        skipped = [f"{text.lines(lines)} ({reason})" for reason, lines in self._skipped.items()]
        notes = [f"Left out of {self.name}: {'; '.join(skipped)}."] if skipped else []
        gone = {line for lines in self._skipped.values() for line in lines}
        if short := [line for line in self._grid.short if line not in gone]:
            notes.append(
                f"The cells that {text.lines(short)} of {self.name} left out count as blank."
            )
        return notes
