"""A recipe, which is every setting of one training, and the way from it to a scored bundle."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import torch

from . import inference
from .bundle import Bundle, build
from .images import cnn
from .images.examples import ImageExamples
from .muon import muon_and_adam
from .scores import fit_temperature, score
from .training import Schedule, Trainer


@dataclass(frozen=True)
class Recipe:
    architecture: dict[str, Any]
    epochs: int
    batch_size: int
    lr: float
    seed: int = 0
    patience: int | None = None

    @classmethod
    def suited(cls, size: int, images: int, classes: int, **chosen: Any) -> Self:
        """The defaults for so many training images, under whichever `chosen` are not None."""
        default = cls(
            architecture={"name": "cnn"} | cnn.suited_shape(size, images, classes),
            epochs=cnn.suited_epochs(images),
            batch_size=cnn.suited_batch_size(images),
            lr=cnn.LEARNING_RATE,
        )
        return replace(default, **{name: v for name, v in chosen.items() if v is not None})

    def trainer(self, splits: Mapping[str, ImageExamples], classes: int) -> Trainer:
        torch.manual_seed(self.seed)
        train = splits["train"]
        network = build(self.architecture, classes, train.device)
        network.standardise(train.sample())
        schedule = Schedule(self.epochs, self.batch_size, self.seed, self.patience)
        return Trainer(network, muon_and_adam(network, self.lr), train, splits.get("val"), schedule)


def calibrate_and_score(
    bundle: Bundle, splits: Mapping[str, ImageExamples], tick: Callable[[], None] = lambda: None
) -> dict[str, float]:
    """Fit the bundle's temperature on val, then score it on val and test."""
    metrics: dict[str, float] = {}
    for name in ("val", "test"):
        if examples := splits.get(name):
            logits = inference.logits(bundle.network, examples.plain, len(examples.labels), tick)
            if name == "val":
                bundle.temperature = fit_temperature(logits, examples.labels)
            scores = score(logits / bundle.temperature, examples.labels)
            metrics |= {f"{name}_{metric}": value for metric, value in scores.items()}
    return metrics
