"""What a training commits, for images and for rows: its model, scores, report and recipe."""

import math
import platform
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import version
from itertools import compress
from typing import Any

import tomli_w

from clfq import text
from clfq.data.layout import class_finder
from clfq.errors import BadInput
from clfq.jobs.record import FINAL, RECIPE, Outcome
from clfq.ml import BUNDLE_TREES, BUNDLE_WEIGHTS, checkpoint
from clfq.ml.answers import Calibration
from clfq.ml.scores import Scores
from clfq.reports.training import Evidence, Report, learnt_nothing, per_class
from clfq.specs import DECODING, TRIED, TrainSpec
from clfq_worker.context import Context
from clfq_worker.resumable import Resumable

_IN_RECIPE = {*TRIED, *DECODING, "weights", "metric", "recall", "epsilon", "init", "layers"}
_FEW_SCORED = 20
_NEAR_ENOUGH = 0.05  # to a --recall


@dataclass
class Trained:
    title: str  # what was trained, and how
    classes: Sequence[str]
    bundle: dict[str, bytes]
    calibration: Calibration
    scores: Mapping[str, Scores]  # by split
    options: Mapping[str, Any]  # those that were left to clfq, as it settled them
    notes: Sequence[str]
    params: Mapping[str, Any] = field(default_factory=dict)  # more for MLflow
    curves_of: str = ""  # where that is not simply the model

    @property
    def split(self) -> str | None:
        """The one to report on."""
        return next((name for name in ("test", "val") if name in self.scores), None)


def check_validation(context: Context, validated: Collection[str | None]) -> None:
    """`validated` are the classes that the validation set has."""
    job = context.job
    if not validated and (job.spec["patience"] or job.sweep):
        what = "A sweep" if job.sweep else "--patience"
        raise BadInput(
            f"{what} watches the validation score, but --split leaves no val {job.noun}s."
        )
    find = class_finder(list(filter(None, validated)))
    if absent := [name for name in job.spec["recall"] if not find(name)]:
        raise BadInput(
            f"--recall is fitted on validation, which has no {job.noun} of {text.some(absent)}."
        )


def recalls(context: Context, classes: Sequence[str]) -> dict[int, float]:
    """--recall, by each class's number."""
    find, wanted = class_finder(classes), context.job.spec["recall"]
    return {classes.index(str(find(name))): share for name, share in wanted.items()}


def conclude(
    context: Context, resumable: Resumable[Any], trained: Trained, evidence: Evidence
) -> Outcome:
    job, at = context.job, resumable.learner.position
    dataset, scores = job.result or {}, trained.scores.get(trained.split or "")
    warnings = list(dataset.get("warnings", ()))
    notes = [*trained.notes, *_threshold_notes(trained, job.noun)]
    if job.spec["balance"] and any(trained.calibration.rarity):
        notes.append("--balance gives up accuracy to find rare classes: go by the balanced score.")
    if scores and len(scores.labels) < _FEW_SCORED:
        few = text.count(len(scores.labels), f"{trained.split} {job.noun}")
        notes.insert(0, f"With only {few} to go by, the scores say little.")
    elif scores and (verdict := learnt_nothing(scores, trained.classes)):
        _check_not_diverged(at.curves, len(trained.classes))
        rate = " Try a lower --lr, or the default." * bool(job.spec["lr"])
        warnings.append(f"{verdict}{rate} Check that these are the labels you meant.")
    if scores:
        warnings += _missed(recalls(context, trained.classes), trained, scores)
    shown = [*warnings, *notes]
    if scores and (unscored := list(compress(trained.classes, scores.support == 0))):
        shown.append(
            f"Classes with no {trained.split} {job.noun}s to score: {text.some(unscored)}."
        )
    shown += text.skips(dataset["notes"])
    if conflicts := dataset.get("label_conflicts"):
        shown.append(f"{text.count(conflicts, 'picture')} under several labels: see dataset.html.")
    kept = f"; kept epoch {at.best_epoch}" * bool(at.best_epoch and not trained.curves_of)
    examples = text.count(dataset["counts"]["train"], f"training {job.noun}")
    report = Report(
        name=f"Job {context.claim.job}: {job.source}",
        model=f"{trained.title}{kept}; {examples}",
        noun=job.noun,
        classes=trained.classes,
        scores=scores,
        split=trained.split,
        notes=shown,
        evidence=evidence,
        curves=at.curves,
        best_epoch=at.best_epoch,
        curves_of=trained.curves_of,
        trials=dataset.get("trials", ()),
    )
    made = trained.bundle | report.files() | {RECIPE: _recipe(context, trained.options)}
    if job.sweep:
        made[FINAL] = checkpoint.dump(resumable.snapshot())
    files = {name: context.store.put(data, cache=True) for name, data in made.items()}
    result = {
        "model": trained.title,
        "epochs": len(at.curves),
        "best_epoch": at.best_epoch,
        "metrics": {
            f"{split}_{name}": value
            for split, found in trained.scores.items()
            for name, value in found.summary().items()
        },
        "per_class": per_class(scores, trained.classes) if scores else {},
        "interval": scores.interval() if scores else None,
        "warnings": warnings,
        "notes": list(dict.fromkeys([*warnings, *notes, *dataset["notes"]])),
    }
    context.log(f"the model that is kept: {trained.title}")
    settled = {name: value for name, value in trained.options.items() if value is not None}
    params = {**trained.params, **settled, **_versions(), "trained_on": context.device.type}
    params["chosen_model"] = trained.title
    if trained.curves_of:
        params["curves_of"] = result["curves_of"] = trained.curves_of
    params["weights_digest"] = files.get(BUNDLE_WEIGHTS) or files[BUNDLE_TREES]
    return Outcome(
        output={"params": params}, files=files, result=dataset | result, points=resumable.points()
    )


def _check_not_diverged(curves: Sequence[Mapping[str, float]], classes: int) -> None:
    """Such a model is sure of itself, and no better than guessing."""
    worst = max(point["train/loss"] for point in curves)
    if worst > 5 * max(1, math.log(classes)):
        raise BadInput(f"The loss rose to {worst:,.0f}: training diverged. Try a lower --lr.")


def stopped(context: Context, resumable: Resumable[Any]) -> Outcome:
    """A trial that fell behind keeps its curves and its best scores, and has no model."""
    at, planned = resumable.learner.position, resumable.learner.recipe.epochs
    best = at.curves[max(at.best_epoch, 1) - 1]
    metrics = {
        f"val_{name}": best[f"val/{name}"] for name in ("accuracy", "balanced_accuracy", "macro_f1")
    }
    note = (
        f"Stopped after epoch {len(at.curves)} of {planned}, as other trials had a better "
        f"{text.metric(context.job.spec['metric'])} by then."
    )
    context.log(note)
    result = {"stopped": True, "epochs": len(at.curves), "notes": [note]}
    result["metrics"] = metrics | {"val_calibrated_loss": best["val/calibrated_loss"]}
    output = {"params": {"stopped_at_epoch": len(at.curves)}}
    return Outcome(
        output=output, result=(context.job.result or {}) | result, points=resumable.points()
    )


@cache
def _versions() -> dict[str, str]:
    libraries = ("clfq", "torch", "timm", "pillow", "lightgbm")
    return {"python_version": platform.python_version()} | {
        f"{n}_version": version(n) for n in libraries
    }


def _threshold_notes(trained: Trained, noun: str) -> Iterator[str]:
    for label, threshold in trained.calibration.thresholds:
        found = (
            f"{scores.per_class['recall'][label]:.1%} of its {text.count(size, f'{split} {noun}')}"
            for split, scores in trained.scores.items()
            if (size := scores.support[label])
        )
        yield (
            f"Class {trained.classes[label]} is the answer once its probability reaches "
            f"{threshold:.3g}, which finds {' and '.join(found)}."
        )


def _missed(wanted: Mapping[int, float], trained: Trained, scores: Scores) -> Iterator[str]:
    for label, share in wanted.items():
        if (found := scores.per_class["recall"][label]) < share - _NEAR_ENOUGH:
            yield (
                f"Class {trained.classes[label]} has a {trained.split} recall of {found:.0%}, not "
                f"the {share:.0%} that --recall asked for. The threshold is only as good as the "
                "validation set: ask for more than you need, or give more data."
            )


def _recipe(context: Context, settled: Mapping[str, Any]) -> bytes:
    spec = TrainSpec(**context.job.spec).model_dump(include=_IN_RECIPE, exclude_defaults=True)
    options = {
        k: v
        for k, v in (spec | {"seed": context.job.spec["seed"], **settled}).items()
        if v is not None
    }
    command = f"clfq submit train job:{context.claim.job} --recipe {RECIPE}"
    return f"# To repeat this run: {command}\n{tomli_w.dumps(options)}".encode()
