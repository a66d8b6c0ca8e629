"""Where in an image a network found its evidence for a class, for any kind of network."""

import math
from collections import deque
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

_CANDIDATES = 40  # late layers, among which the last that has places and a gradient is used
_FINE = 5  # cells a side; in a coarser grid, a corner is much of the image


def _as_grid(values: Tensor) -> Tensor | None:
    """A layer's output as [image, channel, row, column], if it has places."""
    if values.ndim == 3:  # a transformer's tokens: the patches come last
        side = math.isqrt(values.shape[1])
        values = values[:, -side * side :].unflatten(1, (side, side))
    if values.ndim != 4:
        return None
    if values.shape[1] == values.shape[2] != values.shape[3]:
        values = values.permute(0, 3, 1, 2)
    return values if values.shape[2] == values.shape[3] > 1 else None


def _with_calm_corners(heat: Tensor) -> Tensor:
    """A network may keep a summary of the whole image in a corner, however empty that is.

    So a corner is no brighter than a cell beside it, into which real evidence would spread.
    """
    if heat.shape[-1] >= _FINE:
        for (y, inner_y), (x, inner_x) in product(((0, 1), (-1, -2)), repeat=2):
            beside = heat[..., inner_y, x], heat[..., y, inner_x]
            heat[..., y, x] = heat[..., y, x].minimum(torch.maximum(*beside))
    return heat


def heatmaps(network: nn.Module, images: Tensor, classes: Tensor) -> Tensor:
    """Activations times their gradients (HiResCAM), from 0 to 1, at the images' own size."""
    late: deque[Tensor] = deque(maxlen=_CANDIDATES)

    def remember(module: nn.Module, inputs: Any, output: Any) -> None:
        if isinstance(output, Tensor) and output.requires_grad and _as_grid(output) is not None:
            late.append(output)

    hooks = [module.register_forward_hook(remember) for module in network.modules()]
    try:
        upright = torch.zeros(len(images), device=images.device)
        logits = network.eval()(images.float().clone().requires_grad_(), upright)
    finally:
        for hook in hooks:
            hook.remove()
    evidence = (logits - logits.mean(1, keepdim=True)).gather(1, classes[:, None].to(logits.device))
    for values in reversed(late):
        (gradient,) = torch.autograd.grad(
            evidence.sum(), values, retain_graph=True, allow_unused=True
        )
        grid = None if gradient is None else _as_grid(values.detach() * gradient)
        if grid is not None and grid.any():
            heat = _with_calm_corners(grid.sum(1, keepdim=True).relu())
            heat = functional.interpolate(heat, images.shape[2:], mode="bilinear")[:, 0]
            return (heat / heat.amax((1, 2), keepdim=True).clamp(min=1e-12)).cpu()
    return torch.zeros(len(images), *images.shape[2:])
