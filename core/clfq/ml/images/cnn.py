"""`cnn`: a small residual network, trained from scratch, in a shape that suits the data."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn


def suited_size(typical_side: float, images: int) -> int:
    """Few images cannot teach fine detail, and enlarging small ones adds nothing."""
    most = 96 if images < 20_000 else 128
    return max(16, min(most, 8 * math.ceil(typical_side / 8)))


def suited_shape(size: int, images: int, classes: int) -> dict[str, Any]:
    """Halve the image until 4 to 7 cells are left on a side, and widen with the data."""
    stride = 2 if size > 32 else 1
    stages = max(1, int(math.log2(size / stride / 4)))
    stem = 32 if images >= 10_000 or classes > 50 else 16
    widths = [min(stem * 2**stage, 12 * stem) for stage in range(stages + 1)]
    return {"stride": stride, "widths": widths}


def _unit(convolution: nn.Conv2d, *pool: nn.Module) -> nn.Sequential:
    """Pooling first leaves the norm and the activation a quarter of the work."""
    norm = nn.BatchNorm2d(convolution.out_channels, momentum=0.3)
    return nn.Sequential(convolution, *pool, norm, nn.SiLU())


class _Stage(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.down = _unit(nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.MaxPool2d(2))
        self.refine = _unit(nn.Conv2d(outputs, outputs, 3, padding=1, bias=False))

    def forward(self, features: Tensor) -> Tensor:
        features = self.down(features)
        return features + self.refine(features)  # type: ignore[no-any-return]


class Cnn(nn.Module):
    """Takes pixels from 0 to 255.

    Mirrored images double the data, but a mirror turns b into d, and a left arrow into a right
    one. So the network is told which images are mirrored, and a second head learns what that does
    to the class. Mirroring is then safe for any data, in training and in prediction.
    """

    mean: Tensor
    deviation: Tensor

    def __init__(self, classes: int, stride: int, widths: Sequence[int], mirror: bool) -> None:
        super().__init__()
        self._mirror = mirror
        self.register_buffer("mean", torch.zeros(3, 1, 1))
        self.register_buffer("deviation", torch.ones(()))
        stem = _unit(nn.Conv2d(3, widths[0], stride + 2, stride, padding=1, bias=False))
        self.trunk = nn.Sequential(stem, *map(_Stage, widths, widths[1:]))
        self.head = nn.Linear(widths[-1], classes)
        self.mirror_head = nn.Linear(widths[-1], classes)
        for parameter in (*self.head.parameters(), *self.mirror_head.parameters()):
            nn.init.zeros_(parameter)

    def standardise(self, images: Tensor) -> None:
        """Centre the input on this sample, so that faint images are as easy as vivid ones."""
        self.mean.copy_(images.float().mean((0, 2, 3)).view(3, 1, 1))
        self.deviation.copy_((images - self.mean).std().clamp(min=1))

    def forward(self, images: Tensor, mirrored: Tensor | None = None) -> Tensor:
        if mirrored is None:
            mirrored = torch.zeros(images.shape[0], device=images.device)
            if self._mirror:
                return (self(images, mirrored) + self(images.flip(3), mirrored + 1)) / 2  # type: ignore[no-any-return]
        images = ((images - self.mean) / self.deviation).contiguous(
            memory_format=torch.channels_last
        )
        features = 0.4 * self.trunk(images).amax((2, 3))
        logits: Tensor = self.head(features) + mirrored[:, None] * self.mirror_head(features)
        return logits.float()
