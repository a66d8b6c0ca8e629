"""Tables of results, written in the format that the user's file name asks for."""

import csv
import io
from collections.abc import Callable, Iterable
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from pydantic_core import to_json

from clfq.data.workbooks import write_xlsx
from clfq.ml.tables.cells import as_text, strings

_FORMULA = r"^(\s*[=+\-@]|[\t\r])"
_NUMBER = r"^[+\-]?([0-9]+([.,][0-9]*)?|[.,][0-9]+)([eE][+\-]?[0-9]+)?$"
_RISKY = np.isin(np.arange(256), list(b"=+-@ \t\r\n\f"))  # first bytes, for a quick first look

Batches = Iterable[pa.RecordBatch]


def as_cells(column: pa.Array) -> pa.Array:
    """Put an apostrophe before each cell that a spreadsheet would run as a formula."""
    plain = (pa.types.is_primitive, pa.types.is_decimal, pa.types.is_string)
    if not any(is_kind(column.type) for is_kind in plain):
        column = as_text(pa.chunked_array([column])).combine_chunks()
    if not pa.types.is_string(column.type) or not column.buffers()[2]:
        return column
    _, offsets, data = column.buffers()
    starts = np.frombuffer(offsets, np.int32)[column.offset :][: len(column)]
    if not _RISKY[np.frombuffer(data, np.uint8)[starts.clip(max=len(data) - 1)]].any():
        return column
    escaped = pc.replace_substring_regex(column, _FORMULA, r"'\1", max_replacements=1)
    return pc.if_else(pc.match_substring_regex(column, _NUMBER), column, escaped)


def write_csv(file: BinaryIO, schema: pa.Schema, batches: Batches, header: bool = True) -> None:
    if header:
        line = io.StringIO()
        csv.writer(line, lineterminator="\n").writerow(as_cells(strings(schema.names)).to_pylist())
        file.write(line.getvalue().encode())
    for batch in batches:
        safe = pa.RecordBatch.from_arrays(list(map(as_cells, batch.columns)), schema.names)
        try:
            file.write(_unquoted(safe))
        except pa.ArrowInvalid:
            file.write(_quoted_where_needed(safe))


def _unquoted(batch: pa.RecordBatch) -> pa.Buffer:
    written = pa.BufferOutputStream()
    options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
    pyarrow.csv.write_csv(batch, written, options)
    return written.getvalue()


def _quoted_where_needed(batch: pa.RecordBatch) -> pa.Buffer:
    """Arrow quotes all text or none, and unquoted text is kinder to cut, sort and awk."""

    def cells(column: pa.Array) -> pa.Array:
        plain = column.cast(pa.string())
        if not pa.types.is_string(column.type):
            return plain
        quoted = pc.binary_join_element_wise('"', pc.replace_substring(plain, '"', '""'), '"', "")
        return pc.if_else(pc.match_substring_regex(plain, '[",\r\n]'), quoted, plain)

    rows = pc.binary_join_element_wise(*map(cells, batch.columns), ",", null_handling="replace")
    lines = pa.ListArray.from_arrays([0, len(rows)], pc.binary_join_element_wise(rows, "", "\n"))
    return pc.binary_join(lines, "")[0].as_buffer()


def write_jsonl(file: BinaryIO, schema: pa.Schema, batches: Batches) -> None:
    for batch in batches:
        for start in range(0, len(batch), 4096):
            rows = batch.slice(start, 4096).to_pylist()
            file.writelines(
                to_json(row, bytes_mode="base64", inf_nan_mode="null") + b"\n" for row in rows
            )


def write_parquet(file: BinaryIO, schema: pa.Schema, batches: Batches) -> None:
    import pyarrow.parquet as pq

    with pq.ParquetWriter(file, schema, compression="zstd") as writer:
        for batch in batches:
            writer.write_batch(batch)


WRITERS: dict[str, Callable[[BinaryIO, pa.Schema, Batches], None]] = {
    ".csv": write_csv,
    ".jsonl": write_jsonl,
    ".parquet": write_parquet,
    ".xlsx": write_xlsx,
}
