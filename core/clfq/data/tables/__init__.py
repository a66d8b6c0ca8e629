"""The one reader of tables, for rows to classify and for images' labels files alike."""

import difflib
import re
from collections.abc import Sequence
from typing import NamedTuple

from clfq import text
from clfq.errors import BadInput
from clfq.ml.tables.names import find
from clfq.ml.tables.spelling import bare
from clfq.specs.base import WORKBOOKS

MAX_COLUMNS = 10_000
CELLS_AT_ONCE = 2_000_000
# Two columns that the reader adds, under names that no header can have.
LINE = " line"  # where the row is in the file
FAULT = " fault"  # why it cannot be read, if so

PACKED = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}  # by Arrow's names
_TABLE = re.compile(rf"\.(csv|tsv|txt|parquet|{WORKBOOKS})$", re.IGNORECASE)


class UnreadableTable(BadInput):
    """The file is not a table at all."""


class Row(NamedTuple):
    line: int
    cells: list[str]


def is_table(name: str) -> bool:
    return bool(_TABLE.search(name))


def closest(wanted: str, names: Sequence[str]) -> str:
    """A sentence to add, if one of the names is nearly the one wanted."""
    forms = {bare(name): name for name in names}
    close = difflib.get_close_matches(bare(wanted), forms, n=1, cutoff=0.75)
    return f" The closest is {forms[close[0]]}." if close else ""


def pick(option: str, wanted: str, names: Sequence[str], absent: str) -> str:
    """What an option asks for by name, or by its position from 1."""
    if found := find(wanted, names):
        return found
    if wanted.isdecimal() and len(wanted) < 9 and 1 <= int(wanted) <= len(names):
        return names[int(wanted) - 1]
    shown = ", ".join(names)
    if len(names) > 30:  # a label is often the last column
        shown = f"{text.some(names[:-3], 20)}, and last {text.some(names[-3:])}"
    raise BadInput(f"{option} {wanted}: {absent}.{closest(wanted, names)} It has: {shown}.")
