"""One split's images as the trainer's batches."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..rows import Rows
from .augment import Augment


class ImageExamples:
    def __init__(
        self, rows: Rows, labels: Sequence[int], augment: Augment, device: torch.device
    ) -> None:
        self.labels = torch.tensor(labels, dtype=torch.long)
        self._rows = rows
        self._augment = augment
        self.device = device
        self._resident: Tensor | None = None
        if device.type == "cuda" and rows.nbytes < torch.cuda.mem_get_info(device)[0] // 4:
            resident = torch.empty(
                (len(rows), *rows[:1].shape[1:]), dtype=torch.uint8, device=device
            )
            for start in range(0, len(rows), 1024):
                resident[start : start + 1024] = torch.from_numpy(rows[start : start + 1024])
            self._resident = resident

    def plain(self, index: Tensor) -> Tensor:
        if self._resident is not None:
            pixels = self._resident[index.to(self.device, non_blocking=True)]
        else:
            pixels = torch.from_numpy(self._rows[index.numpy()])
            if self.device.type == "cuda":
                pixels = pixels.pin_memory()
            pixels = pixels.to(self.device, non_blocking=self.device.type == "cuda")
        return pixels.permute(0, 3, 1, 2)

    def sample(self) -> Tensor:
        """About two million pixels' worth of images, picked at random."""
        count = max(4, 2**21 * 3 * len(self._rows) // self._rows.nbytes)
        return self.plain(torch.randperm(len(self._rows))[:count])

    def augmented(self, index: Tensor, epoch: int, progress: float) -> tuple[Tensor, ...]:
        # Each image is mirrored every other epoch. The views fade to the plain images at the end,
        # so that a detail at the very edge is learnt too.
        mirrored = ((index + epoch) % 2).float().to(self.device)
        strength = min(1.0, (1 - progress) / 0.2)
        images = self.plain(index)
        # Early steps learn coarse features just as well from smaller, cheaper images.
        side = images.shape[-1]
        side = side * 3 // 4 if side >= 64 and progress < 0.6 else side
        return self._augment(images, mirrored, strength, side), mirrored
