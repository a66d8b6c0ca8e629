"""A backbone with a new head."""

import math
from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor, nn

from .. import BadInput
from . import backbones


def suited_stretch(images: Tensor) -> list[float]:
    """The centre and gain that give faint images an ordinary photo's contrast.

    They are round numbers, so that a dataset which grows keeps its cached features.
    """
    deviation, mean = map(float, torch.std_mean(images.float()))
    if deviation > 35:
        return [120, 1]
    return [8 * round(mean / 8), 2 ** (round(2 * math.log2(55 / max(deviation, 3))) / 2)]


class Head(nn.Module):
    """A linear classifier of features. Like `Cnn`, it can learn what mirroring does to a class."""

    centre: Tensor
    scale: Tensor

    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(features))
        self.register_buffer("scale", torch.full((), features**-0.5))
        self.plain = nn.Linear(features, classes)
        self.mirror = nn.Linear(features, classes, bias=False)
        for parameter in self.parameters():
            nn.init.zeros_(parameter)

    def standardise(self, features: Tensor) -> None:
        """So that one learning rate suits every backbone."""
        self.centre.copy_(features.mean(0))
        self.scale.copy_(8 / (features - self.centre).norm(dim=1).mean().clamp(min=1e-6))

    def forward(self, features: Tensor, mirrored: Tensor | None = None) -> Tensor:
        features = (features.float() - self.centre) * self.scale
        logits: Tensor = self.plain(features)
        if mirrored is not None:
            logits = logits + mirrored[:, None] * self.mirror(features)
        return logits.float()


class Transfer(nn.Module):
    """Takes pixels from 0 to 255."""

    gain: Tensor
    offset: Tensor

    def __init__(
        self,
        classes: int,
        library: str,
        model: str,
        size: int,
        mean: Sequence[float],
        deviation: Sequence[float],
        stretch: Sequence[float] = (120, 1),
        weights: bytes | None = None,
    ) -> None:
        super().__init__()
        means, deviations = (255 * torch.tensor(v).view(3, 1, 1) for v in (mean, deviation))
        centre, gain = stretch
        self.register_buffer("gain", gain / deviations)
        self.register_buffer("offset", (120 - centre * gain - means) / deviations)
        self._keep_statistics = weights is not None
        try:
            self.trunk = backbones.trunk(library, model, size, weights).eval()
            with torch.no_grad():
                width = self.features(torch.zeros(1, 3, size, size)).shape[1]
        except (RuntimeError, AssertionError) as error:
            if "memory" in str(error):
                raise
            raise BadInput(f"{model} cannot take --size {size}: {error}") from error
        self.head = Head(width, classes)

    def unfreeze(self, tune: str) -> None:
        """`last` is the last third of the trunk's layers."""
        layers = [m for m in self.trunk.modules() if list(m.parameters(recurse=False))]
        for number, layer in enumerate(layers):
            for parameter in layer.parameters(recurse=False):
                parameter.requires_grad = tune == "all" or 3 * number >= 2 * len(layers)

    def train(self, mode: bool = True) -> Self:
        """A pretrained trunk keeps its batch statistics, which small batches would only blur."""
        super().train(mode)
        if self._keep_statistics:
            self.trunk.eval()
        return self

    def features(self, images: Tensor) -> Tensor:
        images = (images * self.gain + self.offset).contiguous(memory_format=torch.channels_last)
        features: Tensor = self.trunk(images)
        return features.flatten(1)

    def forward(self, images: Tensor, mirrored: Tensor | None = None) -> Tensor:
        logits: Tensor = self.head(self.features(images), mirrored)
        return logits
