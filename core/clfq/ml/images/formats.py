"""From an image file of any format, depth or orientation to one upright 8-bit picture."""

import io
import re
import struct
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from math import ceil
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageChops, UnidentifiedImageError
from torch.nn import functional

from .. import BadInput

MAX_PIXELS = 256_000_000
_COPIED_PIXELS = 2**24  # a second copy of a larger image takes too much memory

# Pillow would hand some other formats to outside programs, such as EPS to Ghostscript.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "AVIF", "JPEG2000", "PPM")
_TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_SEGMENT = re.compile(rb"\xff[\xe0-\xef\xfe\xda\xdb\xdd\xc0-\xc4]")
_LOSSY, _LOSSLESS, _EXIF, _SCAN = (0xC0, 0xC1, 0xC2), 0xC3, 0xE1, 0xDA
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

_FILTERS = {
    "nearest": Image.Resampling.NEAREST,
    "area": Image.Resampling.BOX,
    "bilinear": Image.Resampling.BILINEAR,
    "bicubic": Image.Resampling.BICUBIC,
    "lanczos": Image.Resampling.LANCZOS,
}

Raster = Image.Image | NDArray[np.uint8]  # RGB or L, as whichever its decoder gave
Box = tuple[float, float, float, float]
Levels = Sequence[float]  # the values that become black and white


class Picture(NamedTuple):
    raster: Raster
    box: Box  # the picture's place in `raster`: a JPEG decoded small is a little too large
    shape: tuple[int, int]  # the original's width and height, upright
    extremes: tuple[float, float] | None = None  # its values' range, if they are over 8 bits

    @property
    def image(self) -> Image.Image:
        return Image.fromarray(self.raster) if isinstance(self.raster, np.ndarray) else self.raster


@cache
def _allow_large_images() -> None:
    """Our own limit is above Pillow's, which refuses a 200-megapixel phone's photos."""
    if Image.MAX_IMAGE_PIXELS:
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
    warnings.simplefilter("ignore", Image.DecompressionBombWarning)


def _check_size(pixels: int) -> None:
    if pixels > MAX_PIXELS:
        raise BadInput(f"larger than the limit of {MAX_PIXELS // 10**6} megapixels")


def open_image(data: bytes) -> Image.Image:
    """Read the header alone."""
    if not data:
        raise BadInput("the file is empty")
    _allow_large_images()
    formats: tuple[str, ...] = _FORMATS
    if data[4:8] == b"ftyp" and data[8:11] != b"avi":
        from pi_heif import register_heif_opener

        register_heif_opener()
        formats = ("AVIF", "HEIF")
    try:
        image = Image.open(io.BytesIO(data), formats=formats)
    except UnidentifiedImageError:
        raise BadInput("not an image") from None
    except Image.DecompressionBombError:
        _check_size(MAX_PIXELS + 1)
        raise
    _check_size(image.width * image.height)
    return image


def read(
    data: bytes, least_side: int | None, frame: int | str | None, levels: Levels | None
) -> Picture:
    """With `least_side`, a JPEG is decoded at 1/2, 1/4 or 1/8 where that leaves enough pixels."""
    if data[:4] in _TIFF_MAGIC:
        return _from_stack(list(_tiff_frames(data, levels)), frame)
    if picture := _plain_jpeg(data, least_side):
        return picture
    image = open_image(data)
    if image.format == "PNG" and data[24] == 16:  # Pillow keeps only the top byte of colour
        from imagecodecs import png_decode

        return _from_values(png_decode(data), levels, orientation(image))
    if image.mode.startswith(("I", "F")):
        return _from_values(np.asarray(image), levels, orientation(image))
    shape = image.size
    # libjpeg cannot scale a lossless JPEG, and writes past the end of a buffer that expects it to.
    least_side = None if _LOSSLESS in _jpeg_segments(data) else least_side
    drafted = image.draft(None, (least_side, least_side)) if least_side else None
    return _from_image(image, shape, drafted[1] if drafted else None)


def _jpeg_segments(data: bytes) -> dict[int, int]:
    """Where each kind of a JPEG's segments begins, by its marker, as far as they are ordinary."""
    at, found = 2, {}
    while _SCAN not in found and _SEGMENT.match(data, at):
        found[data[at + 1]] = at
        at += 2 + int.from_bytes(data[at + 2 : at + 4])
    return found


def plain_jpeg_shape(data: bytes) -> tuple[int, int] | None:
    """The width and height of an upright JPEG in colour, on which all decoders agree.

    Pillow reads a header in Python, and so slowly that many threads would queue for it.
    """
    segments = _jpeg_segments(data) if data.startswith(b"\xff\xd8") else {}
    frames = [at for marker, at in segments.items() if marker in _LOSSY]
    if frames and _SCAN in segments:
        with suppress(Exception):  # Pillow will say what is wrong with it
            bits, height, width, colours = struct.unpack_from(">BHHB", data, frames[0] + 4)
            upright = _EXIF not in segments or orientation(open_image(data)) == 1
            if (bits, colours) == (8, 3) and upright and min(width, height) >= 16:
                return width, height
    return None


def _plain_jpeg(data: bytes, least_side: int | None) -> Picture | None:
    """The pixels that Pillow would give, with two copies fewer. Any flaw is left to Pillow."""
    if shape := plain_jpeg_shape(data):
        spare = min(shape) // least_side if least_side else 1
        scale = next((scale for scale in (8, 4, 2) if scale <= spare), 1)
        width, height = shape[0] / scale, shape[1] / scale
        if width * height <= _COPIED_PIXELS and shape[0] * shape[1] <= MAX_PIXELS:
            with suppress(ImportError, ValueError):
                from simplejpeg import decode_jpeg

                raster = decode_jpeg(data, min_height=ceil(height), min_width=ceil(width))
                return Picture(raster, (0, 0, width, height), shape)
    return None


def resized(picture: Picture, size: tuple[int, int], filter: str, box: Box) -> NDArray[np.uint8]:
    """The part of a picture in `box`, as RGB. torch has Pillow's bilinear filter, vectorised."""
    left, top, right, bottom = (round(edge) for edge in box)
    # torch cannot crop by a part of a pixel.
    if filter != "bilinear" or max(box[:2]) >= 1 or right * bottom > _COPIED_PIXELS:
        return np.asarray(picture.image.resize(size, _FILTERS[filter], box).convert("RGB"))
    whole = picture.raster if isinstance(picture.raster, np.ndarray) else np.array(picture.raster)
    part = np.atleast_3d(whole)[top : max(bottom, top + 1), left : max(right, left + 1)]
    # Each of torch's operations gives up Python's lock, and must then queue for it.
    planes = torch.from_numpy(part.reshape(1, *part.shape).transpose(0, 3, 1, 2))
    found = functional.interpolate(planes, size[::-1], mode="bilinear", antialias=True)
    pixels: NDArray[np.uint8] = found.numpy()[0].transpose(1, 2, 0)
    return pixels if whole.ndim == 3 else pixels.repeat(3, 2)


def orientation(image: Image.Image) -> int:
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except (SyntaxError, ValueError, TypeError):  # damaged metadata does not spoil the pixels
        return 1


def _from_image(
    image: Image.Image,
    shape: tuple[int, int] | None = None,
    box: Box | None = None,
    turn: int | None = None,
) -> Picture:
    image.load()  # first, since Pillow turns a TIFF as it loads it
    turn = turn or orientation(image)
    shape = shape or image.size
    width, height = box[2:] if box else image.size
    if image.has_transparency_data:
        layer = image if image.mode == "RGBA" else image.convert("RGBA")
        image = Image.new("RGB", image.size, "white")
        image.paste(layer, mask=layer)
    elif image.mode not in ("RGB", "L"):
        image = image.convert("RGB")

    if turn in _TURNS:
        image = image.transpose(_TURNS[turn])
    if turn in (5, 6, 7, 8):
        shape, width, height = (shape[1], shape[0]), height, width
    left = image.width - width if turn in (2, 3, 6, 7) else 0
    top = image.height - height if turn in (3, 4, 7, 8) else 0
    return Picture(image, (left, top, left + width, top + height), shape)


def _extremes(values: NDArray[Any]) -> tuple[float, float]:
    """The range of the values, less hot or dead pixels and those that stand for no data."""
    step = int((values.size / 250_000) ** 0.5) + 1
    sample = values[::step, ::step].ravel()
    sample = sample[np.abs(sample) < 1e30] if sample.dtype.kind == "f" else sample
    if not sample.size:
        return 0.0, 0.0
    strays = -(-sample.size // 2000) if sample.size >= 64 else 0
    ordered = np.partition(sample, [strays, sample.size - 1 - strays])
    return float(ordered[strays]), float(ordered[-1 - strays])


def _from_values(values: NDArray[Any], levels: Levels | None, turn: int) -> Picture:
    """From grey or RGB of any depth, with or without alpha."""
    if values.dtype == np.uint8:
        return _from_image(Image.fromarray(values), turn=turn)
    full = np.iinfo(values.dtype).max if values.dtype.kind in "iu" else 1
    full = 65535 if values.dtype == np.int32 else full  # Pillow's way to hold 16 bits
    values = np.atleast_3d(values)
    colours = values.shape[2] - (values.shape[2] in (2, 4))
    colour, alpha = values[..., :colours], values[..., colours:]
    extremes = _extremes(colour)

    def eight_bits(part: NDArray[Any], black: float, white: float) -> NDArray[np.uint8]:
        scaled: NDArray[np.float32] = part.astype(np.float32).clip(black, white)
        scaled -= black
        scaled *= 255 / (white - black)
        return np.nan_to_num(scaled, copy=False).round(out=scaled).astype(np.uint8)

    channels = np.dstack([eight_bits(colour, *(levels or (0, full))), eight_bits(alpha, 0, full)])
    image = Image.fromarray(channels[..., 0] if channels.shape[2] == 1 else channels)
    return _from_image(image, turn=turn)._replace(extremes=extremes)


def _tiff_frames(data: bytes, levels: Levels | None) -> Iterator[Callable[[], Picture]]:
    """A way to read each page or, where a page has more than colour and alpha, each channel."""
    from tifffile import PHOTOMETRIC, TiffFile

    last: dict[int, NDArray[Any]] = {}

    def with_pillow(page: Any) -> Picture:
        image = open_image(data)
        image.seek(page.index)
        return _from_image(image)

    def with_tifffile(page: Any, depth: int, channel: int | None) -> Picture:
        if page.index not in last:
            last.clear()
            planes = np.moveaxis(page.asarray(squeeze=False), 0, -1)
            last[page.index] = planes.reshape(*planes.shape[:3], -1)
        values = last[page.index][depth]
        values = (
            values[..., channel or 0] if channel is not None or values.shape[2] == 1 else values
        )
        if page.photometric == PHOTOMETRIC.MINISWHITE:
            values = ~values if values.dtype.kind == "u" else -values
        return _from_values(values, levels, int(page.tags.valueof(274, 1)))

    pages: list[Any] = list(TiffFile(io.BytesIO(data)).pages)
    for page in [p for p in pages if not (p.is_reduced or p.is_mask)] or pages:
        _check_size(page.size // min(page.samplesperpixel, 4))
        grey = page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
        colours = 1 if grey else 4 if page.photometric == PHOTOMETRIC.SEPARATED else 3
        alpha = len(page.extrasamples) == 1 and page.extrasamples[0] != 0
        channels = range(page.samplesperpixel) if page.samplesperpixel > colours + alpha else None
        deep = page.bitspersample > 8 and (grey or page.photometric == PHOTOMETRIC.RGB)
        if channels or deep or page.imagedepth > 1:
            for depth in range(page.imagedepth):
                yield from (partial(with_tifffile, page, depth, c) for c in channels or [None])
        else:
            yield partial(with_pillow, page)


def _from_stack(frames: Sequence[Callable[[], Picture]], frame: int | str | None) -> Picture:
    if not frames:
        raise BadInput("not an image")
    if len(frames) == 1:
        return frames[0]()
    if frame is None:
        raise BadInput(
            "a stack of pages or channels: save one by itself, or submit a job with --frame N "
            "(from 0) or --frame max"
        )
    if isinstance(frame, int):
        if frame >= len(frames):
            raise BadInput(f"has only {len(frames)} frames, so no --frame {frame}")
        return frames[frame]()

    brightest = frames[0]()
    for other in (read_frame() for read_frame in frames[1:]):
        mode = "L" if brightest.image.mode == other.image.mode == "L" else "RGB"
        both = brightest.image.convert(mode), other.image.convert(mode).resize(brightest.image.size)
        values = [*(brightest.extremes or ()), *(other.extremes or ())]
        extremes = (min(values), max(values)) if values else None
        brightest = brightest._replace(raster=ImageChops.lighter(*both), extremes=extremes)
    return brightest
