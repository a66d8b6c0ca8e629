"""A job's tables, from their shards in the store."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa
import safetensors.numpy

from clfq import text
from clfq.data.manifest import SPLITS, TableManifest
from clfq.data.tables import shards
from clfq.jobs.record import DATASET, LISTING
from clfq.ml.tables.boosting import Split
from clfq.ml.tables.cells import Sheet
from clfq.ml.tables.columns import Column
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


def unseen(outputs: Sequence[Mapping[str, Any]]) -> Counter[str]:
    return sum((Counter(output["unseen"]) for output in outputs), Counter())


def unseen_notes(context: Context, outputs: Sequence[Mapping[str, Any]]) -> list[str]:
    """A few categories that nearly all rows miss are likelier spelt otherwise than new."""
    rows = sum(count for _, count in listing(context).files[0].shards)
    known = {column["name"]: column["categories"] for column in context.model_config()["columns"]}
    notes, counts = [], []
    for name, count in unseen(outputs).most_common():
        if 2 * count > rows and len(known[name]) <= 20:
            notes.append(
                f"Check column {name}: in {count:,} of {text.count(rows, 'row')} it is none of "
                f"training's values ({text.some(known[name], 6)}). If they are only spelt "
                "otherwise, these predictions are wrong."
            )
        else:
            counts.append(f"{name} in {text.count(count, 'row')}")
    rest = f"Categories that training never had were taken as rare ones: {text.some(counts, 5)}."
    return notes + [rest] * bool(counts)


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
        columns = [Column(**column) for column in manifest.columns]
        self.fitting = Fitting(manifest.classes, columns, splits, context.job.spec)
