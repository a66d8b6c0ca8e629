"""Carrying out a plan: from a network and examples to a trained, calibrated and scored model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from .. import calibrate, inference
from ..answers import Calibration
from ..examples import Examples
from ..recipe import Recipe
from ..scores import Scores
from ..training import Trainer
from .cnn import Cnn
from .plan import Plan
from .transfer import Transfer

Splits = Mapping[str, Examples]


class Fitted(NamedTuple):
    calibration: Calibration
    scores: dict[str, Scores]  # for val and test, where they exist


@dataclass
class Fitting:
    plan: Plan
    network: nn.Module
    images: Splits
    features: Splits  # of a pretrained trunk
    tick: Callable[[], None] = lambda: None

    def __post_init__(self) -> None:
        self.stage = "body" if self.plan.body else "head"
        self.probe_score: float | None = None

    def trainer(self, stage: str = "") -> Trainer:
        """The trainer of the stage that the plan calls for, or of the one that was begun."""
        plan, network = self.plan, self.network
        if isinstance(network, Cnn):
            network.standardise(self.images["train"].sample())
        if isinstance(network, Transfer) and self.features:
            network.head.standardise(self.features["train"].sample())
            untrained = {name: value.clone() for name, value in network.head.state_dict().items()}
            probe = self._probe(network, plan.probe) if plan.probe else None
            self.stage = stage or ("head" if self._good_enough() else self.stage)
            if self.stage == "head" and plan.head:
                network.head.load_state_dict(untrained)
                return self._new(network.head, plan.head, self.features)
            network.unfreeze(plan.tune)
        else:
            probe = None
        assert plan.body
        trainer = self._new(network, plan.body, self.images)
        if probe and plan.good_enough is not None:
            trainer.must_beat(probe.position.best_merit)
        return trainer

    def _good_enough(self) -> bool:
        """Within a standard error: a few validation images could not show a gain anyway."""
        bar, score = self.plan.good_enough, self.probe_score
        if bar is None or score is None:
            return bar is not None
        error: float = (score * (1 - score) / len(self.images["val"].labels)) ** 0.5
        return score + error >= bar

    def _new(self, network: nn.Module, recipe: Recipe, splits: Splits) -> Trainer:
        trainer = Trainer(network, recipe, splits["train"], splits.get("val"))
        trainer.stage = self.stage
        return trainer

    def _probe(self, network: Transfer, recipe: Recipe) -> Trainer:
        probe = self._new(network.head, recipe, self.features)
        probe.run(self.tick)
        kept = probe.position.curves[probe.position.best_epoch - 1]
        if "val/balanced_accuracy" in kept:
            self.probe_score = kept["val/balanced_accuracy"]
        return probe

    def logits(
        self, trainer: Trainer, split: str, index: torch.Tensor | None = None
    ) -> torch.Tensor:
        examples = (self.features if self.stage == "head" else self.images)[split]
        rows = torch.arange(len(examples.labels)) if index is None else index
        return inference.outputs(
            trainer.network, lambda i: examples.plain(rows[i]), len(rows), self.tick
        )

    def finish(self, trainer: Trainer, recalls: Mapping[int, float]) -> Fitted:
        """Calibrate on val, and only then score on test."""
        logits = {
            name: self.logits(trainer, name) for name in ("val", "test") if name in self.images
        }
        rarity = None if trainer.weights is None else -trainer.weights.log()
        if "val" in logits:
            calibration = calibrate.fit(logits["val"], self.images["val"].labels, rarity, recalls)
        else:
            calibration = Calibration(1.0, *[[] if rarity is None else rarity.tolist()] * 2)
        scores = {}
        for name, found in logits.items():
            scores[name] = Scores.of(self.images[name].labels.numpy(), found.numpy(), calibration)
        return Fitted(calibration, scores)

    def doubted(self, trainer: Trainer, most: int) -> list[tuple[int, int]]:
        """Training examples whose labels were resisted all along, each with a likelier class."""
        totals, counts = trainer.belief.cpu().numpy().T
        labels = self.images["train"].labels.numpy()
        belief = np.where(counts > 0, totals / counts.clip(1), 1)
        usual = np.array([np.median(belief[labels == label]) for label in range(labels.max() + 1)])
        ratio = belief / usual[labels].clip(1e-6)
        rows = [row for row in np.argsort(ratio, kind="stable")[:most].tolist() if ratio[row] < 0.6]
        if not rows:
            return []
        logits = self.logits(trainer, "train", torch.tensor(rows)).numpy().copy()
        logits[np.arange(len(rows)), labels[rows]] = -np.inf
        return list(zip(rows, logits.argmax(1).tolist(), strict=True))
