"""Put the shards' predictions in input order, one row for each image."""

import json
from collections.abc import Sequence

import pyarrow as pa

from clfq import text
from clfq.data.findings import Findings
from clfq.data.tables import shards
from clfq.errors import BadInput
from clfq.jobs.record import PREDICTIONS, PREVIEW, Outcome
from clfq.ml.answers import Calibration
from clfq.ml.images import decode
from clfq.reports.page import data_uri, render
from clfq_worker import answering
from clfq_worker.context import Context
from clfq_worker.images.predicted import Predicted

_PREVIEWED = 30


def run(context: Context) -> Outcome:
    spec, config, predicted = context.job.spec, context.model_config(), Predicted(context)
    classes, calibration = config["classes"], Calibration(**config["calibration"])
    samples, errors = predicted.listing.samples, predicted.errors
    # With --append the rows are added even so, or one bad file would fail every night's job.
    if all(errors) and not spec["append"]:
        raise BadInput(f"No image could be read: {text.some(predicted.unread())}.")

    digests, tallies, step = [], [], answering.CELLS_AT_ONCE // (len(classes) + 4)
    for part in (slice(start, start + step) for start in range(0, len(samples) or 1, step)):
        context.tick()
        paths = pa.table({"path": pa.array([sample.path for sample in samples[part]], pa.string())})
        rows, tally = answering.answered(
            context, paths, classes, calibration, predicted.probabilities(part), errors[part]
        )
        digests.append(context.store.put(shards.dump(rows)))
        tallies.append(tally)
    files = {PREDICTIONS: json.dumps(digests).encode()}
    result = answering.result(context, classes, tallies)
    unread = [s._replace(error=error) for s, error in zip(samples, errors, strict=True) if error]
    result["notes"][:0] = Findings(unread, []).skips("Could not read")
    if spec["preview"] and not all(errors):
        files[PREVIEW] = _preview(context, predicted, classes, calibration, result["notes"])
    return Outcome(
        files={name: context.store.put(data) for name, data in files.items()}, result=result
    )


def _preview(
    context: Context,
    predicted: Predicted,
    classes: Sequence[str],
    calibration: Calibration,
    notes: Sequence[str],
) -> bytes:
    samples, cards = predicted.listing.samples, []
    readable = [number for number, error in enumerate(predicted.errors) if not error]
    picked = sorted(sorted(readable, key=lambda n: (samples[n].pack, samples[n].row))[:_PREVIEWED])
    for number, data in zip(picked, predicted.files(picked), strict=True):
        probabilities = predicted.probabilities(slice(number, number + 1))
        answer = calibration.decide(probabilities)[0]
        uri = data_uri(decode.preview(data, predicted.decoding)[0])
        cards.append((samples[number].path, uri, classes[answer], probabilities[0, answer]))
    spec = context.job.spec
    facts = {"total": len(samples), "readable": len(readable), "least": spec["min_confidence"] or 0}
    return render(
        "preview.html", name=context.job.source, cards=cards, notes=notes, **facts
    ).encode()
