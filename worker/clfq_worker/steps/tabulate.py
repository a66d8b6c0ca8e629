"""Make a table's dataset: find what each column is, split the rows, and encode them."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import pyarrow as pa
import safetensors.numpy

from clfq.data import row_findings, rows
from clfq.data.findings import coverage
from clfq.data.manifest import SPLITS, TableManifest
from clfq.data.split import check_held_out
from clfq.data.tables import shards
from clfq.jobs.record import DATASET, DATASET_REPORT, ROWS, SPLIT_FROM, Outcome
from clfq.ml.tables.columns import columns_of
from clfq.reports.table import dataset_report
from clfq.specs import SPECS
from clfq_worker.context import Context
from clfq_worker.tables import files


def run(context: Context) -> Outcome:
    job, store, listing = context.job, context.store, files.listing(context)
    SPECS[job.kind](**job.spec).check(job.noun)  # a sweep's trial has not been checked yet
    store.keep([digest for file in listing.files for digest, _ in file.shards])
    if job.sweep:
        sweep = context.needed(DATASET)
        shared = {name: sweep.files[name] for name in (DATASET, DATASET_REPORT, ROWS)}
        store.keep([listing.examples, *shared.values()])
        return Outcome(
            output=context.outputs("tabulate", sweep.id)[0], files=shared, result=sweep.result
        )

    labelled = [
        rows.Labelled(
            file.name,
            files.sheet(context, pa.concat_tables(files.rows(context, d) for d, _ in file.shards)),
            file.parts,
            file.split,
        )
        for file in listing.files
    ]
    classes = labelled[0].classes()
    columns = rows.kinds(labelled[0], listing.ignored, listing.categorical)
    context.tick()
    divided = rows.divide(labelled, columns, job.spec["split"], job.spec["seed"], _earlier(context))
    context.tick()
    columns, matrix = rows.fitted(labelled, columns, divided)
    warnings = row_findings.warnings(labelled[0], columns, divided, matrix)

    manifest = _manifest(labelled, divided)
    facts = {"features": matrix, "lines": manifest["line"].to_numpy()}
    facts |= {name: getattr(divided, name) for name in ("labels", "groups", "contents")}
    if len(labelled) > 1:
        facts["files"] = np.repeat(range(len(labelled)), [file.sheet.rows for file in labelled])
    members = {split: found for split in SPLITS if len(found := divided.members(split))}
    arrays = {
        f"{split}/{name}": fact[found]
        for split, found in members.items()
        for name, fact in facts.items()
    }
    examples = store.put(safetensors.numpy.save(arrays), cache=True)
    dataset = listing.model_copy(
        update={"classes": classes, "columns": list(map(asdict, columns)), "examples": examples}
    )

    sizes = {
        (classes[label], split): int(size)
        for split, found in members.items()
        for label, size in enumerate(np.bincount(divided.labels[found]))
        if size
    }
    notes = [
        *warnings,
        *listing.notes,
        *row_findings.notes(labelled, columns, divided),
        *coverage(classes, sizes, "row"),
    ]
    kept = None if job.needs.get(SPLIT_FROM) == job.needs.get(DATASET) else divided.kept
    notes += rows.pool(labelled).notes(job.spec["split"], members, kept, sum(sizes.values()))
    counts = divided.counts()
    check_held_out(job.spec, counts, notes)
    report = dataset_report(job.source, listing.how, counts, notes, classes, sizes, columns)
    made = {DATASET: dataset.dump(), DATASET_REPORT: report.encode(), ROWS: shards.dump(manifest)}
    stored = {name: store.put(data, cache=True) for name, data in made.items()}
    result = {
        "classes": classes,
        "counts": counts,
        "read": listing.how,
        "columns": {column.name: column.kind for column in columns},
        "natural_repeats": divided.natural,
        "warnings": warnings,
        "notes": notes,
    }
    params = {"dataset_digest": stored[DATASET], "label_column": listing.files[0].parts["label"]}
    return Outcome(output={"params": params}, files=stored, result=result)


def _earlier(context: Context) -> rows.Earlier | None:
    if SPLIT_FROM not in context.job.needs:
        return None
    job = context.needed(SPLIT_FROM)
    dataset = TableManifest.load(context.store.read(job.files[DATASET]))
    arrays = safetensors.numpy.load(context.store.read(dataset.examples))
    contents = [arrays.get(f"{split}/contents", np.zeros(0, np.uint64)) for split in SPLITS]
    splits = np.repeat(range(3), list(map(len, contents)))
    natural = (job.result or {})["natural_repeats"]
    return rows.Earlier(np.concatenate(contents), splits, columns_of(dataset.columns), natural)


def _manifest(labelled: Sequence[rows.Labelled], divided: rows.Divided) -> pa.Table:
    def joined(values: Any) -> Any:
        return np.concatenate(list(map(values, labelled)))

    texts = {
        "label": joined(lambda f: np.array([*f.labels.names, None], object)[f.labels.numbers]),
        "split": np.array([*SPLITS, None, None], object)[divided.splits],
        "error": np.where(divided.errors == "", None, divided.errors),  # type: ignore[call-overload]
        "file": joined(lambda f: np.full(f.sheet.rows, f.name, object)),
    }
    columns = {"row": joined(lambda f: np.arange(f.sheet.rows) + 1)}
    columns |= {name: pa.array(values, pa.string()) for name, values in texts.items()}
    return pa.table(columns | {"line": joined(lambda f: f.lines)})
