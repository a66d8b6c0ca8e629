"""The one trainer. It knows examples, a network and a recipe, and can stop between any steps."""

import math
from collections.abc import Callable, Mapping
from contextlib import nullcontext

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.modules.batchnorm import _BatchNorm

from . import inference
from .devices import fast_dtype, is_out_of_memory, one_thread, sparing_depthwise
from .examples import Examples
from .graphs import Replayed
from .images.augment import Augment
from .learner import Learner
from .recipe import Recipe

_CACHED_VALUES = 2_400_000  # of input, whose activations about fill a processor's cache
_UNEVEN = 3  # classes are evened once one has this many times another's examples
_MOST_REPEATS = 50  # of a rare class's example, for each use of a common one's

Number = Tensor | float


def evening_weights(labels: Tensor) -> Tensor | None:
    """How often to draw each class's examples, or None if the classes are even enough."""
    counts = labels.bincount().float()
    uneven = counts.max() >= _UNEVEN * counts.min()
    return (counts.max() / counts).clamp(max=_MOST_REPEATS) if uneven else None


class Trainer(Learner):
    def __init__(
        self, network: nn.Module, recipe: Recipe, train: Examples, val: Examples | None
    ) -> None:
        super().__init__(recipe)
        self.network = network
        self.optimisers = recipe.optimisers(network)
        self._train, self._val, self._device = train, val, train.device
        for examples in filter(None, (train, val)):
            examples.settle()
        self.weights = evening_weights(train.labels) if recipe.balance else None
        self.steps_per_epoch = math.ceil(len(train.labels) / recipe.batch_size)
        self._weights = [weight for weight in network.parameters() if weight.requires_grad]
        self._labels = train.labels.to(self._device)
        # Were it the row's own parity, rows that alternate by class would mirror one class at once.
        shuffled = torch.randperm(len(train.labels), generator=torch.Generator().manual_seed(0))
        self._phase = shuffled.to(self._device)
        self._half = fast_dtype(self._device) == torch.bfloat16
        self._divisible = False
        self._updating = False  # from then on, a step cannot be tried again
        self._replayed: Replayed | None = None
        self.best: dict[str, Tensor] = {}
        self.sums = torch.zeros(2, device=self._device)  # this epoch's loss and right answers
        # For each example: the probabilities that its label has been given, and how many.
        self.belief = torch.zeros(len(train.labels), 2, device=self._device)

    def run(self, pause: Callable[[], None] = lambda: None) -> None:
        # Threads cost a small network more than they give, and far more on a busy machine.
        work = self.recipe.batch_size * sum(weight.numel() for weight in self.network.parameters())
        small = self._train.plain(torch.arange(1)).ndim == 2 and work < 30_000_000
        graphs = self._device.type == "cuda" and not self.wary
        self._replayed = Replayed(self._learn) if graphs else None
        try:
            with one_thread() if small else nullcontext(), sparing_depthwise(self.network):
                self._run(pause)
        finally:
            self._replayed = None

    def _run(self, pause: Callable[[], None]) -> None:
        at = self.position
        while not self._done():
            epoch = len(at.curves)
            self.network.train()
            # Without batch statistics, a batch in parts gives the same gradients.
            self._divisible = not any(
                isinstance(m, _BatchNorm) and m.training for m in self.network.modules()
            )
            batches = self._batches(epoch)[at.step - epoch * self.steps_per_epoch :]
            for index, inputs in self._train.feed(batches):
                pause()
                self._step(index, inputs, epoch)
                at.step += 1
            self._end_epoch(pause)
        self.network.load_state_dict(self.best)

    def must_beat(self, merit: list[float]) -> None:
        """Keep the network as it is now, unless an epoch does better than this."""
        self.position.best_merit = merit
        self._keep()

    def _keep(self) -> None:
        self.best = {name: value.clone() for name, value in self.network.state_dict().items()}

    def state(self) -> dict[str, Tensor]:
        tensors = {"sums": self.sums, "belief": self.belief}
        tensors |= {f"network/{name}": value for name, value in self.network.state_dict().items()}
        tensors |= {f"best/{name}": value for name, value in self.best.items()}
        for number, optimiser in enumerate(self.optimisers):
            for index, entries in optimiser.state_dict()["state"].items():
                tensors |= {f"optimiser/{number}/{index}/{k}": v for k, v in entries.items()}
        return tensors

    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        def under(prefix: str) -> dict[str, Tensor]:
            return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}

        self.sums.copy_(tensors["sums"])
        self.belief.copy_(tensors["belief"])
        self.network.load_state_dict(under("network/"))
        self.best = under("best/")
        for number, optimiser in enumerate(self.optimisers):
            weights = [weight for group in optimiser.param_groups for weight in group["params"]]
            entries: dict[int, dict[str, Tensor]] = {}
            for name, value in under(f"optimiser/{number}/").items():
                index, key = name.split("/")
                weight = weights[int(index)]
                if value.shape == weight.shape:  # fused kernels need it laid out as the weight is
                    value = torch.empty_like(weight).copy_(value)
                entries.setdefault(int(index), {})[key] = value
            optimiser.load_state_dict(optimiser.state_dict() | {"state": entries})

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

    def _step(self, index: Tensor, inputs: Tensor, epoch: int) -> None:
        at, recipe = self.position, self.recipe
        progress = (at.step + 0.5) / (self.steps_per_epoch * recipe.epochs)
        side, strength = recipe.augment.at(progress, inputs.shape[-1])
        while True:
            self._seed(at.step)
            learn, self._updating = self._replayed or self._learn, False
            try:
                return learn(side, inputs, index, epoch, strength, recipe.rate(progress))
            except (RuntimeError, MemoryError) as error:
                can_shrink = not self._updating and (self._replayed or at.micro_batch > 1)
                if not (can_shrink and is_out_of_memory(error)):
                    raise
                if not self._replayed:  # whose memory may be all that was lacking
                    at.micro_batch = min(at.micro_batch, len(index)) // 2 or 1
                self._replayed = None

    def _learn(
        self,
        side: int,
        inputs: Tensor,
        index: Tensor,
        epoch: Number,
        strength: Number,
        rate: Number,
    ) -> None:
        """All of a step's work on the device, as a CUDA graph can repeat it."""
        for weight in self._weights:
            weight.grad = None
        augment, parts = self.recipe.augment, math.ceil(len(index) / self.position.micro_batch)
        if inputs.is_cpu and self._divisible:
            parts = max(parts, min(len(index), round(inputs.numel() / _CACHED_VALUES)))
        found, mirrored = [], None
        for rows, part in zip(index.tensor_split(parts), inputs.tensor_split(parts), strict=True):
            if augment != Augment():  # each image is mirrored in every other epoch
                mirrored = ((self._phase[rows] + epoch) % 2 * augment.flip).float()
                part = augment(part, mirrored, side, strength)
            found.append(self._passes(part, mirrored, self._labels[rows], 1 / len(index)))
        self._updating = not (inputs.is_cuda and torch.cuda.is_current_stream_capturing())
        for optimiser in self.optimisers:
            for group in optimiser.param_groups:
                group["lr"] = optimiser.defaults["lr"] * rate
            optimiser.step()

        logits, labels = torch.cat(found), self._labels[index]
        losses = functional.cross_entropy(logits, labels, reduction="none")
        self.sums += torch.stack([losses.sum(), (logits.argmax(1) == labels).sum()])
        self.belief.index_add_(0, index, torch.stack([(-losses).exp(), torch.ones_like(losses)], 1))

    def _passes(
        self, inputs: Tensor, mirrored: Tensor | None, labels: Tensor, share: float
    ) -> Tensor:
        half = inputs.ndim > 2 and self._half
        with torch.autocast(self._device.type, torch.bfloat16, half, cache_enabled=False):
            logits: Tensor = self.network(inputs, mirrored)
        smoothing = self.recipe.label_smoothing
        loss = functional.cross_entropy(logits, labels, reduction="sum", label_smoothing=smoothing)
        loss.backward(torch.full_like(loss, share))
        return logits.detach()

    def _end_epoch(self, pause: Callable[[], None]) -> None:
        loss, accuracy = (self.sums / len(self._train.labels)).tolist()
        point = {"train/loss": loss, "train/accuracy": accuracy}
        if val := self._val:
            logits = inference.outputs(self.network, val.plain, len(val.labels), pause)
            point |= self._measure("val", logits, val.labels)
        if self._record(point):
            self._keep()
        self.sums.zero_()
