"""Rows in the store, as compressed Arrow files. Each is the unit of a sharded step."""

from collections.abc import Iterable, Iterator

import pyarrow as pa


def dump(table: pa.Table) -> bytes:
    file = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
    with pa.ipc.new_file(file, table.schema, options=options) as writer:
        writer.write_table(table)
    return bytes(file.getvalue())


def load(data: bytes) -> pa.Table:
    return pa.ipc.open_file(data, options=pa.ipc.IpcReadOptions(use_threads=False)).read_all()


def evened(blocks: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """A short last block joins the one before, as a few rows may not show how dates are written."""
    held = None
    for block in blocks:
        if held is not None and 2 * len(block) < len(held) and 2 * block.nbytes < held.nbytes:
            block = pa.concat_tables([held, block])
        elif held is not None:
            yield held
        held = block
    if held is not None:
        yield held
