"""Random views of a whole batch at once, on the batch's device."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional


@dataclass(frozen=True)
class Augment:
    """Geometry alone: colour and brightness are often what tells two classes apart."""

    zoom: float  # a view shows between 1 - zoom and all of the width
    shift: float  # how far a view may reach past the edge, as a share of half the width
    turn: float  # radians

    def __call__(self, images: Tensor, mirrored: Tensor, strength: float, side: int) -> Tensor:
        """One resampling does it all. At strength 0 the images are only mirrored and resized."""
        noise = (2 * torch.rand(6, len(images), device=images.device) - 1) * strength
        scale = 1 - self.zoom * noise[0].abs()
        width, height = (
            scale * (1 + noise[1] * self.zoom / 3),
            scale * (1 - noise[1] * self.zoom / 3),
        )
        width = width * (1 - 2 * mirrored)
        cos, sin = (noise[2] * self.turn).cos(), (noise[2] * self.turn).sin()
        x, y = noise[3:5] * (1 - scale + self.shift)
        matrices = torch.stack([width * cos, -height * sin, x, width * sin, height * cos, y], 1)
        grid = functional.affine_grid(matrices.view(-1, 2, 3), [len(images), 3, side, side], False)
        return functional.grid_sample(images.float(), grid, "bilinear", "border", False)
