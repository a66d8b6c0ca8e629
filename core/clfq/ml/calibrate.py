"""Fitting a model's calibration on validation examples."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from .answers import Calibration, Floats
from .scores import Labels


def best_temperature(
    logits: Tensor, labels: Tensor, weights: Tensor | None = None, prior: Tensor | float = 0
) -> tuple[float, float]:
    """The divisor of the logits with the least loss, and that loss, with `weights` by class.

    The labels are smoothed as Platt did, so a few right answers are no proof of certainty.
    """
    step = 1 + logits.numel() // max(10**6, 1000 * logits.shape[1])  # a sample is enough
    logits, labels = logits[::step], labels[::step]
    smoothing = 2 / (len(labels) + 2)
    shares = None if weights is None else weights[labels] / weights[labels].mean()

    def loss(log_temperature: float) -> float:
        scaled = logits / 10**log_temperature + prior
        losses = functional.cross_entropy(
            scaled, labels, reduction="none", label_smoothing=smoothing
        )
        return float((losses if shares is None else losses * shares).mean())

    low, high = -1.3, 1.3
    while high - low > 0.01:  # the loss has one minimum
        middle = (low + high) / 2
        low, high = (low, middle) if loss(middle - 0.002) < loss(middle + 0.002) else (middle, high)
    return round(float(10**low), 4), loss(low)


def fit(
    logits: Tensor, labels: Tensor, rarity: Tensor | None, recalls: Mapping[int, float]
) -> Calibration:
    """`rarity` is the log of each class's true share over its share in training, if any."""
    # A network that has learnt its few rare images by heart already leans to the common classes.
    priors = [torch.zeros(())] if rarity is None else [rarity * k / 4 for k in range(5)]
    fits = [best_temperature(logits, labels, prior=prior) for prior in priors]
    best = min(range(len(fits)), key=lambda number: fits[number][1])
    prior = priors[best].tolist() if best else []
    calibration = Calibration(fits[best][0], prior, prior)
    return with_recalls(calibration, logits.numpy(), labels.numpy(), recalls)


def best_share(one: Tensor, other: Tensor, labels: Tensor) -> float:
    """How much of `one` to blend with `other`. With few labels to go by, it stays near a half."""

    def cost(share: float) -> float:
        loss = functional.cross_entropy(torch.lerp(other, one, share), labels, reduction="sum")
        return float(loss) + 8 * (share - 0.5) ** 2

    return min((tenths / 10 for tenths in (0, 2, 3, 4, 5, 6, 7, 8, 10)), key=cost)


def with_recalls(
    calibration: Calibration, logits: Floats, labels: Labels, recalls: Mapping[int, float]
) -> Calibration:
    probabilities, thresholds = calibration.probabilities(logits), []
    unclaimed = np.ones(len(labels), bool)
    for label, recall in recalls.items():
        column = np.where(unclaimed, probabilities[:, label], 0).astype(np.float64)
        own = np.sort(column[labels == label])
        lowest = own[int(len(own) * (1 - recall) + 1e-9)]
        # Halfway down to the next example, so that new ones a little lower are still caught.
        threshold = float((lowest + column[column < lowest].max(initial=0)) / 2)
        thresholds.append((label, threshold))
        unclaimed &= column < threshold
    return replace(calibration, thresholds=thresholds)
