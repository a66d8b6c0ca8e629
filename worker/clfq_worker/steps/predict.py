"""Predict one pack."""

from dataclasses import replace

from clfq.jobs.record import Outcome
from clfq.ml.bundle import Bundle
from clfq_worker.context import Context

_loaded: dict[tuple[object, ...], Bundle] = {}  # the last model, kept for the job's next shard


def _bundle(context: Context) -> Bundle:
    digests = context.model_files()
    key = (context.device, *digests.values())
    if key not in _loaded:
        _loaded.clear()
        files = {name: context.store.read(digest) for name, digest in digests.items()}
        _loaded[key] = Bundle.load(files, context.device)
    return _loaded[key]


def run(context: Context) -> Outcome:
    bundle = _bundle(context)
    bundle = replace(bundle, decoding=bundle.decoding.at_frame(context.job.spec["frame"]))
    found = bundle.predict(context.pack_files(context.pack), context.tick)
    errors = {row: error for row, error in enumerate(found.errors) if error}
    digest = context.store.put(found.probabilities.tobytes(), cache=True)
    return Outcome(output={"probabilities": digest, "errors": errors})
