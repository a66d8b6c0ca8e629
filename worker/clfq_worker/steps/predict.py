"""Predict one pack of images."""

from clfq.jobs.record import Outcome
from clfq.ml.images.bundle import ImageBundle
from clfq.store.sources import fingerprint
from clfq_worker import answering
from clfq_worker.context import Context


def run(context: Context) -> Outcome:
    bundle: ImageBundle = answering.bundle(context)
    files = context.pack_files(context.pack)
    found = bundle.predict(files, context.tick, context.job.spec["frame"])
    output = {
        "probabilities": context.store.put(found.probabilities.tobytes(), cache=True),
        "errors": {row: error for row, error in enumerate(found.errors) if error},
        "contents": [fingerprint(data)[:16] for data in files if context.job.kind == "evaluate"],
    }
    return Outcome(output=output)
