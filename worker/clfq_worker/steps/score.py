"""Score the shards' predictions against their labels, less what the model was trained on."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from clfq import text
from clfq.data import layout
from clfq.errors import BadInput
from clfq.jobs.record import Outcome
from clfq.ml import BUNDLE_SEEN
from clfq.ml.answers import Calibration, Floats
from clfq.ml.bundle import read_seen
from clfq.ml.scores import Scores
from clfq.ml.tables.columns import columns_of
from clfq.reports.table import MISTAKES
from clfq.reports.training import Evidence, Pick, Report, per_class
from clfq_worker.context import Context
from clfq_worker.images import explain
from clfq_worker.images.predicted import Predicted
from clfq_worker.tables import explain as explain_rows
from clfq_worker.tables import files

_TRAINED_ON = {
    "image": "that the model was trained on",
    "row": "with the same features as one that the model was trained on",
}


class Gathered(NamedTuple):
    probabilities: Floats
    labels: NDArray[np.object_]  # None where there is none
    readable: NDArray[np.bool_]
    contents: NDArray[np.uint64]
    notes: list[str]
    evidence: Callable[[list[Pick]], Evidence]
    named: Callable[[list[int]], str]  # the inputs at these places, for a note
    warnings: Sequence[str] = ()  # the gravest of the notes


def run(context: Context) -> Outcome:
    job, config = context.job, context.model_config()
    classes, found = config["classes"], (_images if job.noun == "image" else _rows)(context)
    written = Counter(found.labels.tolist())
    layout.check_overlap(job.source, sorted(filter(None, written)), classes, job.noun)
    find = layout.class_finder(classes)
    numbers = {label: classes.index(known) for label in written if label and (known := find(label))}
    labels = np.array([numbers.get(label, -1) for label in found.labels.tolist()])

    seen = read_seen(
        {n: context.store.read(d) for n, d in context.model_files().items() if n == BUNDLE_SEEN}
    )
    usable = found.readable & (labels >= 0)
    trained_on, validated_on = (
        usable & np.isin(found.contents, seen.get(s, [])) for s in ("train", "val")
    )
    if not len(kept := np.flatnonzero(usable & ~trained_on)):
        why = "the model was trained on them all" if usable.any() else " ".join(found.notes)
        raise BadInput(f"No {job.noun} of {job.source} can be scored: {why}.")
    probabilities = found.probabilities[kept]
    scores = Scores(
        labels[kept], Calibration(**config["calibration"]).decide(probabilities), probabilities
    )

    unknown = {label: count for label, count in written.items() if label and label not in numbers}
    unlabelled = [row for row, label in enumerate(found.labels.tolist()) if label is None]
    cases = [
        (trained_on.sum(), _TRAINED_ON[job.noun]),
        (len(unlabelled), f"with no label: {found.named(unlabelled)}"),
    ]
    notes = [
        f"Left out {text.count(int(count), job.noun)} {what}." for count, what in cases if count
    ]
    warnings = [_lacked(unknown, classes, job.noun)] if unknown else []
    notes = [*warnings, *notes]
    if validated := int(np.sum(validated_on & ~trained_on)):
        notes.append(
            f"{validated:,} of the scored {job.noun}s were its validation set, so the scores run "
            "a little high."
        )
    if not seen:
        notes.append(
            "This model cannot tell what it was trained on, so any such inputs are scored too."
        )
    notes += found.notes

    picks = [
        (int(kept[n]), classes[scores.labels[n]], classes[answer], p)
        for n, answer, p in scores.mistakes(MISTAKES)
    ]
    name, model = f"Job {job.id}: {job.source}", f"Model: {text.model(job.spec['model'])}"
    report = Report(name, model, job.noun, classes, scores, None, notes, found.evidence(picks))
    counts = {
        "scored": len(kept),
        "trained_on": int(trained_on.sum()),
        "skipped": int(np.sum(~usable)),
    }
    result = {"model": job.spec["model"], "classes": classes, "counts": counts, "notes": notes}
    result |= {"metrics": scores.summary(), "per_class": per_class(scores, classes)}
    result |= {"interval": scores.interval(), "warnings": [*warnings, *found.warnings]}
    result |= {"read": files.listing(context).how} if job.noun == "row" else {}
    return Outcome(
        files={n: context.store.put(d, cache=True) for n, d in report.files().items()},
        result=result,
    )


def _lacked(unknown: Mapping[str, int], classes: Sequence[str], noun: str) -> str:
    return (
        f"Left out {text.count(sum(unknown.values()), noun)} of classes that the model lacks "
        f"({text.some(unknown, 5)}). It knows {text.some(classes, 10)}. Correct a label that "
        "means one of those; a new class needs a new training."
    )


def _images(context: Context) -> Gathered:
    predicted = Predicted(context)
    samples, unread = predicted.listing.samples, predicted.unread()
    note = f"Could not use {text.count(len(unread), 'image')}: {text.some(unread)}."
    return Gathered(
        predicted.probabilities(slice(None)),
        np.array([sample.label for sample in samples], object),
        np.array([error is None for error in predicted.errors]),
        explain.hashes(predicted.contents()),
        [note] if unread else [],
        lambda picks: Evidence(explain.slips_of_files(context, predicted, picks)),
        lambda rows: text.some([samples[row].path for row in rows]),
    )


def _rows(context: Context) -> Gathered:
    outputs = context.outputs("classify")
    parts: list[dict[str, Any]] = [
        safetensors.numpy.load(context.store.read(o["arrays"])) for o in outputs
    ]
    for part, output in zip(parts, outputs, strict=True):
        part["labels"] = np.array([*output["labels"], None], object)[part["labels"]]
    whole = {name: np.concatenate([part.pop(name) for part in parts]) for name in list(parts[0])}
    lines, unread = whole.pop("lines"), [example for o in outputs for example in o["unread"]][:3]
    failed = int(np.sum(~whole["readable"]))
    note = f"Could not read {text.count(failed, 'row')}: {text.some(unread, 3, failed)}."
    listing = files.listing(context)
    columns = columns_of(context.model_config()["columns"])

    def evidence(picks: list[Pick]) -> Evidence:
        places = [(listing.files[0], int(lines[pick[0]])) for pick in picks]
        return explain_rows.evidence(context, picks, places, columns)

    odd = explain_rows.unseen_findings(context, outputs)
    notes = [*odd.warnings, *[note] * bool(failed), *odd.notes, *listing.notes]
    return Gathered(
        **whole,
        notes=notes,
        evidence=evidence,
        named=lambda rows: text.lines(lines[rows].tolist()),
        warnings=odd.warnings,
    )
