"""A table of results as an Excel workbook, in which no cell is ever a formula."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from functools import cache
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO

import pyarrow as pa

from clfq.errors import BadInput
from clfq.ml.tables.cells import as_text

_MOST = {"rows": 2**20 - 1, "columns": 2**14, "characters in a cell": 2**15 - 1}
_NUMBER = re.compile(
    r"-?(?![0-9]{2}.*[eE]|[0.]*[1-9](\.?[0-9]){17})"  # no float is written 12E-34, or in 18 digits
    r"(0|[1-9][0-9]{0,14})(?P<decimals>\.[0-9]+)?(?P<power>[eE][-+][0-9]{1,2})?"
)
_CODE = re.compile(r"0[0-9]+|[0-9]{12,}")  # which Excel would shorten, or show as 1.2E+11
# Excel has no time zones, and its calendar is wrong until March 1900.
_DATE = re.compile(
    r"(?!1900)(19|2[0-9])[0-9]{2}-[0-9]{2}-[0-9]{2}(?P<time>[ T][0-9]{2}(:[0-9]{2}){1,2}(\.0+)?)?"
)


def check_fits(what: str, count: int) -> None:
    if count > _MOST[what]:
        raise BadInput(
            f"A workbook holds at most {_MOST[what]:,} {what}. Write .csv or .parquet instead."
        )


def write_xlsx(file: BinaryIO, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
    from xlsxwriter import Workbook
    from xlsxwriter.exceptions import FileCreateError

    check_fits("columns", len(schema))
    options = {"constant_memory": True, "use_zip64": True}
    try:
        with TemporaryDirectory() as scratch, Workbook(file, options | {"tmpdir": scratch}) as book:
            sheet = _Sheet(book, schema.names)
            for batch in batches:
                for start in range(0, len(batch), 4096):
                    sheet.add(list(map(_values, batch.slice(start, 4096).columns)))
    except FileCreateError as error:
        raise error.args[0] from None  # the OSError that it wraps, such as a full disk's


def _values(column: pa.Array) -> list[Any]:
    if pa.types.is_floating(column.type):  # by way of text, so that a float32's 0.1 stays 0.1
        column = column if column.type == pa.float64() else column.cast("str").cast("double")
    kept = pa.types.is_floating(column.type) or pa.types.is_boolean(column.type)
    return list((column if kept else as_text(pa.chunked_array([column]))).to_pylist())


def _has_decimal_commas(cells: list[Any]) -> bool:
    """1,234 alone may be a thousand, and 1,2 a list of choices, which would be in rising order."""
    marked = [cell for cell in cells if isinstance(cell, str) and re.search("[0-9][.,]", cell)]
    found = [re.fullmatch("-?([0-9]{1,15}),([0-9]{1,20})", cell) for cell in marked]
    return all(found) and any(
        len(decimals) != 3 and not 0 < int(whole) < int(decimals)
        for whole, decimals in (match.groups() for match in filter(None, found))
    )


class _Sheet:
    def __init__(self, book: Any, names: list[str]) -> None:
        self._sheet, self._row = book.add_worksheet("predictions"), 0
        self._style = cache(lambda pattern: book.add_format({"num_format": pattern}))
        self._sheet.freeze_panes(1, 0)
        self._sheet.set_row(0, None, book.add_format({"bold": True}))
        for place, name in enumerate(names):
            self._sheet.set_column(place, place, min(max(len(name) + 2, 12), 40))
            self._text(place, name)

    def add(self, columns: list[list[Any]]) -> None:
        if not self._row:  # 10001 is a code too, in a column that has 02134
            self._codes = [any(_CODE.fullmatch(str(cell)) for cell in cells) for cells in columns]
            self._commas = list(map(_has_decimal_commas, columns))
        for row in zip(*columns, strict=True):
            self._row += 1
            check_fits("rows", self._row)
            for place, value in enumerate(row):
                if isinstance(value, str):
                    (self._text if self._codes[place] else self._as_typed)(place, value)
                elif value is not None and math.isfinite(value):
                    self._sheet.write(self._row, place, value)

    def _as_typed(self, place: int, cell: str) -> None:
        if cell.lower() in ("true", "false"):
            self._sheet.write_boolean(self._row, place, cell.lower() == "true")
            return
        number = cell.replace(",", ".") if self._commas[place] and "." not in cell else cell
        if found := _NUMBER.fullmatch(number):
            decimals = "" if found["power"] else found["decimals"] or ""
            style = (
                self._style(f"0{re.sub('[0-9]', '0', decimals)}")
                if decimals.endswith("0")
                else None
            )
            self._sheet.write_number(self._row, place, float(number), style)
            return
        if found := _DATE.fullmatch(cell):
            with suppress(ValueError):
                style = self._style("yyyy-mm-dd hh:mm:ss" if found["time"] else "yyyy-mm-dd")
                self._sheet.write_datetime(self._row, place, datetime.fromisoformat(cell), style)
                if found["time"] and self._row == 1:  # too narrow a column shows ####
                    self._sheet.set_column(place, place, 20)
                return
        self._text(place, cell)

    def _text(self, place: int, cell: str) -> None:
        check_fits("characters in a cell", len(cell))
        if cell.startswith("<r>"):  # which XlsxWriter would pass on as XML
            self._sheet.write_rich_string(self._row, place, cell[0], cell[1], cell[2:])
        elif cell:
            self._sheet.write_string(self._row, place, cell)
