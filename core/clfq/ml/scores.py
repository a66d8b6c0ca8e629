"""Scoring a model's logits against the labels."""

import torch
from torch import Tensor
from torch.nn import functional


def score(logits: Tensor, labels: Tensor) -> dict[str, float]:
    return {
        "accuracy": (logits.argmax(1) == labels).double().mean().item(),
        "log_loss": functional.cross_entropy(logits.double(), labels).item(),
    }


def fit_temperature(logits: Tensor, labels: Tensor) -> float:
    """The divisor of the logits that makes the probabilities honest on these held-out examples.

    The labels are smoothed as Platt did, so a few right answers are no proof of certainty.
    """
    smoothing = 2 / (len(labels) + 2)
    candidates = torch.logspace(-1, 1, 81).tolist()
    losses = [
        functional.cross_entropy(logits / t, labels, label_smoothing=smoothing) for t in candidates
    ]
    return round(float(candidates[int(torch.stack(losses).argmin())]), 4)
