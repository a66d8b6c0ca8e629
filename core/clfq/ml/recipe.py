"""A recipe: every setting of one run of the trainer."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import torch
from torch import nn

from .images.augment import PRESETS, Augment
from .muon import Muon

# A step that a CUDA graph could repeat must also run by itself at times.
warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")


def epochs_for(examples: int, budget: int, least: int, most: int) -> int:
    """Enough passes to see about `budget` examples."""
    return min(most, max(least, round(budget / examples)))


@dataclass(frozen=True)
class Recipe:
    epochs: int
    batch_size: int
    lr: float
    optimizer: str = "adam"
    epsilon: float = 1e-8
    weight_decay: float = 0
    schedule: str = "linear"
    label_smoothing: float = 0
    augment: Augment = field(default_factory=Augment)
    balance: bool = True
    metric: str = "loss"
    patience: int | None = None
    seed: int = 0

    @classmethod
    def load(cls, stored: Mapping[str, Any]) -> Self:
        return cls(**{**stored, "augment": Augment(**stored["augment"])})

    def under(self, options: Mapping[str, Any]) -> Self:
        """This recipe, except where a user's options are not None."""
        given = {name: value for name, value in options.items() if value is not None}

        def among(kind: Any) -> dict[str, Any]:
            return {f.name: given[f.name] for f in fields(kind) if f.name in given}

        preset = PRESETS[given["augment"]] if "augment" in given else self.augment
        grow = self.augment.grow and preset != Augment()
        changes = among(Recipe)
        changes["augment"] = replace(preset, grow=grow, **among(Augment))
        return replace(self, **changes)

    def rate(self, progress: float) -> float:
        """The share of the peak learning rate. `linear` is a short rise, then a straight fall."""
        return 1 if self.schedule == "constant" else min(progress / 0.05, (1 - progress) / 0.95)

    def optimisers(self, network: nn.Module) -> list[torch.optim.Optimizer]:
        weights = [weight for weight in network.parameters() if weight.requires_grad]
        filters = [w for w in weights if w.ndim == 4 and self.optimizer == "muon"]
        others = [w for w in weights if w.ndim != 4 or self.optimizer != "muon"]
        groups = [
            {"params": [w for w in others if w.ndim > 1], "weight_decay": self.weight_decay},
            {"params": [w for w in others if w.ndim <= 1], "weight_decay": 0},
        ]
        optimiser: torch.optim.Optimizer
        cuda = weights[0].is_cuda
        if self.optimizer == "sgd":
            optimiser = torch.optim.SGD(groups, self.lr, momentum=0.9, nesterov=True, fused=cuda)
        elif self.optimizer == "rmsprop":
            optimiser = torch.optim.RMSprop(
                groups, self.lr, alpha=0.9, eps=self.epsilon, foreach=True, capturable=cuda
            )
        else:
            optimiser = torch.optim.AdamW(
                groups, self.lr, eps=self.epsilon, fused=True, capturable=cuda
            )
        return [optimiser, Muon(filters, self.lr)] if filters else [optimiser]
