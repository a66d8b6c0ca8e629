"""A network for rows: their features, standardised, and then a list of layers."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .. import inference
from ..answers import Floats
from ..layers import Layers

_MOST_CODES = 100  # a column's rarer categories share the last of these


def _fences(values: Floats) -> tuple[float, float]:
    """Beyond these, a slip or a long tail would set the scale, and flatten all the other values.

    Each value counts once, so that neither many zeros nor many a 9999 moves them.
    """
    distinct = np.unique(values[np.isfinite(values)])
    if len(distinct) < 3:
        return -np.inf, np.inf
    quarter = (len(distinct) + 1) // 4
    low, high = distinct[quarter], distinct[-1 - quarter]
    reach = 12 * (high - low or np.diff(distinct).min())
    return float(low - reach), float(high + reach)


class Mlp(nn.Module):
    centre: Tensor
    scale: Tensor

    def __init__(
        self,
        classes: int,
        levels: Sequence[int],
        gaps: Sequence[int],
        layers: Sequence[Mapping[str, Any]],
        init: str,
    ) -> None:
        """`levels` is 0 for a quantity. Those in `gaps` were sometimes missing, and get a flag."""
        super().__init__()
        numbers = [place for place, count in enumerate(levels) if not count]
        codes = [
            (p, code) for p, count in enumerate(levels) for code in range(min(count, _MOST_CODES))
        ]
        self.numbers, self.gaps, self.places, self.codes = (
            nn.Buffer(torch.tensor(values, dtype=torch.long), persistent=False)
            for values in (
                numbers,
                gaps,
                [place for place, _ in codes],
                [code for _, code in codes],
            )
        )
        self.register_buffer("centre", torch.zeros(len(numbers)))
        self.register_buffer("scale", torch.ones(len(numbers)))
        self.layers = Layers(classes, [len(numbers) + len(gaps) + len(codes)], layers, init)

    def standardise(self, features: Floats) -> None:
        """Rows come group by group, so the samples are taken from all through them."""
        sample = torch.tensor(features[:: len(features) // 50_000 or 1])
        numbers = sample[:, self.numbers].double()
        for column in numbers.T:
            column.clamp_(*_fences(column[:: len(column) // 10_000 or 1].numpy()))
        centre = numbers.nanmean(0).nan_to_num()
        deviation = (numbers - centre).square().nanmean(0).sqrt()
        self.centre.copy_(centre)
        self.scale.copy_(torch.where(deviation > 1e-30, 1 / deviation, 0))

    def forward(self, features: Tensor, mirrored: Tensor | None = None) -> Tensor:
        numbers = ((features[:, self.numbers] - self.centre) * self.scale).nan_to_num().clamp(-6, 6)
        gaps = features[:, self.gaps].isnan()
        codes = features[:, self.places].clamp(max=_MOST_CODES - 1) == self.codes
        logits: Tensor = self.layers(torch.cat([numbers, gaps.float(), codes.float()], 1))
        return logits

    def logits(self, features: Floats) -> Floats:
        def inputs(index: Tensor) -> Tensor:
            return torch.from_numpy(features[index.numpy()]).to(self.centre.device)

        return inference.outputs(self, inputs, len(features)).numpy()
