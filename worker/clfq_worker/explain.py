"""A trained model's result, and its report."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from clfq import text
from clfq.data.manifest import Manifest
from clfq.ml.fitting import Fitted, Fitting
from clfq.ml.images.heatmaps import heatmaps
from clfq.ml.training import Trainer
from clfq.reports.training import Exhibit, TrainingReport, overfitting, per_class
from clfq_worker import splits
from clfq_worker.context import Context

_EXHIBITS = 8  # of each kind


def describe(fitting: Fitting, trainer: Trainer) -> str:
    """What is trained, and how, in one line."""
    plan, recipe = fitting.plan, trainer.recipe
    name = plan.architecture.get("model") or {"cnn": "cnn"}.get(plan.architecture["name"], "layers")
    how = "from scratch"
    if fitting.features:
        how = {"last": "last layers tuned", "all": "all layers tuned"}[plan.tune]
        how = "frozen, with a new head" if fitting.stage == "head" else how
    return f"{name}, {how}, {text.count(recipe.epochs, 'epoch')}"


def explain(
    context: Context, dataset: Manifest, fitting: Fitting, trainer: Trainer, fitted: Fitted
) -> tuple[dict[str, Any], dict[str, bytes]]:
    at, classes = trainer.position, dataset.classes

    def exhibits(split: str, picks: Sequence[tuple[int, int, float | None]]) -> list[Exhibit]:
        samples = splits.members(dataset, split)
        found: list[Exhibit] = []
        for start in range(0, len(picks), 4):  # gradients take far more memory than answers
            context.alive()
            rows, answers, confidences = zip(*picks[start : start + 4], strict=True)
            images = fitting.images[split].plain(torch.tensor(rows))
            heat = heatmaps(fitting.network, images, torch.tensor(answers)).numpy()
            shown = images.permute(0, 2, 3, 1).cpu().numpy()
            names = [classes[answer] for answer in answers]
            found += map(Exhibit, [samples[row] for row in rows], names, confidences, shown, heat)
        return found

    split = next((name for name in ("test", "val") if name in fitted.scores), None)
    scores, mistakes = fitted.scores.get(split or ""), []
    if split and scores:
        confidence = scores.probabilities[np.arange(len(scores.labels)), scores.predictions]
        wrong = [
            row for row in np.argsort(-confidence) if scores.predictions[row] != scores.labels[row]
        ]
        picks = [
            (int(r), int(scores.predictions[r]), float(confidence[r])) for r in wrong[:_EXHIBITS]
        ]
        mistakes = exhibits(split, picks)
    doubted = exhibits("train", [(*pick, None) for pick in fitting.doubted(trainer, _EXHIBITS)])

    notes = _notes(fitting, trainer, fitted, classes)
    name = f"Job {context.job.id}: {context.job.spec['data']}"
    model = describe(fitting, trainer)
    images = text.count(dataset.counts()["train"], "training image")
    line = f"{model}; {images} at {dataset.size}x{dataset.size}"
    report = TrainingReport(
        name, line, classes, at.curves, at.best_epoch, split, scores, notes, mistakes, doubted
    )
    result = {
        "model": model,
        "epochs": len(at.curves),
        "best_epoch": at.best_epoch,
        "metrics": {
            f"{part}_{metric}": value
            for part, found in fitted.scores.items()
            for metric, value in found.summary().items()
        },
        "per_class": per_class(scores, classes) if scores else {},
        "notes": [*(context.job.result or {})["notes"], *notes],
    }
    return result, report.files()


def _notes(fitting: Fitting, trainer: Trainer, fitted: Fitted, classes: Sequence[str]) -> list[str]:
    at, notes = trainer.position, []
    if fitting.stage == "body" and fitting.plan.good_enough and fitting.probe_score is not None:
        ending = (
            "and it helped" if at.best_epoch else "but it did not help, so the frozen one is kept"
        )
        notes.append(
            f"A frozen trunk had a balanced accuracy of {fitting.probe_score:.1%} on validation, "
            f"so fine-tuning was tried, {ending}."
        )
    if trainer.weights is not None:
        notes.append(
            "The classes are uneven, so rare ones were drawn more often in training, and are "
            "predicted from a lower probability. --no-balance turns that off."
        )
    for label, threshold in fitted.calibration.thresholds:
        recall = fitted.scores["val"].per_class["recall"][label]
        notes.append(
            f"{classes[label]} is predicted from a probability of {threshold:.3g}, which finds "
            f"{recall:.1%} of its {text.count(fitted.scores['val'].support[label], 'val image')}."
        )
    return [*notes, *filter(None, [overfitting(at.curves, at.best_epoch)])]
