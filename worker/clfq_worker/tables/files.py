"""A job's tables, from their shards in the store."""

import pyarrow as pa
import safetensors.numpy

from clfq.data.manifest import SPLITS, TableFile, TableManifest
from clfq.data.tables import shards
from clfq.jobs.record import DATASET, LISTING
from clfq.ml.tables.boosting import Split
from clfq.ml.tables.cells import Sheet
from clfq.ml.tables.columns import columns_of
from clfq.ml.tables.fitting import Fitting
from clfq_worker.context import Context


def listing(context: Context) -> TableManifest:
    source = context.job.inputs.get(LISTING) or context.needed(DATASET).files[DATASET]
    return TableManifest.load(context.store.read(source))


def sheet(context: Context, table: pa.Table) -> Sheet:
    return Sheet(table, context.job.spec["decimal"], context.job.spec["dates"])


def rows(context: Context, digest: str) -> pa.Table:
    context.tick()
    return shards.load(context.store.read(digest))


class Dataset:
    def __init__(self, context: Context) -> None:
        self.manifest = manifest = TableManifest.load(
            context.store.read(context.job.files[DATASET])
        )
        self.arrays = safetensors.numpy.load(context.store.read(manifest.examples))
        splits = {
            split: Split(*(self.arrays[f"{split}/{name}"] for name in Split._fields))
            for split in SPLITS
            if f"{split}/labels" in self.arrays and split in ("train", *context.scored)
        }
        columns = columns_of(manifest.columns)
        self.fitting = Fitting(manifest.classes, columns, splits, context.job.spec)

    def place(self, split: str, row: int) -> tuple[TableFile, int]:
        """An example's file and line."""
        files = self.arrays.get(f"{split}/files")
        file = self.manifest.files[0 if files is None else files[row]]
        return file, int(self.arrays[f"{split}/lines"][row])
