"""Random views of a whole batch at once, on the batch's device."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional


@dataclass(frozen=True)
class Augment:
    crop: float = 0  # a view shows between 1 - crop and all of the width
    zoom: float = 0  # then each axis is scaled by 1 - zoom to 1 + zoom
    shift: float = 0  # how far a view may reach past the edge, as a share of the width
    rotate: float = 0  # degrees
    shear: float = 0  # degrees
    light: float = 0  # brightness and contrast, as a share of the image's own contrast
    flip: bool = False
    fade: bool = False  # to the plain images at the end, so a detail at the edge is learnt too
    grow: bool = False  # start on smaller, cheaper images

    def at(self, progress: float, side: int) -> tuple[int, float]:
        """The views' side and strength, this far through the training."""
        small = self.grow and side >= 64 and progress < 0.6
        strength = min(1.0, (1 - progress) / 0.2) if self.fade else 1.0
        return side * 3 // 4 if small else side, strength

    def __call__(
        self, images: Tensor, mirrored: Tensor, side: int, strength: Tensor | float
    ) -> Tensor:
        """One resampling does all the geometry. Past the edge, the edge's pixels repeat."""
        count = len(images)
        noise = (2 * torch.rand(9, count, device=images.device) - 1) * strength
        scale = 1 - self.crop * noise[0].abs()
        width, height = scale * (1 + self.zoom * noise[1:3])
        width = width * (1 - 2 * mirrored)
        turn = noise[3] * math.radians(self.rotate)
        lean = turn + noise[4] * math.radians(self.shear)
        x, y = noise[5:7] * (1 - scale + 2 * self.shift)
        rows = [
            width * turn.cos(),
            -height * lean.sin(),
            x,
            width * turn.sin(),
            height * lean.cos(),
            y,
        ]
        matrices = torch.stack(rows, 1).view(-1, 2, 3)
        grid = functional.affine_grid(matrices, [count, 3, side, side], False)
        views = functional.grid_sample(images.float(), grid, "bilinear", "border", False)
        if self.light:
            deviation, mean = torch.std_mean(views, (1, 2, 3), keepdim=True)
            contrast, brightness = (self.light * noise[7:9]).view(2, -1, 1, 1, 1)
            views = views + contrast * (views - mean) + brightness * deviation
        return views


# `light` changes no colour or brightness, which are often what tells two classes apart.
PRESETS = {
    "none": Augment(),
    "light": Augment(crop=0.2, zoom=0.05, shift=0.05, rotate=11, flip=True, fade=True),
    "strong": Augment(0.4, 0.15, 0.1, rotate=25, shear=8, light=0.4, flip=True, fade=True),
}
