"""Predict one pack of images."""

from clfq.jobs.record import Outcome
from clfq.ml.images.bundle import ImageBundle
from clfq_worker import answering
from clfq_worker.context import Context


def run(context: Context) -> Outcome:
    bundle: ImageBundle = answering.bundle(context)
    files = context.pack_files(context.pack)
    found = bundle.predict(files, context.tick, context.job.spec["frame"])
    contents = context.fingerprints(files) if context.job.kind == "evaluate" else []
    output = {
        "probabilities": context.store.put(found.probabilities.tobytes(), cache=True),
        "errors": {row: error for row, error in enumerate(found.errors) if error},
        "contents": [content[:16] for content in contents],
    }
    return Outcome(output=output)
