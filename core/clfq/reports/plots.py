"""Plots as SVG. A browser draws their text, so class names in any script come out right."""

import math
import re
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from clfq import text
from clfq.ml.scores import Scores, judge
from clfq.reports.page import data_uri, render

_LEFT, _TOP, _WIDTH, _HEIGHT = 52, 34, 440, 220
_NAMED_CLASSES = 30  # a confusion matrix of more has no room for names

Line = Sequence[tuple[float, float]]


def _ticks(low: float, high: float, least_step: float = 0) -> list[float]:
    """Three to seven round numbers that span the range."""
    rough = max((high - low) / 5, least_step, 1e-3)
    power = 10 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    first = math.floor(low / step + 1e-9)
    return [
        round(n * step, 6) for n in range(first, max(math.ceil(high / step - 1e-9), first + 1) + 1)
    ]


def _chart(title: str, x_label: str, lines: Mapping[str, Line], kept: int | None) -> str:
    xs, ys = zip(*(point for line in lines.values() for point in line), strict=True)
    x_ticks, y_ticks = _ticks(min(xs), max(xs), kept is not None), _ticks(min(ys), max(ys))
    end = x_ticks[-1] if kept is None or len(x_ticks) < 3 else max(xs)  # the last epoch

    def at_x(x: float) -> float:
        return round(_LEFT + _WIDTH * (x - x_ticks[0]) / (end - x_ticks[0]), 1)

    def at_y(y: float) -> float:
        return round(_TOP + _HEIGHT * (y_ticks[-1] - y) / (y_ticks[-1] - y_ticks[0]), 1)

    return render(
        "chart.svg",
        title=title,
        x_label=x_label,
        x_ticks=[(at_x(x), f"{x:g}") for x in x_ticks if x <= end],
        y_ticks=[(at_y(y), re.sub(r"e\+0?", "e", f"{y:.5g}")) for y in y_ticks],
        lines={name: [(at_x(x), at_y(y)) for x, y in line] for name, line in lines.items()},
        kept=at_x(kept) if kept else None,
    )


def curve(curves: Sequence[Mapping[str, float]], what: str, best_epoch: int, of: str) -> str:
    keys = {split: f"{split}/{what}" for split in ("train", "val")}
    keys["adjusted"] = f"{judge(curves[0])}/calibrated_{what}"
    lines = {
        name: [(epoch, point[key]) for epoch, point in enumerate(curves, 1)]
        for name, key in keys.items()
        if key in curves[0]
    }
    return _chart(what.title(), f"epochs of {of}" if of else "epoch", lines, best_epoch)


def reliability(scores: Scores) -> list[tuple[float, float, int]]:
    """For each band of confidence: its mean, how often the answer was right, and its size."""
    confidence = scores.probabilities[np.arange(len(scores.labels)), scores.predictions]
    right = scores.predictions == scores.labels
    bands = np.array_split(np.argsort(confidence), min(10, max(1, len(confidence) // 25)))
    return [(float(confidence[b].mean()), float(right[b].mean()), len(b)) for b in bands]


def calibration(scores: Scores) -> str:
    points = [band[:2] for band in reliability(scores)]
    low = math.floor(10 * min(0.9, *map(min, points))) / 10
    lines = {"ideal": [(low, low), (1, 1)], "model": points}
    return _chart("Share right, by confidence", "confidence", lines, None)


def confusion(scores: Scores, classes: Sequence[str]) -> str:
    side = min(len(classes), 500)  # beyond that, neighbouring classes share a cell
    counts: NDArray[np.int64] = np.zeros((side, side), np.int64)
    np.add.at(
        counts, (scores.labels * side // len(classes), scores.predictions * side // len(classes)), 1
    )
    shade = np.sqrt(counts / counts.sum(1, keepdims=True).clip(1))[..., None]
    colours = np.where(np.eye(side, dtype=bool)[..., None], (47, 111, 179), (200, 60, 50))
    picture = Image.fromarray((255 + shade * (colours - 255)).astype(np.uint8))
    named = side <= _NAMED_CLASSES
    return render(
        "confusion.svg",
        picture=data_uri(picture, exact=True),
        names=[text.cut(name, 18) for name in classes] if named else [],
        cell=min(64, max(24, 340 / side)) if named else 600 / side,
        side=side,
        cells=[(y, x, counts[y, x], shade[y, x, 0] > 0.65) for y, x in np.argwhere(counts * named)],
    )
