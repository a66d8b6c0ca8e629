"""The one trainer. It knows batches, a network and optimisers, and can stop between any steps."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional

from . import Refusal, inference
from .devices import fast_dtype, is_out_of_memory
from .scores import score


class Examples(Protocol):
    labels: Tensor

    def plain(self, index: Tensor) -> Tensor: ...

    def augmented(self, index: Tensor, epoch: int, progress: float) -> tuple[Tensor, ...]: ...


@dataclass(frozen=True)
class Schedule:
    epochs: int
    batch_size: int
    seed: int
    patience: int | None = None
    label_smoothing: float = 0.1

    def rate(self, progress: float) -> float:
        """The share of the peak learning rate: a short warm-up, then a straight fall."""
        return min(progress / 0.05, (1 - progress) / 0.95)


@dataclass
class Position:
    """How far a training has come. With the tensors, it is all that resuming needs."""

    micro_batch: int
    step: int = 0
    best_epoch: int = 0
    curves: list[dict[str, float]] = field(default_factory=list)  # an entry for each epoch
    times_ms: list[int] = field(default_factory=list)


class Trainer:
    def __init__(
        self,
        network: nn.Module,
        optimisers: Sequence[torch.optim.Optimizer],
        train: Examples,
        val: Examples | None,
        schedule: Schedule,
    ) -> None:
        self.network, self.optimisers, self.schedule = network, optimisers, schedule
        self._train, self._val = train, val
        self._device = next(network.parameters()).device
        self._dtype = fast_dtype(self._device)
        self.steps_per_epoch = math.ceil(len(train.labels) / schedule.batch_size)
        self.position = Position(micro_batch=schedule.batch_size)
        self.best: dict[str, Tensor] = {}
        self.sums = torch.zeros(2, device=self._device)  # this epoch's loss and right answers

    def run(self, pause: Callable[[], None] = lambda: None) -> None:
        """Train, and leave the best epoch's weights in the network.

        `pause` is called between batches, when the state is whole and may be saved.
        """
        at = self.position
        while not self._done():
            epoch = len(at.curves)
            self._seed(-1 - epoch)
            # Even batches leave no stray last example for batch norm to trip on.
            batches = torch.randperm(len(self._train.labels)).tensor_split(self.steps_per_epoch)
            self.network.train()
            for index in batches[at.step - epoch * self.steps_per_epoch :]:
                pause()
                self._step(index, epoch)
                at.step += 1
            self._end_epoch(pause)
        self.network.load_state_dict(self.best)

    def _done(self) -> bool:
        epochs, patience = len(self.position.curves), self.schedule.patience
        return epochs == self.schedule.epochs or epochs - self.position.best_epoch == patience

    def _seed(self, number: int) -> None:
        """Randomness follows from the position, so a resumed run makes the same draws."""
        torch.manual_seed(hash((self.schedule.seed, 2 * number)) % 2**32)

    def _step(self, index: Tensor, epoch: int) -> None:
        progress = (self.position.step + 0.5) / (self.steps_per_epoch * self.schedule.epochs)
        while True:
            self._seed(self.position.step)
            self.network.zero_grad()
            try:
                parts = index.tensor_split(math.ceil(len(index) / self.position.micro_batch))
                sums = [self._backward(part, len(index), epoch, progress) for part in parts]
                break
            except (RuntimeError, MemoryError) as error:
                if self.position.micro_batch == 1 or not is_out_of_memory(error):
                    raise
                self.position.micro_batch = min(self.position.micro_batch, len(index)) // 2 or 1
        self.sums += sum(sums)
        for optimiser in self.optimisers:
            for group in optimiser.param_groups:
                group["lr"] = optimiser.defaults["lr"] * self.schedule.rate(progress)
            optimiser.step()

    def _backward(self, index: Tensor, batch_size: int, epoch: int, progress: float) -> Tensor:
        inputs = self._train.augmented(index, epoch, progress)
        labels = self._train.labels[index].to(self._device)
        with torch.autocast(self._device.type, torch.bfloat16, self._dtype == torch.bfloat16):
            logits = self.network(*inputs)
        smoothing = self.schedule.label_smoothing
        loss = functional.cross_entropy(logits, labels, reduction="sum", label_smoothing=smoothing)
        (loss / batch_size).backward()
        plain_loss = functional.cross_entropy(logits.detach(), labels, reduction="sum")
        return torch.stack([plain_loss, (logits.argmax(1) == labels).sum()])

    def _end_epoch(self, pause: Callable[[], None]) -> None:
        loss, accuracy = (self.sums / len(self._train.labels)).tolist()
        point = {"train/loss": loss, "train/accuracy": accuracy}
        if val := self._val:
            scores = score(
                inference.logits(self.network, val.plain, len(val.labels), pause), val.labels
            )
            point |= {"val/loss": scores["log_loss"], "val/accuracy": scores["accuracy"]}
        if not all(map(math.isfinite, point.values())):
            raise Refusal("The loss is no longer a number: training diverged. Try a lower --lr.")

        at = self.position
        if not self._val or not at.curves or _merit(point) > _merit(at.curves[at.best_epoch - 1]):
            at.best_epoch = len(at.curves) + 1
            self.best = {name: value.clone() for name, value in self.network.state_dict().items()}
        at.curves.append(point)
        at.times_ms.append(round(time.time() * 1000))
        self.sums.zero_()


def _merit(point: dict[str, float]) -> tuple[float, float]:
    return point["val/accuracy"], -point["val/loss"]
