"""One split's inputs as the trainer's batches: images, or the features of a trunk or a table."""

from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from .images.augment import Augment
from .rows import Rows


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
        if self._resident is not None:
            inputs = self._resident[index.to(self.device)]
        else:
            inputs, cuda = torch.from_numpy(self._rows[index.numpy()]), self.device.type == "cuda"
            inputs = (inputs.pin_memory() if cuda else inputs).to(self.device, non_blocking=cuda)
        return inputs.permute(0, 3, 1, 2) if inputs.ndim == 4 else inputs

    def sample(self) -> Tensor:
        """About 6 MB of inputs, from all through the split."""
        count = max(4, 6 * 2**20 * len(self._rows) // self._rows.nbytes)
        return self.plain(torch.arange(0, len(self._rows), len(self._rows) // count or 1))

    def augmented(
        self, index: Tensor, augment: Augment, epoch: int, progress: float
    ) -> tuple[Tensor, Tensor | None]:
        """The inputs, and which of them are mirrored: each is, every other epoch."""
        if augment == Augment():
            return self.plain(index), None
        mirrored = ((index + epoch) % 2 * augment.flip).float().to(self.device)
        return augment(self.plain(index), mirrored, progress), mirrored
