"""A column's cells, read a distinct value at a time, and the table that they stand in."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from . import spelling

Values = NDArray[np.float64]  # NaN where a cell is missing, and infinite where it makes no sense


def strings(values: Sequence[str]) -> pa.Array:
    """pa.array would import pandas, which takes longer than reading a small table."""
    encoded = [value.encode() for value in values]
    ends, data = np.cumsum([0, *map(len, encoded)], dtype=np.int32), b"".join(encoded)
    return pa.StringArray.from_buffers(len(values), pa.py_buffer(ends), pa.py_buffer(data))


def whole_numbers(array: pa.Array) -> NDArray[Any]:
    """Of an array with no nulls. Like `strings`, this spares an import of pandas."""
    return np.from_dlpack(array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array)


def plainly_typed(column: pa.Array) -> pa.Array:
    """Arrow has several types for text. clfq knows one."""
    column = column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
    return (
        column.cast(pa.string()) if column.type in (pa.large_string(), pa.string_view()) else column
    )


def as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_string(column.type):
        return column
    if not isinstance(column.type, pa.BaseExtensionType):
        with suppress(pa.ArrowException):  # lists, structs and binary
            return column.cast(pa.string())
    return pa.chunked_array([[None if v is None else str(v) for v in column.to_pylist()]], "str")


class Readings(NamedTuple):
    """The two ways to read a column: point or comma for numbers, day or month first for dates."""

    first: Values
    second: Values
    lead: int  # how many more of its values only the first reading explains

    @classmethod
    def of(
        cls,
        keys: Sequence[str],
        parsed: Iterable[Sequence[float | None] | None],
        index: NDArray[np.int32],
    ) -> "Readings":
        both = np.array([pair or (None, None) for pair in parsed], np.float64).reshape(-1, 2)
        lacking = np.isnan(both)
        both = np.where(lacking, both[:, ::-1], both)
        both[np.logical_and(lacking.all(1), [key not in spelling.MISSING for key in keys])] = np.inf
        return cls(both[index, 0], both[index, 1], int(lacking[:, 1].sum() - lacking[:, 0].sum()))

    @property
    def doubtful(self) -> NDArray[np.bool_]:
        """The cells whose meaning the column itself leaves open."""
        differ: NDArray[np.bool_] = np.isfinite(self.first) & (self.first != self.second)
        return differ & (self.lead == 0)


class Cells:
    def __init__(self, column: pa.ChunkedArray) -> None:
        if pa.types.is_duration(column.type):
            column = column.cast(pa.duration("s"), safe=False).cast(pa.int64())
        self._column = column
        self._numbers: dict[tuple[str, bool], Readings] = {}

    def __len__(self) -> int:
        return len(self._column)

    def __getitem__(self, row: int) -> str:
        return str(as_text(self._column[row : row + 1])[0].as_py() or "").strip()

    @cached_property
    def distinct(self) -> tuple[list[str], NDArray[np.int32]]:
        """The values as written, and each cell's place among them."""
        encoded = as_text(self._column).dictionary_encode(null_encoding="encode").combine_chunks()
        values = [value or "" for value in encoded.dictionary.to_pylist()]
        return values, whole_numbers(encoded.indices)

    @cached_property
    def keys(self) -> list[str]:
        """Each distinct value as a category."""
        return list(map(spelling.category, self.distinct[0]))

    def written(self, key: str) -> str:
        """A category as its first cell has it."""
        return self.distinct[0][self.keys.index(key)].strip()

    def tally(self, rows: NDArray[np.int64] | slice = slice(None)) -> Counter[str]:
        tally: Counter[str] = Counter()
        counts = np.bincount(self.distinct[1][rows], minlength=len(self.keys))
        for key, count in zip(self.keys, counts.tolist(), strict=True):
            tally[key] += count
        return +tally

    @cached_property
    def sample(self) -> Counter[str]:
        """Up to about a thousand cells that are not missing, folded."""
        spread = as_text(self._column[:: len(self) // 1000 + 1]).to_pylist()
        sample: Counter[str] = Counter()
        for value, count in Counter(filter(None, spread)).items():
            if (key := spelling.folded(value)) not in spelling.MISSING:
                sample[key] += count
        return sample or Counter(
            {k: n for k, n in self.tally().items() if k not in spelling.MISSING}
        )

    @cached_property
    def plain(self) -> Values | None:
        """The quick way, for numbers that can only be as a program writes them."""
        kind = self._column.type
        if pa.types.is_temporal(kind):
            return None
        with suppress(pa.ArrowException):
            values = np.array(self._column.cast(pa.float64(), safe=False).to_numpy(), np.float64)
            values[np.isinf(values)] = np.nan
            fractions = np.flatnonzero(values % 1 > 0)[:20].tolist()
            parsed = (spelling.number(self[row]) for row in fractions)
            sure = not pa.types.is_string(kind) or any(n and not n.with_comma for n in parsed)
            return values if sure or not fractions else None
        return None

    def numbers(self, unit: str, shares: bool = False) -> Readings:
        """A number in another unit than this makes no sense, except that 51% is a share."""
        if self.plain is not None and unit not in (*spelling.SCALES, spelling.CLOCK):
            return Readings(self.plain, self.plain, 0)

        def fits(found: spelling.Number) -> bool:
            if unit == spelling.CLOCK:  # 1330 and a spreadsheet's 0.5625 are no seconds
                return found.unit == unit
            small = abs(found.with_point or found.with_comma or 0) <= 1  # a share, or nothing
            return found.unit in (unit, "%" if shares else unit) or (
                not found.unit and (small or unit not in ("%", "mn", "b", "bn"))
            )

        if (unit, shares) not in self._numbers:
            keys = list(map(spelling.folded, self.distinct[0]))
            found = (spelling.number(key.lstrip(spelling.ROUGHLY)) for key in keys)
            parsed = (n[:2] if n and fits(n) else None for n in found)
            self._numbers[unit, shares] = Readings.of(keys, parsed, self.distinct[1])
        return self._numbers[unit, shares]

    @cached_property
    def unit(self) -> str:
        """What most of its numbers end or begin with, if anything."""
        units: Counter[str] = Counter()
        for key, count in self.sample.items() if self.plain is None else ():
            if found := spelling.number(key):
                units[found.unit] += count
        return max(sorted(units), key=units.__getitem__, default="")

    @cached_property
    def currency(self) -> str:
        """Even if few of its numbers have the sign, as when some were typed by hand."""
        return spelling.currency("".join(self.distinct[0])) if self.plain is None else ""

    @cached_property
    def dates(self) -> Readings:
        if (days := self.plain) is not None:  # a spreadsheet's dates, once they lose their format
            seconds = np.where(
                (days < 367) | (days > 73_050), np.inf, np.round((days - 25_569) * 86400)
            )
            return Readings(seconds, seconds, 0)
        for kind in (pa.timestamp("us", "UTC"), pa.timestamp("us")):
            if pa.types.is_temporal(self._column.type) or pa.types.is_string(self._column.type):
                with suppress(pa.ArrowException):
                    times = self._column.cast(kind, safe=False).cast(pa.int64()).to_numpy()
                    seconds = np.floor(np.array(times, np.float64) / 1e6)
                    return Readings(seconds, seconds, 0)
        keys = list(map(spelling.folded, self.distinct[0]))
        return Readings.of(keys, map(spelling.date, keys), self.distinct[1])


class Sheet:
    """Columns that were saved together, and so share a way of writing numbers and dates."""

    def __init__(
        self, table: pa.Table, decimal: str | None = None, dates: str | None = None
    ) -> None:
        self.cells = {n: Cells(c) for n, c in zip(table.column_names, table.columns, strict=True)}
        self.rows: int = table.num_rows
        self.decimal, self.dates = decimal, dates  # as the user has said
        self.semicolons = (table.schema.metadata or {}).get(b"separator") == b";"
        self._table = table

    def numbers(self, name: str) -> NDArray[np.int64]:
        """A column of whole numbers that has no gaps."""
        return whole_numbers(self._table[name])

    def only(self, rows: NDArray[np.bool_]) -> "Sheet":
        return Sheet(self._table.filter(rows), self.decimal, self.dates)

    @cached_property
    def uses_point(self) -> bool | None:
        """None unless the numbers that leave no doubt agree."""
        marks = {
            found.with_comma is None
            for cells in list(self.cells.values())[:200]
            for found in map(spelling.number, list(cells.sample)[:50])
            if found and None in found[:2]
        }
        return marks.pop() if len(marks) == 1 else None

    @cached_property
    def day_first(self) -> bool | None:
        orders = {
            found.month_first is None
            for cells in list(self.cells.values())[:200]
            for key in cells.sample
            if not any(map(str.isalpha, key[:6]))
            and (found := spelling.date(key))
            and None in found
        }
        return orders.pop() if len(orders) == 1 else None
