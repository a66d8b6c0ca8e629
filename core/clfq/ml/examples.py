"""One split's inputs as the trainer's batches: images, or the features of a trunk or a table."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from .devices import ahead
from .rows import Rows

_AHEAD = 4  # batches on their way to a GPU that cannot hold them all


class Examples:
    def __init__(self, rows: Rows | NDArray[Any], labels: ArrayLike, device: torch.device) -> None:
        self.labels = torch.tensor(np.asarray(labels), dtype=torch.long)
        self.device = device
        self._rows = rows
        self._resident: Tensor | None = None

    def settle(self) -> None:
        """Keep all the inputs on the device, if they take little of its memory."""
        cuda = self.device.type == "cuda"
        room = torch.cuda.mem_get_info(self.device)[0] // 4 if cuda else 2**26
        if self._resident is None and self._rows.nbytes < room:
            first = torch.from_numpy(self._rows[:1])
            resident = first.new_empty((len(self._rows), *first.shape[1:]), device=self.device)
            for start in range(0, len(self._rows), 1024):
                resident[start : start + 1024] = torch.from_numpy(self._rows[start : start + 1024])
            self._resident = resident

    def plain(self, index: Tensor) -> Tensor:
        if self._resident is None:
            return self._placed(self._gathered(index))
        return self._placed(self._resident[index.to(self.device)])

    def _gathered(self, index: Tensor) -> Tensor:
        inputs = torch.from_numpy(self._rows[index.numpy()])
        return inputs.pin_memory() if self.device.type == "cuda" else inputs

    def _placed(self, inputs: Tensor) -> Tensor:
        inputs = inputs.to(self.device, non_blocking=self.device.type == "cuda")
        return inputs.permute(0, 3, 1, 2) if inputs.ndim == 4 else inputs

    def feed(self, batches: Sequence[Tensor]) -> Iterator[tuple[Tensor, Tensor]]:
        """Each batch's index and inputs, on the device. After the first, none waits for it."""
        if not batches:
            return
        indexes = torch.cat(list(batches)).to(self.device).split(list(map(len, batches)))
        if self._resident is not None or self.device.type == "cpu":
            yield from ((index, self.plain(index)) for index in indexes)
            return
        coming = map(self._placed, ahead(self._gathered, batches, _AHEAD))
        yield from zip(indexes, coming, strict=True)

    def sample(self) -> Tensor:
        """About 6 MB of inputs, from all through the split."""
        count = max(4, 6 * 2**20 * len(self._rows) // self._rows.nbytes)
        return self.plain(torch.arange(0, len(self._rows), len(self._rows) // count or 1))
