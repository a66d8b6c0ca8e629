"""A delimited text file, a workbook or a Parquet file as rows of text."""

import csv
import io
import re
from collections import Counter
from itertools import islice

from clfq.errors import BadInput

_TABLE = re.compile(r"\.(csv|tsv|txt|xlsx?|ods|parquet)$", re.IGNORECASE)

Rows = list[list[str]]


class UnreadableTable(BadInput):
    """The file is not a table at all."""


def is_table(name: str) -> bool:
    return bool(_TABLE.search(name))


def read_rows(name: str, data: bytes) -> Rows:
    """Every row, with its cells stripped; a row's place in the list is its line, less one."""
    try:
        if data.startswith(b"PAR1"):
            return _parquet(data)
        if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            return _workbook(name, data)
        return _delimited(data)
    except BadInput:
        raise
    except Exception as error:  # each library has exceptions of its own
        raise UnreadableTable(f"{name} cannot be read as a table: {error}") from error


def _cell(value: object) -> str:
    whole = isinstance(value, float) and value.is_integer()
    return "" if value is None else f"{value:.0f}" if whole else str(value).strip()


def _parquet(data: bytes) -> Rows:
    import pyarrow.parquet as pq

    table = pq.read_table(io.BytesIO(data))
    rows = zip(*(column.to_pylist() for column in table.columns), strict=True)
    return [table.column_names, *(list(map(_cell, row)) for row in rows)]


def _workbook(name: str, data: bytes) -> Rows:
    from python_calamine import CalamineWorkbook

    book = CalamineWorkbook.from_filelike(io.BytesIO(data))
    sheets = {
        sheet: book.get_sheet_by_name(sheet, load_merged_cells=False) for sheet in book.sheet_names
    }
    filled = [title for title, sheet in sheets.items() if sheet.height > 1 and sheet.width > 1]
    if len(filled) > 1:
        raise BadInput(
            f"{name} has several sheets of data ({', '.join(filled)}). "
            "Save the one with the labels as a file of its own."
        )
    rows = sheets[(filled or book.sheet_names)[0]].to_python(skip_empty_area=False)
    return [list(map(_cell, row)) for row in rows]


def _delimited(data: bytes) -> Rows:
    import chardet

    text = data.decode(
        chardet.detect(data, max_bytes=len(data) or 1)["encoding"] or "utf-8"
    ).removeprefix("\ufeff")

    def rows(delimiter: str, limit: int | None = None) -> Rows:
        reader = csv.reader(io.StringIO(text, None), delimiter=delimiter, skipinitialspace=True)
        return [[cell.strip() for cell in row] for row in islice(reader, limit)]

    def agreement(delimiter: str) -> float:
        widths = Counter(len(row) for row in rows(delimiter, 200) if len(row) > 1)
        return max(widths.values(), default=0) / (3 if delimiter == " " else 1)

    return rows(max("\t,;| ", key=agreement))
