"""Put the shards' predictions in input order, one row for each input."""

import io
import json
from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from clfq import text
from clfq.data.manifest import Manifest
from clfq.data.writers import write_parquet
from clfq.errors import BadInput
from clfq.jobs.record import LISTING, PREDICTIONS, Outcome
from clfq.ml import BUNDLE_CONFIG, answers
from clfq.ml.rows import Rows
from clfq_worker.context import Context

_CELLS_AT_ONCE = 2_000_000


def run(context: Context) -> Outcome:
    store, outputs = context.store, context.outputs("predict")
    samples = Manifest.load(store.read(context.job.inputs[LISTING])).samples
    classes = json.loads(store.read(context.model_files()[BUNDLE_CONFIG]))["classes"]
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
            columns = answers.columns(classes, probabilities[part], errors[part])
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
    return Outcome(files={PREDICTIONS: store.put(file.getvalue())}, result=result)
