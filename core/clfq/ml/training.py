"""The one trainer. It knows examples, a network and a recipe, and can stop between any steps."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn
from torch.nn import functional

from . import Refusal, inference
from .calibrate import best_temperature
from .devices import fast_dtype, is_out_of_memory
from .examples import Examples
from .recipe import Recipe
from .scores import Scores

_UNEVEN = 3  # classes are evened once one has this many times another's examples
_MOST_REPEATS = 50  # of a rare class's example, for each use of a common one's


@dataclass
class Position:
    """How far a training has come. With the tensors, it is all that resuming needs."""

    micro_batch: int
    step: int = 0
    best_epoch: int = 0  # 0 is the network as it came
    best_merit: list[float] = field(default_factory=list)
    curves: list[dict[str, float]] = field(default_factory=list)  # an entry for each epoch
    times_ms: list[int] = field(default_factory=list)


def evening_weights(labels: Tensor) -> Tensor | None:
    """How often to draw each class's examples, or None if the classes are even enough."""
    counts = labels.bincount().float()
    uneven = counts.max() >= _UNEVEN * counts.min()
    return (counts.max() / counts).clamp(max=_MOST_REPEATS) if uneven else None


class Trainer:
    def __init__(
        self, network: nn.Module, recipe: Recipe, train: Examples, val: Examples | None
    ) -> None:
        self.network, self.recipe = network, recipe
        self.optimisers = recipe.optimisers(network)
        self._train, self._val, self._device = train, val, train.device
        for examples in filter(None, (train, val)):
            examples.settle()
        self.weights = evening_weights(train.labels) if recipe.balance else None
        self.steps_per_epoch = math.ceil(len(train.labels) / recipe.batch_size)
        self.position = Position(micro_batch=recipe.batch_size)
        self.best: dict[str, Tensor] = {}
        self.sums = torch.zeros(2, device=self._device)  # this epoch's loss and right answers
        # For each example: the probabilities that its label has been given, and how many.
        self.belief = torch.zeros(len(train.labels), 2, device=self._device)

    def run(self, pause: Callable[[], None] = lambda: None) -> None:
        """Train, and leave the best epoch's weights in the network.

        `pause` is called between batches, when the state is whole and may be saved.
        """
        at = self.position
        while not self._done():
            epoch = len(at.curves)
            self.network.train()
            for index in self._batches(epoch)[at.step - epoch * self.steps_per_epoch :]:
                pause()
                self._step(index, epoch)
                at.step += 1
            self._end_epoch(pause)
        self.network.load_state_dict(self.best)

    def must_beat(self, merit: list[float]) -> None:
        """Keep the network as it is now, unless an epoch does better than this."""
        self.position.best_merit = merit
        self._keep()

    def _keep(self) -> None:
        self.best = {name: value.clone() for name, value in self.network.state_dict().items()}

    def _done(self) -> bool:
        epochs, patience = len(self.position.curves), self.recipe.patience
        return epochs == self.recipe.epochs or epochs - self.position.best_epoch == patience

    def _seed(self, number: int) -> None:
        """Randomness follows from the position, so a resumed run makes the same draws."""
        seed = hash((self.recipe.seed, 2 * number)) % 2**32
        torch.default_generator.manual_seed(seed)
        if self._device.type != "cpu":
            torch.get_device_module(self._device).manual_seed(seed)

    def _batches(self, epoch: int) -> list[Tensor]:
        self._seed(-1 - epoch)
        labels = self._train.labels
        order = torch.randperm(len(labels))
        if self.weights is not None:  # evenly spaced draws, so no example is left out by luck
            reach = self.weights[labels[order]].double().cumsum(0)
            marks = (torch.arange(len(labels)) + torch.rand(()).double()) * reach[-1] / len(labels)
            order = order[torch.searchsorted(reach[:-1], marks)][torch.randperm(len(labels))]
        batches = list(order.split(self.recipe.batch_size))
        if len(batches) > 1 and 4 * len(batches[-1]) < self.recipe.batch_size:
            batches[-2:] = torch.cat(batches[-2:]).tensor_split(2)  # a stray few upset batch norm
        return batches

    def _step(self, index: Tensor, epoch: int) -> None:
        progress = (self.position.step + 0.5) / (self.steps_per_epoch * self.recipe.epochs)
        while True:
            self._seed(self.position.step)
            self.network.zero_grad()
            try:
                parts = index.tensor_split(math.ceil(len(index) / self.position.micro_batch))
                logits = torch.cat([self._backward(p, len(index), epoch, progress) for p in parts])
                break
            except (RuntimeError, MemoryError) as error:
                if self.position.micro_batch == 1 or not is_out_of_memory(error):
                    raise
                self.position.micro_batch = min(self.position.micro_batch, len(index)) // 2 or 1
        for optimiser in self.optimisers:
            for group in optimiser.param_groups:
                group["lr"] = optimiser.defaults["lr"] * self.recipe.rate(progress)
            optimiser.step()

        labels = self._train.labels[index].to(self._device)
        losses = functional.cross_entropy(logits, labels, reduction="none")
        self.sums += torch.stack([losses.sum(), (logits.argmax(1) == labels).sum()])
        beliefs = torch.stack([(-losses).exp(), torch.ones_like(losses)], 1)
        self.belief.index_add_(0, index.to(self._device), beliefs)

    def _backward(self, index: Tensor, batch_size: int, epoch: int, progress: float) -> Tensor:
        inputs, mirrored = self._train.augmented(index, self.recipe.augment, epoch, progress)
        labels = self._train.labels[index].to(self._device)
        half = inputs.ndim > 2 and fast_dtype(self._device) == torch.bfloat16
        with torch.autocast(self._device.type, torch.bfloat16, half):
            logits: Tensor = self.network(inputs, mirrored)
        smoothing = self.recipe.label_smoothing
        loss = functional.cross_entropy(logits, labels, reduction="sum", label_smoothing=smoothing)
        (loss / batch_size).backward()
        return logits.detach()

    def _end_epoch(self, pause: Callable[[], None]) -> None:
        loss, accuracy = (self.sums / len(self._train.labels)).tolist()
        point, at = {"train/loss": loss, "train/accuracy": accuracy}, self.position
        merit = [float(len(at.curves))]
        if val := self._val:
            logits = inference.outputs(self.network, val.plain, len(val.labels), pause)
            point["val/loss"] = functional.cross_entropy(logits, val.labels).item()
            scores = Scores(val.labels.numpy(), logits.argmax(1).numpy(), logits.softmax(1).numpy())
            point |= {f"val/{k}": v for k, v in scores.summary().items() if k != "log_loss"}
            # Calibrated, the loss forgives overconfidence, and is far less noisy than accuracy.
            by_class = None if self.weights is None else 1 / torch.from_numpy(scores.support)
            point["val/calibrated_loss"] = best_temperature(logits, val.labels, by_class)[1]
            chosen = [] if self.recipe.metric == "loss" else [point[f"val/{self.recipe.metric}"]]
            merit = [*chosen, -point["val/calibrated_loss"]]
        if not all(map(math.isfinite, point.values())):
            raise Refusal("The loss is no longer a number: training diverged. Try a lower --lr.")

        if merit > at.best_merit:
            at.best_epoch, at.best_merit = len(at.curves) + 1, merit
            self._keep()
        at.curves.append(point)
        at.times_ms.append(round(time.time() * 1000))
        self.sums.zero_()
