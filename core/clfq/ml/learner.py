"""What learns in epochs, a network or trees: how far it has come, and which epoch it keeps."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn import functional

from . import BadInput
from .calibrate import best_temperature
from .recipe import Recipe
from .scores import Scores, judge

_FEW = 5  # examples, which count as half a class: one odd image must not choose the epoch


@dataclass
class Position:
    """How far a training has come. With the tensors, it is all that resuming needs."""

    micro_batch: int
    step: int = 0
    best_epoch: int = 0  # 0 is the network as it came
    best_merit: list[float] = field(default_factory=list)
    curves: list[dict[str, float]] = field(default_factory=list)  # an entry for each epoch
    times_ms: list[int] = field(default_factory=list)


def merit(point: Mapping[str, float], metric: str) -> list[float]:
    """What makes one epoch better than another."""
    by = judge(point)
    return [
        *([] if metric == "loss" else [point[f"{by}/{metric}"]]),
        -point[f"{by}/calibrated_loss"],
    ]


class Learner(ABC):
    steps_per_epoch = 1
    weights: Tensor | None = None  # how often each class's examples are drawn, if not equally
    wary = False  # after a crash: do without what could have caused it
    subject = ""  # what is learnt, where a user would take it for a network
    stage = ""  # of a plan that has several

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self.position = Position(micro_batch=recipe.batch_size)

    @abstractmethod
    def run(self, pause: Callable[[], None] = lambda: None) -> None:
        """Train, and end as it was after the best epoch.

        `pause` is called between steps, when the state is whole and may be saved.
        """

    @abstractmethod
    def state(self) -> dict[str, Tensor]: ...

    @abstractmethod
    def restore(self, tensors: Mapping[str, Tensor]) -> None: ...

    def _done(self) -> bool:
        epochs, patience = len(self.position.curves), self.recipe.patience
        return epochs == self.recipe.epochs or epochs - self.position.best_epoch == patience

    def _measure(self, split: str, logits: Tensor, labels: Tensor) -> dict[str, float]:
        scores = Scores(labels.numpy(), logits.argmax(1).numpy(), logits.softmax(1).numpy())
        point = {name: value for name, value in scores.summary().items() if name != "log_loss"}
        point["loss"] = functional.cross_entropy(logits, labels).item()
        # Calibrated, the loss forgives overconfidence, and is far less noisy than accuracy.
        by_class = None if self.weights is None else 1 / torch.from_numpy(scores.support + _FEW)
        point["calibrated_loss"] = best_temperature(logits, labels, by_class)[1]
        return {f"{split}/{name}": value for name, value in point.items()}

    def _record(self, point: dict[str, float]) -> bool:
        """End an epoch. True if it is the best so far, as the last is when nothing is held out."""
        if not all(map(math.isfinite, point.values())):
            raise BadInput("The loss is no longer a number: training diverged. Try a lower --lr.")
        at, judged = self.position, f"{judge(point)}/accuracy" in point
        found = merit(point, self.recipe.metric) if judged else [float(len(at.curves))]
        at.curves.append(point)
        at.times_ms.append(round(time.time() * 1000))
        if better := found > at.best_merit:
            at.best_epoch, at.best_merit = len(at.curves), found
        return better
