"""The one way from an image file's bytes to pixels, for training and prediction alike."""

import io
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from .. import Refusal

VERSION = 1  # raise it when the pixels would change: cached ones are keyed by it

# Pillow would hand some other formats to outside programs, such as EPS to Ghostscript.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "AVIF", "JPEG2000", "PPM")

Pixels = NDArray[np.uint8]


@dataclass(frozen=True)
class Decoding:
    size: int


class Decoded(NamedTuple):
    pixels: Pixels  # [image, row, column, RGB]; zeros, never to be used, where there is an error
    errors: list[str | None]
    shapes: list[tuple[int, int]]  # each original's width and height


def open_image(data: bytes) -> Image.Image:
    """Read the header alone."""
    if not data:
        raise Refusal("the file is empty")
    try:
        return Image.open(io.BytesIO(data), formats=_FORMATS)
    except UnidentifiedImageError:
        raise Refusal("not an image") from None


def decode(data: bytes, how: Decoding) -> tuple[Pixels, tuple[int, int]]:
    image = open_image(data)
    shape = image.size
    image.draft(None, (how.size, how.size))  # a JPEG decodes at 1/2, 1/4 or 1/8 for little work
    ImageOps.exif_transpose(image, in_place=True)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    resized = image.convert("RGB").resize((how.size, how.size), Image.Resampling.BILINEAR)
    return np.asarray(resized), shape


def decode_all(
    files: Sequence[bytes], how: Decoding, threads: int, tick: Callable[[], None] = lambda: None
) -> Decoded:
    pixels = np.zeros((len(files), how.size, how.size, 3), np.uint8)
    decoded = Decoded(pixels, [None] * len(files), [(0, 0)] * len(files))

    def fill(rows: range) -> None:
        for row in rows:
            tick()
            try:
                pixels[row], decoded.shapes[row] = decode(files[row], how)
            except MemoryError:
                raise
            except Exception as error:  # a damaged file makes Pillow raise almost anything
                decoded.errors[row] = str(error) or type(error).__name__

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(fill, (range(first, len(files), threads) for first in range(threads))))
    return decoded
