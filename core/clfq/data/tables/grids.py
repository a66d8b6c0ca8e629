"""A file as a grid of cells, before any row is known to be a header. One class for each format."""

import csv
import io
import math
import re
import zipfile
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime, time, timedelta
from itertools import chain, islice
from typing import BinaryIO, TextIO

import chardet
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import ArrayLike

from clfq import text
from clfq.data.tables import CELLS_AT_ONCE, FAULT, LINE, Row, UnreadableTable, pick
from clfq.data.tables.choosing import Sought
from clfq.errors import BadInput
from clfq.ml.tables.cells import plainly_typed, strings
from clfq.ml.tables.spelling import clock
from clfq.specs.base import ONE_SHEET

Opener = Callable[[], BinaryIO]

_HEAD_ROWS = 200
_CHARACTERS_AT_ONCE = 4 * CELLS_AT_ONCE
_MAX_WORKBOOK_BYTES = 2 * 10**9  # unpacked
# A few names cannot tell one Latin code page from another, so only the commonest is a candidate.
_ENCODINGS = (
    "ascii",
    "utf-8",
    "utf-8-sig",
    "utf-16",
    "utf-16-le",
    "utf-16-be",
    "utf-32",
    "cp1252",
    "cp1251",
    "cp932",
    "cp949",
    "gb18030",
)
_GAPS = "  "  # as a separator: two spaces or more
_SEPARATORS = {
    "\t": "tabs",
    ";": "semicolons",
    "|": "bars",
    ",": "commas",
    " ": "spaces",
    _GAPS: "spaces",
}


class Grid(ABC):
    how: str  # it was read, in words
    traits: dict[str, str] = {}  # that bear on what its cells mean
    names: list[str] | None = None  # where the format has its own header
    head: Sequence[Row] = ()  # otherwise, the first rows that are not empty
    short: list[int] = []  # after `blocks`: the lines whose last cells were left out

    @abstractmethod
    def blocks(self, start: int, names: Sequence[str]) -> Iterator[pa.Table]:
        """The rows from line `start` on, under these names and then LINE and FAULT."""


def grid(
    name: str, opener: Opener, sheet: str | None, encoding: str | None, sought: Sought
) -> Grid:
    with opener() as file:
        magic = file.read(4)
    if magic in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
        return Workbook(name, opener, sheet, sought)
    if sheet:
        raise BadInput(f"--sheet is for workbooks, and {name} is not one.")
    return Parquet(opener) if magic == b"PAR1" else Delimited(name, opener, encoding)


def _block(
    columns: Sequence[pa.Array], names: Sequence[str], lines: ArrayLike, faults: Sequence[str] = ()
) -> pa.Table:
    numbers = pa.py_buffer(np.array(lines, np.int64))
    ours = [pa.Array.from_buffers(pa.int64(), len(columns[0]), [None, numbers])]
    ours.append(strings(faults) if any(faults) else pa.nulls(len(columns[0]), pa.string()))
    return pa.Table.from_arrays([*columns, *ours], [*names, LINE, FAULT])


def _from_rows(rows: Sequence[Row], names: Sequence[str], exact: bool = False) -> pa.Table:
    width = len(names)
    faults = [
        f"it has {text.count(len(cells), 'cell')}, not {width}"
        if any(cells[width:]) or (exact and len(cells) < width)
        else ""
        for _, cells in rows
    ]
    even = (cells if len(cells) == width else (cells + [""] * width)[:width] for _, cells in rows)
    columns = list(map(strings, zip(*even, strict=True)))
    return _block(columns, names, [row.line for row in rows], faults)


def _filled(rows: Iterable[Row]) -> Iterator[Row]:
    return (row for row in rows if any(map(str.strip, row.cells)))


def _encoding(name: str, opener: Opener) -> str:
    with opener() as file:
        start = file.read(_CHARACTERS_AT_ONCE)
    found = chardet.detect(start, max_bytes=len(start) or 1, include_encodings=_ENCODINGS)[
        "encoding"
    ]
    if not found:
        raise UnreadableTable(
            f"{name} is not delimited text, a workbook or Parquet. If it is text, give its "
            "--encoding, such as utf-8."
        )
    return "utf-8" if found == "ascii" else found


class Delimited(Grid):
    def __init__(self, name: str, opener: Opener, encoding: str | None) -> None:
        self._name, self._opener = name, opener
        self._encoding = encoding or _encoding(name, opener)
        with self._open() as file:
            lines = list(islice(iter(lambda: file.readline(2**20), ""), 2 * _HEAD_ROWS))
        if any(len(line) == 2**20 for line in lines):
            raise UnreadableTable(f"{name} has a line of over a million characters.")
        if re.match(r'\s*(\[\s*)?\{\s*"|\s*<[!?h]', "".join(lines[:3])):
            raise UnreadableTable(f"{name} is JSON or markup. Save it as CSV, .xlsx or Parquet.")

        def agreement(separator: str) -> float:
            with suppress(csv.Error):
                widths = Counter(len(cells) for cells in islice(_reader(lines, separator), 50))
                most = max((count for width, count in widths.items() if width > 1), default=0)
                spaces = separator in (" ", _GAPS)  # which a column of names has too
                return most if not spaces else most / 1.5 * (2 * most > min(50, len(lines)))
            return 0

        self._separator = max(_SEPARATORS, key=agreement)
        spaced = sum(line.count(f"{self._separator} ") for line in lines)
        self._padded = 2 * spaced > sum(line.count(self._separator) for line in lines)
        with self._open() as file:
            self.head = list(islice(_filled(self._rows(file, 1)), _HEAD_ROWS))
        self.traits = {"separator": self._separator}
        self.how = f"separated by {_SEPARATORS[self._separator]}"
        if not self._encoding.lower().startswith("utf-8"):
            self.how += (
                f", in {self._encoding}{' (or give --encoding)' * self._encoding.startswith('W')}"
            )

    def _open(self) -> TextIO:
        return io.TextIOWrapper(self._opener(), self._encoding)

    def _rows(self, lines: Iterable[str], first: int, count: float = math.inf) -> Iterator[Row]:
        """Until `count` lines are read. A cell in quotes may span lines."""
        record: list[str] = []

        def noted() -> Iterator[str]:
            for line in chain(lines, ["\n"]):
                record.append(line)
                yield line

        line = first
        try:
            for cells in _reader(noted(), self._separator, self._padded):
                if len(record) > 1:  # a stray quote would swallow the rows after it
                    list(_reader(record, self._separator, self._padded, strict=True))
                yield Row(line, cells)
                line += len(record)
                record.clear()
                if line - first >= count:
                    return
        except csv.Error:
            raise UnreadableTable(
                f"Line {line} of {self._name} has a quote that is not closed, or too long a cell."
            ) from None

    def blocks(self, start: int, names: Sequence[str]) -> Iterator[pa.Table]:
        self.short = []
        with self._open() as file:
            for _ in range(start - 1):
                file.readline()
            while chunk := file.read(_CHARACTERS_AT_ONCE) + file.readline():
                count = chunk.count("\n") + (not chunk.endswith("\n"))
                if (columns := self._quickly(chunk, names)) is not None:
                    yield _block(columns, names, np.arange(len(columns[0])) + start)
                    start += count
                    continue
                rows = list(self._rows(chain(io.StringIO(chunk), file), start, count))
                start = rows[-1].line + 1 + sum(cell.count("\n") for cell in rows[-1].cells)
                # Between spaces, it could be any cell that a short row lacks.
                exact = self._separator in (" ", _GAPS)
                if rows := list(_filled(rows)):
                    self.short += [
                        n for n, cells in rows if 1 < len(cells) < len(names) and not exact
                    ]
                    yield _from_rows(rows, names, exact)

    def _quickly(self, chunk: str, names: Sequence[str]) -> list[pa.Array] | None:
        """Arrow is several times faster than the csv module, where each line is one whole row."""
        body = chunk.rstrip("\n")
        open_quote = body[body.rfind("\n") + 1 :].count('"') % 2
        if self._separator in (" ", _GAPS) or open_quote or (self._padded and '"' in chunk):
            return None
        data = body.encode() + b"\n"
        try:
            table = pyarrow.csv.read_csv(
                pa.py_buffer(data),
                pyarrow.csv.ReadOptions(
                    use_threads=False, block_size=len(data) + 1, column_names=names
                ),
                pyarrow.csv.ParseOptions(delimiter=self._separator),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
            )
        except pa.ArrowInvalid:
            return None
        if table.num_rows != body.count("\n") + 1:
            return None
        return [pc.utf8_ltrim(c, " ") for c in table.columns] if self._padded else table.columns


def _reader(
    lines: Iterable[str], separator: str, padded: bool = True, strict: bool = False
) -> Iterator[list[str]]:
    if separator in (" ", _GAPS):
        lines = (line.strip().replace("\t", _GAPS) + "\n" for line in lines)
    if separator == _GAPS:
        lines, separator = (re.sub("  +", "\t", line) for line in lines), "\t"
    padded = padded or separator == " "
    return csv.reader(lines, delimiter=separator, skipinitialspace=padded, strict=strict)


class Workbook(Grid):
    def __init__(self, name: str, opener: Opener, wanted: str | None, sought: Sought) -> None:
        from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

        with opener() as file:
            data = io.BytesIO(file.read())
        with suppress(zipfile.BadZipFile):
            if (
                sum(entry.file_size for entry in zipfile.ZipFile(data).filelist)
                > _MAX_WORKBOOK_BYTES
            ):
                raise BadInput(f"{name} unpacks to more than the limit of 2 GB. Save it as CSV.")
        try:
            data.seek(0)
            book = CalamineWorkbook.from_filelike(data)
            titles = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
            if wanted:
                hint = f". {ONE_SHEET[:-1]}" * bool(re.search("[,+]| and ", wanted))
                absent = f"{name} has no such sheet{hint}"
                titles = [pick("Sheet", wanted, book.sheet_names, absent)]
            sheets = {
                title: book.get_sheet_by_name(title, load_merged_cells=False) for title in titles
            }
        except CalamineError as error:
            raise UnreadableTable(f"{name} cannot be read as a workbook: {error}.") from None
        title = sought.among(name, sheets)
        rows = enumerate(sheets[title].to_python(skip_empty_area=False), 1)
        margin = (sheets[title].start or (0, 0))[1]  # empty columns at the left
        self._rows = list(_filled(Row(n, list(map(_written, cells[margin:]))) for n, cells in rows))
        columns = zip(*(row.cells for row in self._rows[1:][-_HEAD_ROWS:]), strict=True)
        if not all(map(any, columns)) and _has_unworked_formulas(data):
            raise BadInput(
                f"{name} has formulas with no values. Open it in a spreadsheet, and save it."
            )
        self.head, self.how = self._rows[:_HEAD_ROWS], f"sheet {title}"

    def blocks(self, start: int, names: Sequence[str]) -> Iterator[pa.Table]:
        rows, step = [row for row in self._rows if row.line >= start], CELLS_AT_ONCE // len(names)
        return (_from_rows(rows[at : at + step], names) for at in range(0, len(rows), step))


def _has_unworked_formulas(workbook: io.BytesIO) -> bool:
    """As a program leaves them when it writes a workbook. They would read as blank."""
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(workbook) as archive:
        starts = (archive.open(n).read(2**20) for n in archive.namelist() if "worksheets/" in n)
        return any(
            re.search(rb'<c (?![^>]*t="str")[^>]*><f>[^<]*</f><v( ?/>|></v>)', s) for s in starts
        )
    return False


def _written(value: object) -> str:
    """As a spreadsheet shows a cell that has no format."""
    if isinstance(value, float):
        return f"{value:.0f}" if value.is_integer() else f"{value:.15g}"
    if isinstance(value, datetime) and value.time() == time():
        return str(value.date())
    if isinstance(value, timedelta) and value.days > 0:
        return clock(value.total_seconds())
    return "" if value is None else str(value)


class Parquet(Grid):
    """Its columns keep their types."""

    how = "Parquet"

    def __init__(self, opener: Opener) -> None:
        import pyarrow.parquet as pq

        self._file = pq.ParquetFile(opener(), buffer_size=2**20, pre_buffer=False)
        self.names = self._file.schema_arrow.names

    def blocks(self, start: int, names: Sequence[str]) -> Iterator[pa.Table]:
        for batch in self._file.iter_batches(CELLS_AT_ONCE // len(names), use_threads=False):
            columns = list(map(plainly_typed, batch.columns))
            yield _block(columns, names, np.arange(start, start + len(batch)))
            start += len(batch)
