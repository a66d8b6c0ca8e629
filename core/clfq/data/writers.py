"""Tables of results, written in the format that the user's file name asks for."""

import csv
import io
import json
from collections.abc import Callable, Iterable
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

_FORMULA = r"^(\s*[=+\-@]|[\t\r])"
_NUMBER = r"^[+\-]?([0-9]+([.,][0-9]*)?|[.,][0-9]+)([eE][+\-]?[0-9]+)?$"

Batches = Iterable[pa.RecordBatch]


def _as_text(column: pa.Array) -> pa.Array:
    """Put an apostrophe before each cell that a spreadsheet would run as a formula."""
    if not pa.types.is_string(column.type):
        return column
    escaped = pc.replace_substring_regex(column, _FORMULA, r"'\1", max_replacements=1)
    return pc.if_else(pc.match_substring_regex(column, _NUMBER), column, escaped)


def _needs_quotes(column: pa.Array) -> bool:
    text = pa.types.is_string(column.type)
    return text and bool(pc.any(pc.match_substring_regex(column, '[",\r\n]')).as_py())


def write_csv(file: BinaryIO, schema: pa.Schema, batches: Batches) -> None:
    header = io.StringIO()
    csv.writer(header, lineterminator="\n").writerow(schema.names)
    file.write(header.getvalue().encode())
    for batch in batches:
        safe = pa.RecordBatch.from_arrays(list(map(_as_text, batch.columns)), schema=schema)
        # Arrow quotes all text or none, and unquoted text is kinder to cut, sort and awk.
        quoting = "needed" if any(map(_needs_quotes, safe.columns)) else "none"
        options = pyarrow.csv.WriteOptions(include_header=False, quoting_style=quoting)
        pyarrow.csv.write_csv(safe, file, options)


def write_jsonl(file: BinaryIO, schema: pa.Schema, batches: Batches) -> None:
    for batch in batches:
        rows = (json.dumps(row, ensure_ascii=False) + "\n" for row in batch.to_pylist())
        file.write("".join(rows).encode())


def write_parquet(file: BinaryIO, schema: pa.Schema, batches: Batches) -> None:
    with pq.ParquetWriter(file, schema, compression="zstd") as writer:
        for batch in batches:
            writer.write_batch(batch)


WRITERS: dict[str, Callable[[BinaryIO, pa.Schema, Batches], None]] = {
    ".csv": write_csv,
    ".jsonl": write_jsonl,
    ".parquet": write_parquet,
}


def convert(parquet: BinaryIO, file: BinaryIO, suffix: str) -> None:
    stored = pq.ParquetFile(parquet)
    rows = max(1, 1_000_000 // len(stored.schema_arrow))
    WRITERS[suffix](file, stored.schema_arrow, stored.iter_batches(rows))
