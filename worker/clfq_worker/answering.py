"""What the steps of prediction share, for images and for rows."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import count
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from clfq import text
from clfq.ml import answers, classifier
from clfq.ml.answers import Calibration, Floats
from clfq.ml.tables.names import RENAMED
from clfq_worker.context import Context

CELLS_AT_ONCE = 2_000_000

_loaded: dict[tuple[object, ...], Any] = {}  # the last model, kept for the job's next shard


def bundle(context: Context) -> Any:
    digests = context.model_files()
    key = (context.device, *digests.values())
    if key not in _loaded:
        _loaded.clear()
        files = {name: context.store.read(digest) for name, digest in digests.items()}
        _loaded[key] = classifier.load(files, context.device)
    return _loaded[key]


def answered(
    context: Context,
    inputs: pa.Table,
    classes: Sequence[str],
    calibration: Calibration,
    probabilities: Floats,
    errors: Sequence[str | None],
    **more: NDArray[np.object_],
) -> tuple[pa.Table, dict[str, Any]]:
    """The inputs' columns and then ours, and a tally. Theirs give way where a name clashes."""
    spec = context.job.spec
    ours = answers.columns(
        classes, calibration, probabilities, errors, spec["top_k"], spec["min_confidence"]
    )
    ours |= more
    taken = {*ours, *inputs.column_names}
    names = [
        name
        if name not in ours
        else next(new for n in count(1) if (new := name + RENAMED * n) not in taken)
        for name in inputs.column_names
    ]
    arrays = [
        pa.array(v, pa.string() if v.dtype == object else None, from_pandas=True)
        for v in ours.values()
    ]
    predicted = Counter(ours["prediction"].tolist())
    unread = predicted.pop(None, 0)
    favoured = ours["confidence"] < probabilities.max(1, initial=0) - 1e-5
    tally = {
        "predicted": predicted,
        "errors": unread,
        "favoured": int(favoured.sum()),
        "confidence": float(np.nansum(ours["confidence"], dtype=float)),
        "unsure": int(ours["unsure"].sum()) - unread if "unsure" in ours else 0,
    }
    return pa.Table.from_arrays([*inputs.columns, *arrays], [*names, *ours]), tally


def result(
    context: Context,
    classes: Sequence[str],
    tallies: Iterable[Mapping[str, Any]],
) -> dict[str, Any]:
    predicted: Counter[str] = Counter()
    totals: Counter[str] = Counter()
    confidence = 0.0
    for tally in tallies:
        predicted.update(tally["predicted"])
        totals.update({name: tally[name] for name in ("errors", "unsure", "favoured")})
        confidence += tally["confidence"]
    job, notes = context.job, []
    if favoured := totals["favoured"]:
        recall = context.model_config()["calibration"]["thresholds"]
        notes.append(
            f"For {text.count(favoured, job.noun)} the prediction is not the likeliest class, as "
            f"this model was trained to {'meet a --recall' if recall else 'find rare classes'}."
        )
    found = {"model": job.spec["model"], "classes": classes, "notes": notes}
    found |= {"counts": {"predicted": predicted.total(), "errors": totals["errors"]}}
    found |= {"predicted": {name: predicted[name] for name in classes}}
    found |= {"mean_confidence": round(confidence / max(1, predicted.total()), 6)}
    return found | ({} if job.spec["min_confidence"] is None else {"unsure": totals["unsure"]})
