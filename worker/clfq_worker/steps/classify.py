"""Predict one shard of rows. For a prediction, that gives its part of the output."""

from typing import Any

import numpy as np
import safetensors.numpy
import torch

from clfq.data import rows
from clfq.data.tables import FAULT, LINE, shards
from clfq.jobs.record import Outcome
from clfq.ml.tables import features, names, unseen
from clfq.ml.tables.bundle import TableBundle
from clfq_worker import answering
from clfq_worker.context import Context
from clfq_worker.tables import files


def run(context: Context) -> Outcome:
    bundle: TableBundle = answering.bundle(context)
    bundle.threads = torch.get_num_threads()
    table = files.rows(context, context.pack)
    sheet = files.sheet(context, table)
    matched = rows.their_names(bundle.columns, sheet)
    found = bundle.predict(sheet, matched, context.tick)
    errors = found.errors
    if table[FAULT].null_count < len(table):
        errors = [
            fault or error for fault, error in zip(table[FAULT].to_pylist(), errors, strict=True)
        ]
    lines = table[LINE].to_numpy()
    unread = [f"line {lines[row]} ({error})" for row, error in enumerate(errors) if error][:3]
    output: dict[str, Any] = {
        "unseen": unseen.tally(found.oddities, sheet, matched, lines),
        "unread": unread,
    }

    if context.job.kind == "evaluate":
        file = files.listing(context).files[0]
        label = file.parts.get("label") or names.label(list(map(vars, bundle.columns)), matched)
        labelled = rows.Labelled(file.name, sheet, {"label": label})
        arrays = {
            "probabilities": found.probabilities,
            "labels": labelled.labels.numbers,
            "readable": np.array([error is None for error in errors]),
            "contents": features.mixed(*features.fingerprints(bundle.columns, sheet, matched)),
            "lines": lines,
        }
        digest = context.store.put(safetensors.numpy.save(arrays), cache=True)
        return Outcome(output=output | {"arrays": digest, "labels": labelled.labels.names})

    inputs = table.drop_columns([LINE, FAULT])
    warnings = unseen.by_row(bundle.columns, found.oddities, sheet, matched)
    step = max(1, 5 * answering.CELLS_AT_ONCE // len(bundle.classes))
    output["parts"] = []
    for part in (slice(start, start + step) for start in range(0, len(table), step)):
        answers, tally = answering.answered(
            context,
            inputs[part],
            bundle.classes,
            bundle.calibration,
            found.probabilities[part],
            errors[part],
            warning=warnings[part],
        )
        output["parts"].append(
            tally | {"rows": context.store.put(shards.dump(answers), cache=True)}
        )
    return Outcome(output=output)
