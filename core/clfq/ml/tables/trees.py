"""Trained trees: LightGBM's models, one for each fold, as one."""

from collections.abc import Sequence
from functools import cached_property

import lightgbm
import numpy as np

from ..answers import Floats


def as_logits(scores: Floats) -> Floats:
    """For two classes LightGBM gives one score, and softmax over (0, z) is the sigmoid of z."""
    both = np.stack([np.zeros_like(scores), scores], 1) if scores.ndim == 1 else scores
    return both.astype(np.float32)


class Trees:
    def __init__(self, texts: Sequence[str]) -> None:
        self.texts = list(texts)

    @cached_property
    def _boosters(self) -> list[lightgbm.Booster]:
        return [lightgbm.Booster(model_str=text) for text in self.texts]

    def logits(self, features: Floats, threads: int) -> Floats:
        scores = [b.predict(features, raw_score=True, num_threads=threads) for b in self._boosters]
        return as_logits(np.mean(np.array(scores), 0))
