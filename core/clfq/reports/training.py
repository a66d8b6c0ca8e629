"""The report on a model: how good the model is, where it goes wrong, and why."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from markupsafe import Markup
from numpy.typing import NDArray
from PIL import Image

from clfq import text
from clfq.ml.scores import Scores, judge
from clfq.reports import plots
from clfq.reports.page import data_uri, render
from clfq.reports.table import ColumnFacts

REPORT = "report.html"
_TABLE_ROWS = 25  # the other classes are behind a click

Pick = tuple[
    int, str, str, float
]  # where an input is, its label, its prediction and the confidence


class Slip(NamedTuple):
    """An input whose label and prediction differ."""

    name: str
    label: str
    predicted: str
    confidence: float | None
    pixels: NDArray[np.uint8] | None = None
    heat: NDArray[np.float32] | None = None
    cells: Mapping[str, str] = {}  # of a row, whose name is its line

    @property
    def uris(self) -> list[str]:
        """The image, and the image in grey, glowing where the evidence lies."""
        assert self.pixels is not None and self.heat is not None
        heat = self.heat[..., None]
        fire = (heat * np.array([3, 2, 1]) - np.array([0.3, 0.9, 0.8])).clip(0, 1)
        glow = 0.4 * self.pixels.mean(2, keepdims=True) + 165 * fire
        images = [
            Image.fromarray(array.clip(0, 255).astype(np.uint8)) for array in (self.pixels, glow)
        ]
        for image in images:
            image.thumbnail((192, 192))
        return list(map(data_uri, images))


class Evidence(NamedTuple):
    mistakes: Sequence[Slip]
    doubted: Sequence[Slip] = ()
    columns: Sequence[ColumnFacts] = ()
    files: Sequence[str] = ()  # that the mistaken rows are in


def per_class(scores: Scores, classes: Sequence[str]) -> dict[str, dict[str, float | None]]:
    """None where there is nothing to divide by."""
    return {
        name: {
            **{k: None if np.isnan(v[n]) else float(v[n]) for k, v in scores.per_class.items()},
            "support": int(scores.support[n]),
        }
        for n, name in enumerate(classes)
    }


def learnt_nothing(scores: Scores, classes: Sequence[str]) -> str | None:
    """Neither its answers nor its probabilities are clearly better than the classes' shares."""
    shares = scores.support[scores.support > 0] / len(scores.labels)
    entropy = -float(np.sum(shares * np.log(shares)))
    if len(shares) < 2:
        return None
    if scores.interval()[0] > shares.max() or scores.summary()["log_loss"] < 0.95 * entropy:
        return None
    commonest = classes[int(scores.support.argmax())]
    return (
        f"It has learnt little or nothing: always answering {commonest} would be right "
        f"{shares.max():.0%} of the time."
    )


def overfitting(curves: Sequence[Mapping[str, float]], untried: Sequence[str]) -> str | None:
    last = curves[-1]
    if "val/accuracy" not in last or last["train/accuracy"] - last["val/accuracy"] < 0.15:
        return None
    others = "".join(f", or {remedy}" for remedy in untried)
    return (
        f"By the last epoch the model is right on {last['train/accuracy']:.0%} of its "
        f"training images, but only {last['val/accuracy']:.0%} of the validation images. "
        f"More images or cleaner labels may help{others}."
    )


@dataclass
class Report:
    name: str
    model: str
    noun: str
    classes: Sequence[str]
    scores: Scores | None
    split: str | None  # the one that `scores` are of, if they come from a training
    notes: Sequence[str]
    evidence: Evidence
    curves: Sequence[Mapping[str, float]] = ()
    best_epoch: int = 0
    curves_of: str = ""
    trials: Sequence[Mapping[str, Any]] = ()  # of a sweep, the best first

    @property
    def judged_by(self) -> str:
        return {"cv": "cross-validation", "val": "validation"}[judge(self.curves[0])]

    def files(self) -> dict[str, bytes]:
        drawn = {
            what: plots.curve(self.curves, what, self.best_epoch, self.curves_of)
            for what in ("loss", "accuracy")
            if self.curves
        }
        facts: dict[str, object] = {}
        if scores := self.scores:
            drawn |= {"confusion": plots.confusion(scores, self.classes)}
            if len(scores.labels) >= 50:
                drawn |= {"calibration": plots.calibration(scores)}
            facts = self._facts(scores)
        trusted = {name: Markup(svg) for name, svg in drawn.items()}  # escaped when they were drawn
        page = render("training.html", report=self, plots=trusted, facts=facts, rows=_TABLE_ROWS)
        return {REPORT: page.encode()} | {
            f"{name}.svg": svg.encode() for name, svg in drawn.items()
        }

    def _facts(self, scores: Scores) -> dict[str, object]:
        table = per_class(scores, self.classes)
        wrong = scores.labels != scores.predictions
        pairs = Counter(
            zip(scores.labels[wrong].tolist(), scores.predictions[wrong].tolist(), strict=True)
        )
        bands = plots.reliability(scores)
        return scores.summary() | {
            "inputs": text.count(len(scores.labels), f"{self.split or ''} {self.noun}".strip()),
            "interval": scores.interval(),
            "baseline": scores.support.max() / len(scores.labels),
            "majority": self.classes[int(scores.support.argmax())],
            "table": sorted(
                table.items(),
                key=lambda row: (not row[1]["support"], row[1]["recall"], row[1]["f1"]),
            ),
            "confusions": [
                (self.classes[a], self.classes[b], n) for (a, b), n in pairs.most_common(10)
            ],
            "errors": int(wrong.sum()),
            "gap": sum(abs(said - was) * size for said, was, size in bands) / len(scores.labels),
        }
