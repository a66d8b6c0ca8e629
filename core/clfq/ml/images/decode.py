"""The one way from an image file's bytes to pixels, for training and prediction alike."""

import math
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from .. import BadInput
from ..devices import in_threads
from . import duplicates, formats
from .formats import Levels, Picture

VERSION = 1  # raise it when the pixels would change: cached ones are keyed by it

_BLACK = 16  # of 255
_HUGE_PIXELS = 30_000_000
_one_huge_image = threading.Lock()

Pixels = NDArray[np.uint8]


@dataclass(frozen=True)
class Decoding:
    size: int
    fit: str = "squash"
    filter: str = "bilinear"
    enlarge: bool = True
    frame: int | str | None = None
    levels: Levels | None = None  # for images of over 8 bits; None is their type's whole range

    @property
    def is_plain(self) -> bool:
        return (self.fit, self.filter, self.enlarge) == ("squash", "bilinear", True)

    def at_frame(self, frame: int | str | None) -> Self:
        """With this frame in place of the model's own, if one is given."""
        return self if frame is None else replace(self, frame=frame)


class Decoded(NamedTuple):
    pixels: Pixels  # [image, row, column, RGB]; zeros, never to be used, where there is an error
    thumbnails: Pixels  # for finding copies, when asked for
    errors: list[str | None]
    shapes: list[tuple[int, int]]  # each original's width and height
    extremes: list[tuple[float, float] | None]


def suited_levels(extremes: Iterable[Sequence[float]]) -> Levels:
    """One scale for a dataset's deep images. Its ends are round, so new images seldom move them."""
    lows, highs = map(sorted, zip(*extremes, strict=True))
    strays = len(lows) // 200  # a few files in other units must not flatten the rest
    low, high = lows[strays], highs[-1 - strays]
    step = 2.0 ** math.ceil(math.log2(((high - low) or abs(high) or 1) / 8))
    black = step * math.floor(low / step)
    return [black, max(step * math.ceil(high / step), black + step)]


def scales(shape: tuple[float, float], how: Decoding) -> tuple[float, float]:
    """How much the width and the height are multiplied by."""
    x, y = how.size / shape[0], how.size / shape[1]
    x, y = {"squash": (x, y), "crop": (max(x, y),) * 2, "pad": (min(x, y),) * 2}[how.fit]
    return (x, y) if how.enlarge else (min(x, 1), min(y, 1))


def _fitted(picture: Picture, how: Decoding) -> Pixels:
    left, top, right, bottom = picture.box
    x, y = scales(picture.shape, how)
    wanted = picture.shape[0] * x, picture.shape[1] * y
    width, height = (max(1, min(how.size, round(side))) for side in wanted)
    cut_x = (right - left) * max(0, 1 - how.size / wanted[0]) / 2
    cut_y = (bottom - top) * max(0, 1 - how.size / wanted[1]) / 2
    box = (left + cut_x, top + cut_y, right - cut_x, bottom - cut_y)
    pixels = formats.resized(picture, (width, height), how.filter, box)
    if (width, height) == (how.size, how.size):
        return pixels
    white = np.full((how.size, how.size, 3), 255, np.uint8)
    white[(how.size - height) // 2 :, (how.size - width) // 2 :][:height, :width] = pixels
    return white


def preview(data: bytes, how: Decoding) -> tuple[Image.Image, tuple[int, int]]:
    """The picture before it is fitted, small enough to show, and its original size."""
    picture = formats.read(data, 128, how.frame, how.levels)
    (image := picture.image).thumbnail((256, 256))
    return image, picture.shape


def _read(data: bytes, how: Decoding) -> Picture:
    # A JPEG decoded small has been averaged, which is not what "nearest" asks for.
    least_side = None if how.filter == "nearest" else max(how.size, 2 * duplicates.SIDE)
    return formats.read(data, least_side, how.frame, how.levels)


def _memory_turn(data: bytes, how: Decoding) -> AbstractContextManager[object]:
    """Threads take turns at images that fill hundreds of megabytes once decoded."""
    if len(data) > 100_000 and (how.filter == "nearest" or not data.startswith(b"\xff\xd8")):
        with suppress(Exception):
            if math.prod(formats.open_image(data).size) > _HUGE_PIXELS:
                return _one_huge_image
    return nullcontext()


def _check_lit(picture: Picture, low: float, high: float) -> None:
    """A sensor's 12 bits in a 16-bit file are all but black on that type's whole range."""
    if low < high and np.quantile(np.asarray(picture.image), 0.9995) <= _BLACK:  # hot pixels aside
        raise BadInput(
            f"it has over 8 bits, and values of only {low:g} to {high:g}, which this model would "
            "see as black: convert it to 8 bits, as the training images were"
        )


def _reason(error: Exception) -> str:
    if isinstance(error, BadInput):
        return str(error)
    return "the file is cut short" if "truncated" in str(error).lower() else f"damaged: {error}"


def decode_all(
    files: Sequence[bytes],
    how: Decoding,
    threads: int = 1,
    tick: Callable[[], None] = lambda: None,
    *,
    thumbnails: bool = False,
    for_model: bool = False,
) -> Decoded:
    """`for_model` says that `how` is a trained model's, whose levels can no longer be chosen."""
    count = len(files)
    found = Decoded(
        np.zeros((count, how.size, how.size, 3), np.uint8),
        np.zeros((0, duplicates.LENGTH), np.uint8),
        [None] * count,
        [(0, 0)] * count,
        [None] * count,
    )
    shrunk = [duplicates.NO_PICTURE] * count

    def one(row: int, data: bytes) -> None:
        picture = _read(data, how)
        if for_model and picture.extremes and not how.levels:
            _check_lit(picture, *picture.extremes)
        found.pixels[row] = pixels = _fitted(picture, how)
        found.shapes[row], found.extremes[row] = picture.shape, picture.extremes
        if thumbnails:
            shrunk[row] = duplicates.shrunk(picture, pixels if how.is_plain else None)

    def guarded(row: int) -> None:
        tick()
        data = files[row]  # which may read it; a failure to is no fault of the file's
        try:
            with _memory_turn(data, how):
                one(row, data)
        except (MemoryError, ImportError):
            raise
        except Exception as error:  # a damaged file makes a decoder raise almost anything
            found.errors[row] = _reason(error)

    in_threads(guarded, count, threads)
    return found._replace(thumbnails=duplicates.as_thumbnails(shrunk)) if thumbnails else found
