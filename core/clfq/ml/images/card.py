"""Decoding JPEGs in batches on the GPU, where that proves quicker than the cores, and as true."""

import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress

import torch
from torch import Tensor
from torch.nn import functional

from ..devices import usual_threads
from . import formats
from .decode import Decoding, decode_all

_TRIAL = 64  # files, the fewest that say which way is quicker
_MOST_PIXELS = 2**22  # the cores decode a larger JPEG at a fraction of its size, which is quicker
_AT_ONCE = 256
_MOST_GAP = 2.0  # grey levels on average, from the pixels that training saw


def _is_plain(data: bytes) -> bool:
    """Whole, and of a kind on which decoders have nothing to differ about."""
    shape = formats.plain_jpeg_shape(data) if data.endswith(b"\xff\xd9") else None
    return shape is not None and shape[0] * shape[1] <= _MOST_PIXELS


class Decoder:
    """From files to [image, RGB, row, column] on a device, and their errors.

    On a GPU it has a stream of its own, so that a network can run meanwhile. Keep the images until
    the card has finished with them, as that stream would reuse their memory.
    """

    def __init__(self, device: torch.device, on_card: bool | None = None) -> None:
        self.device = device
        self._on_card = on_card if device.type == "cuda" else bool(on_card)
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None

    def __call__(
        self, files: Sequence[bytes], how: Decoding, tick: Callable[[], None] = lambda: None
    ) -> tuple[Tensor, list[str | None]]:
        with torch.cuda.stream(self._stream) if self._stream else nullcontext():
            found = self._quickest(files, how, tick)
        self._wait()
        return found

    def _wait(self) -> None:
        if self._stream:
            self._stream.synchronize()

    def _quickest(
        self, files: Sequence[bytes], how: Decoding, tick: Callable[[], None]
    ) -> tuple[Tensor, list[str | None]]:
        if how.is_plain:
            if self._on_card is None and len(files) >= _TRIAL:
                self._on_card = self._card_wins(files[:_AT_ONCE], how)
            if self._on_card:
                with suppress(RuntimeError):  # one damaged file fails the card's whole batch
                    return self._with_card(files, how)
        return self._with_cores(files, how, tick)

    def _with_cores(
        self, files: Sequence[bytes], how: Decoding, tick: Callable[[], None] = lambda: None
    ) -> tuple[Tensor, list[str | None]]:
        decoded = decode_all(files, how, usual_threads(), tick, for_model=True)
        return torch.from_numpy(decoded.pixels).to(self.device).permute(0, 3, 1, 2), decoded.errors

    def _with_card(self, files: Sequence[bytes], how: Decoding) -> tuple[Tensor, list[str | None]]:
        from torchvision.io import ImageReadMode, decode_jpeg

        shape = len(files), how.size, how.size, 3
        images = torch.empty(shape, dtype=torch.uint8, device=self.device).permute(0, 3, 1, 2)
        errors: list[str | None] = [None] * len(files)
        plain = [row for row, data in enumerate(files) if _is_plain(data)]
        for rows in (plain[start : start + _AT_ONCE] for start in range(0, len(plain), _AT_ONCE)):
            encoded = [torch.frombuffer(bytearray(files[row]), dtype=torch.uint8) for row in rows]
            self._wait()  # torchvision writes to freed memory without waiting for its last use
            resized = [
                functional.interpolate(
                    image[None].float(), shape[1:3], mode="bilinear", antialias=True
                )
                for image in decode_jpeg(encoded, ImageReadMode.RGB, self.device)
            ]
            images[rows] = torch.cat(resized).round().to(torch.uint8)
        if rest := sorted(set(range(len(files))) - set(plain)):
            images[rest], theirs = self._with_cores([files[row] for row in rest], how)
            for row, error in zip(rest, theirs, strict=True):
                errors[row] = error
        return images, errors

    def _card_wins(self, files: Sequence[bytes], how: Decoding) -> bool:
        def timed(way: Callable[..., tuple[Tensor, object]]) -> tuple[float, Tensor]:
            way(files[:4], how)
            start, images = time.perf_counter(), way(files, how)[0]
            self._wait()
            return time.perf_counter() - start, images.float()

        try:
            (card, ours), (cores, theirs) = timed(self._with_card), timed(self._with_cores)
        except (RuntimeError, ImportError):  # no nvJPEG in this build
            return False
        return card < cores and float((ours - theirs).abs().mean()) <= _MOST_GAP
