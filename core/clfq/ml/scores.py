"""Scoring predictions against labels."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from .answers import Calibration, Floats

Labels = NDArray[np.int64]


def judge(point: Mapping[str, float]) -> str:
    """Whose scores choose the epoch. Cross-validation has more rows to go by."""
    return "cv" if "cv/accuracy" in point else "val"


@dataclass(frozen=True)
class Scores:
    labels: Labels
    predictions: Labels
    probabilities: NDArray[np.float32]

    @classmethod
    def of(cls, labels: Labels, logits: Floats, calibration: Calibration) -> Self:
        probabilities = calibration.probabilities(logits)
        return cls(labels, calibration.decide(probabilities), probabilities)

    def mistakes(self, most: int) -> list[tuple[int, int, float]]:
        """The most confident ones: each row, its prediction and its confidence."""
        wrong = np.flatnonzero(self.labels != self.predictions)
        confidence = self.probabilities[wrong, self.predictions[wrong]]
        order = np.argsort(-confidence, kind="stable")[:most]
        return [
            (int(wrong[n]), int(self.predictions[wrong[n]]), float(confidence[n])) for n in order
        ]

    def _count(self, classes: Labels) -> Labels:
        return np.bincount(classes, minlength=self.probabilities.shape[1])

    @cached_property
    def support(self) -> Labels:
        return self._count(self.labels)

    @cached_property
    def per_class(self) -> dict[str, NDArray[np.float64]]:
        """NaN where a class has no examples or predictions. Precision takes two classes."""
        right = self._count(self.labels[self.labels == self.predictions])
        predicted = self._count(self.predictions)
        with np.errstate(invalid="ignore"):
            f1 = np.where(self.support, 2 * right / (self.support + predicted), np.nan)
            precision = np.where(np.count_nonzero(self.support) > 1, right / predicted, np.nan)
            return {"precision": precision, "recall": right / self.support, "f1": f1}

    @property
    def belief(self) -> NDArray[np.float32]:
        """The probability given to each example's own label."""
        return self.probabilities[np.arange(len(self.labels)), self.labels]

    def summary(self) -> dict[str, float]:
        return {
            "accuracy": float(np.mean(self.labels == self.predictions)),
            "balanced_accuracy": float(np.nanmean(self.per_class["recall"])),
            "macro_f1": float(np.nanmean(self.per_class["f1"])),
            "log_loss": float(-np.log(self.belief.clip(1e-30).astype(np.float64)).mean()),
        }

    def interval(self) -> tuple[float, float]:
        """Wilson's 95% interval for the accuracy."""
        count, share, z = len(self.labels), self.summary()["accuracy"], 1.96
        half = z * (share * (1 - share) / count + z**2 / (4 * count**2)) ** 0.5
        middle, weight = share + z**2 / (2 * count), 1 + z**2 / count
        return (middle - half) / weight, min(1, (middle + half) / weight)
