"""Muon (Jordan and others, 2024) for convolutions: momentum, made orthogonal before each step."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from .devices import fast_dtype

# Muon's rate for each unit of Adam's, so that --lr means about the same for every model.
_RATE_PER_ADAM_RATE = 33
_MOMENTUM = 0.8


def _orthogonalised(matrix: Tensor) -> Tensor:
    """Three Newton-Schulz steps, which bring the larger singular values close to 1."""
    matrix = matrix.to(fast_dtype(matrix.device))
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(3):
        gram = matrix @ matrix.T
        polynomial = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        matrix = torch.addmm(matrix, polynomial, matrix, beta=3.4445)
    return matrix


class Muon(torch.optim.Optimizer):
    """For filters that batch norm follows. It holds their norm fixed, in place of weight decay."""

    def __init__(self, filters: Iterable[Tensor], lr: float) -> None:
        super().__init__(filters, {"lr": lr * _RATE_PER_ADAM_RATE})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in group["params"]:
                if not self.state[weight]:
                    self.state[weight]["momentum"] = torch.zeros_like(weight)
                momentum = self.state[weight]["momentum"].mul_(_MOMENTUM).add_(weight.grad)
                ahead = weight.grad.add(momentum, alpha=_MOMENTUM).permute(0, 2, 3, 1)
                update = _orthogonalised(ahead.flatten(1)).view(ahead.shape).permute(0, 3, 1, 2)
                weight.mul_(len(weight) ** 0.5 / weight.norm()).sub_(update * group["lr"])
