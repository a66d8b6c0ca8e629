"""From logits to probabilities, and from those to answers: the same wherever clfq predicts."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import dropwhile
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]

_TITLE = re.compile("(prediction|confidence)(_[0-9]+)?|unsure|p_.+|error|warning")


@dataclass(frozen=True)
class Calibration:
    temperature: float = 1.0
    # Added to the logits of a network that trained on evened classes, to restore their rarity.
    prior: list[float] = field(default_factory=list)
    # Taken from the log of each probability before the likeliest is picked, to find rare classes.
    rarity: list[float] = field(default_factory=list)
    # Pairs of a class and the probability from which it is predicted; the first takes precedence.
    thresholds: list[tuple[int, float]] = field(default_factory=list)

    def probabilities(self, logits: Floats) -> Floats:
        scaled = logits.astype(np.float64) / self.temperature + (self.prior or 0)
        weights = np.exp(scaled - scaled.max(1, keepdims=True))
        shares: Floats = (weights / weights.sum(1, keepdims=True)).astype(np.float32)
        return shares

    def decide(self, probabilities: Floats) -> NDArray[np.int64]:
        merit = probabilities * np.exp(-np.array(self.rarity or 0.0))
        for label, _ in self.thresholds:
            merit[:, label] -= merit.max(1) + 1
        chosen: NDArray[np.int64] = merit.argmax(1)
        for label, threshold in reversed(self.thresholds):
            chosen[probabilities[:, label] >= threshold] = label
        return chosen


def among(titles: Sequence[str]) -> list[str]:
    """Those of a table's columns that `columns` gave it, if it is a file of predictions."""
    ours = list(filter(_TITLE.fullmatch, dropwhile(lambda title: title != "prediction", titles)))
    is_output = "confidence" in ours and sum(title.startswith("p_") for title in ours) > 1
    return ours if is_output else []


def columns(
    classes: Sequence[str],
    calibration: Calibration,
    probabilities: Floats,
    errors: Sequence[str | None],
    top_k: int = 1,
    min_confidence: float | None = None,
) -> dict[str, NDArray[Any]]:
    """A row with an error has None for its prediction, and NaN for its numbers."""
    failed = np.array([error is not None for error in errors], bool)
    rounded = np.where(failed[:, None], np.nan, probabilities.astype(np.float64).round(6))
    rows, chosen = np.arange(len(failed)), calibration.decide(probabilities)
    found: dict[str, NDArray[Any]] = {}
    others = rounded.copy() if top_k > 1 else None
    for rank in range(1, min(top_k, len(classes)) + 1):
        suffix = f"_{rank}" * (rank > 1)
        found[f"prediction{suffix}"] = np.array([*classes, None], object)[
            np.where(failed, -1, chosen)
        ]
        found[f"confidence{suffix}"] = rounded[rows, chosen]
        if others is not None:
            others[rows, chosen] = -1
            chosen = others.argmax(1)
    if min_confidence is not None:
        found["unsure"] = ~(found["confidence"] >= min_confidence)
    found |= {f"p_{name}": rounded[:, number] for number, name in enumerate(classes)}
    return found | {"error": np.array(errors, object)}
