"""Put the shards' predictions in input order, one row for each input."""

import io
import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from clfq import text
from clfq.data.manifest import Manifest, Sample
from clfq.data.writers import write_parquet
from clfq.errors import BadInput
from clfq.jobs.record import LISTING, PREDICTIONS, PREVIEW, Outcome
from clfq.ml import BUNDLE_CONFIG, answers
from clfq.ml.images import decode
from clfq.ml.images.decode import Decoding
from clfq.ml.rows import Rows
from clfq.reports.page import data_uri, render
from clfq_worker.context import Context

_PREVIEWED = 30
_CELLS_AT_ONCE = 2_000_000


def run(context: Context) -> Outcome:
    store, outputs = context.store, context.outputs("predict")
    listing = Manifest.load(store.read(context.job.inputs[LISTING]))
    samples = listing.samples
    config = json.loads(store.read(context.model_files()[BUNDLE_CONFIG]))
    classes, calibration = config["classes"], answers.Calibration(**config["calibration"])
    errors = [s.error or outputs[s.pack]["errors"].get(str(s.row)) for s in samples]
    failed = [f"{s.path} ({error})" for s, error in zip(samples, errors, strict=True) if error]
    if len(failed) == len(samples):
        raise BadInput(f"No image could be read: {text.some(failed)}.")

    shards = [store.mapped(o["probabilities"], np.float32, [len(classes)]) for o in outputs]
    probabilities = Rows(shards, [(sample.pack, sample.row) for sample in samples])
    predicted: Counter[str] = Counter()
    numbers = [(name, pa.float64()) for name in ("confidence", *(f"p_{c}" for c in classes))]
    schema = pa.schema(
        [("path", "string"), ("prediction", "string"), *numbers, ("error", "string")]
    )

    def batches() -> Iterator[pa.RecordBatch]:
        step = _CELLS_AT_ONCE // len(schema)
        for start in range(0, len(samples), step):
            context.tick()
            part = slice(start, start + step)
            columns = answers.columns(classes, calibration, probabilities[part], errors[part])
            predicted.update(filter(None, columns["prediction"]))
            values = [[sample.path for sample in samples[part]], *columns.values()]
            typed = zip(values, schema.types, strict=True)
            yield pa.record_batch(
                [pa.array(v, t, from_pandas=True) for v, t in typed], schema=schema
            )

    file = io.BytesIO()
    write_parquet(file, schema, batches())
    unread = f"Could not read {text.count(len(failed), 'file')}: {text.some(failed)}."
    result = {
        "classes": classes,
        "counts": {"predicted": len(samples) - len(failed), "errors": len(failed)},
        "predicted": {name: predicted[name] for name in classes},
        "notes": [unread] if failed else [],
    }
    files = {PREDICTIONS: file.getvalue()}
    if context.job.spec["preview"]:
        readable = [number for number, error in enumerate(errors) if not error]
        picked = sorted(
            sorted(readable, key=lambda n: (samples[n].pack, samples[n].row))[:_PREVIEWED]
        )
        found = answers.columns(
            classes, calibration, probabilities[np.array(picked)], [None] * len(picked)
        )
        decoding = Decoding(**config["decoding"]).at_frame(context.job.spec["frame"])
        files[PREVIEW] = _preview(context, listing, [samples[n] for n in picked], found, decoding)
    return Outcome(files={name: store.put(data) for name, data in files.items()}, result=result)


def _preview(
    context: Context, listing: Manifest, samples: list[Sample], found: dict[str, Any], how: Decoding
) -> bytes:
    uris = {}
    for pack in {sample.pack for sample in samples}:
        rows = [sample.row for sample in samples if sample.pack == pack]
        for row, data in zip(rows, context.pack_files(listing.packs[pack][0], rows), strict=True):
            uris[pack, row] = data_uri(decode.preview(data, how)[0])
    answered = zip(samples, found["prediction"], found["confidence"], strict=True)
    cards = [(s.path, uris[s.pack, s.row], name, confidence) for s, name, confidence in answered]
    name, total = context.job.spec["data"], len(listing.samples)
    return render("preview.html", name=name, total=total, cards=cards).encode()
