"""A job's tables, from their shards in the store."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any

import numpy as np
import pyarrow as pa
import safetensors.numpy

from clfq.data.manifest import SPLITS, TableFile, TableManifest
from clfq.data.rows import matched
from clfq.data.tables import LINE, shards
from clfq.jobs.record import DATASET, LISTING
from clfq.ml.tables import features
from clfq.ml.tables.boosting import Split
from clfq.ml.tables.cells import Sheet, whole_numbers
from clfq.ml.tables.columns import Column
from clfq.ml.tables.fitting import Fitting
from clfq.reports.table import ColumnFacts, telling
from clfq.reports.training import Evidence, Pick, Slip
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
    count = sum(size for _, size in listing(context).files[0].shards)
    columns = [Column(**column) for column in context.model_config()["columns"]]
    return features.unseen_notes(columns, unseen(outputs), count)


def evidence(
    context: Context,
    file: TableFile,
    picks: Sequence[Pick],
    columns: Sequence[Column],
    ranked: Sequence[ColumnFacts] = (),
) -> Evidence:
    """Each pick starts with a line of the file, and gains that row's cells as they were written."""
    lines, shown = [pick[0] for pick in picks], telling(ranked or columns)
    found: dict[int, dict[str, str]] = {}
    for digest, _ in takewhile(lambda _: len(found) < len(lines), file.shards):
        table = rows(context, digest)
        picked = Sheet(table.filter(np.isin(whole_numbers(table[LINE]), lines)))
        theirs = matched(columns, picked)
        for row, line in enumerate(picked.numbers(LINE).tolist() if picked.rows else ()):
            found[line] = {n: picked.cells[theirs[n]][row] for n in shown if n in theirs}
    slips = [Slip(str(pick[0]), *pick[1:], cells=found[pick[0]]) for pick in picks]
    return Evidence(slips, columns=ranked, file=file.name)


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
