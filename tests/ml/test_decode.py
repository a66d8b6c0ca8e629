"""Images as users really have them."""

import io
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from clfq.ml.images import formats
from clfq.ml.images.card import Decoder
from clfq.ml.images.decode import Decoding, decode_all, suited_levels
from support.heic import RED_HEIC
from support.pictures import encoded, photo

RED, WHITE = (255, 0, 0), (255, 255, 255)
# How a camera stores an upright picture, for each EXIF orientation.
STORED = dict(enumerate([None, 0, 3, 1, 5, 2, 6, 4], 1))


def pixels(data, size=32, **how):
    found = decode_all([data], Decoding(size, **how))
    assert found.errors == [None]
    return found.pixels[0].astype(int)


def error(data, **how):
    return decode_all([data], Decoding(8, **how)).errors[0]


def tiff(values, **options):
    file = io.BytesIO()
    tifffile.imwrite(file, values, **options)
    return file.getvalue()


def turned(image, orientation, format, **options):
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = image if orientation == 1 else image.transpose(STORED[orientation])
    return encoded(stored, format, exif=exif.tobytes(), **options)


@pytest.mark.parametrize("orientation", STORED)
@pytest.mark.parametrize("fit", ["squash", "crop", "pad"])
def test_exif_orientation_gives_the_upright_pixels(orientation, fit):
    image = photo(0, (603, 401))
    upright = pixels(encoded(image), fit=fit)
    for format in ("PNG", "TIFF"):
        assert np.array_equal(pixels(turned(image, orientation, format), fit=fit), upright)
    jpeg = turned(image, orientation, "JPEG", quality=98, subsampling=0)
    assert np.abs(pixels(jpeg, fit=fit) - upright).max() <= 4


def test_damaged_files_are_named_and_the_rest_are_read():
    good = [encoded(photo(number), "JPEG") for number in range(10)]
    found = decode_all([*good, good[0][: len(good[0]) // 2], b"", b"<html>"], Decoding(16), 2)
    assert found.errors == [None] * 10 + [
        "the file is cut short",
        "the file is empty",
        "not an image",
    ]


@given(st.sampled_from(["PNG", "JPEG", "TIFF", "GIF", "WEBP", "BMP"]), st.data())
def test_no_damage_raises(format, data):
    file = bytearray(encoded(photo(1, (24, 16)), format))
    file[data.draw(st.integers(0, 120))] = data.draw(st.integers(0, 255))
    found = decode_all([bytes(file[: data.draw(st.integers(1, len(file)))])], Decoding(8))
    assert bool(found.errors[0]) != (min(found.shapes[0]) > 0)


def test_a_cmyk_jpeg_is_still_red():
    cmyk = encoded(Image.new("CMYK", (200, 200), (0, 255, 255, 0)), "JPEG")
    assert np.abs(pixels(cmyk) - RED).max() <= 3


def test_transparency_becomes_white_in_every_mode():
    shape = Image.new("L", (32, 32))
    ImageDraw.Draw(shape).rectangle([8, 8, 20, 24], fill=255)
    black = Image.new("L", (32, 32))
    palette = shape.point(lambda value: value // 255).convert("P")
    palette.putpalette([0] * 6)
    files = [
        encoded(Image.merge("RGBA", [black, black, black, shape])),
        encoded(Image.merge("LA", [black, shape])),
        encoded(palette, transparency=0),
        encoded(Image.merge("LA", [black, shape]), "TIFF"),
        imagecodecs.png_encode(np.dstack([black, shape]).astype(np.uint16) * 257),
    ]
    for file in files:
        assert np.array_equal(pixels(file), np.dstack([255 - np.asarray(shape)] * 3))


DEEP = {
    "grey png": lambda values: encoded(Image.fromarray(values)),
    "colour png": lambda values: imagecodecs.png_encode(np.dstack([values] * 3)),
    "pgm": lambda values: encoded(Image.fromarray(values), "PPM"),
    "grey tiff": lambda values: tiff(values, compression="lzw"),
    "big-endian tiff": lambda values: tiff(values, byteorder=">"),
    "colour tiff": lambda values: tiff(np.dstack([values] * 3), photometric="rgb"),
    "float tiff": lambda values: tiff(values.astype(np.float32) / 1e6),
    "signed tiff": lambda values: tiff((values // 2).astype(np.int16) - 1000),
}


@pytest.mark.parametrize("save", DEEP.values(), ids=DEEP)
@pytest.mark.parametrize("values", [(10_000, 50_000), (300, 4000), (29_000, 31_000)])
def test_deep_images_get_usable_contrast_on_one_scale(save, values):
    files = [save(np.full((8, 8), value, np.uint16)) for value in values]
    levels = suited_levels(decode_all(files, Decoding(8)).extremes)
    dark, light = (np.unique(pixels(file, levels=levels)) for file in files)
    assert len(dark) == len(light) == 1
    assert light[0] - dark[0] > 150


def test_a_hot_pixel_or_a_no_data_value_does_not_flatten_the_scale():
    ramp = np.arange(4096).reshape(64, 64)
    hot, holed = ramp.astype(np.uint16), ramp.astype(np.float32)
    hot[3, 3], holed[:9] = 65535, -3.4e38
    assert suited_levels(decode_all([tiff(hot), tiff(holed)], Decoding(8)).extremes) == [0, 4096]
    assert pixels(tiff(holed), 64, levels=[0, 4096])[[0, 32], 0, 0].tolist() == [0, 128]


@pytest.mark.parametrize("format", ["WEBP", "AVIF", "BMP", "GIF", "TIFF", "JPEG2000", "PPM"])
def test_formats(format):
    assert np.abs(pixels(encoded(Image.new("RGB", (64, 48), RED), format)) - RED).max() <= 3


def test_heic():
    assert np.abs(pixels(RED_HEIC) - RED).max() <= 6


@pytest.mark.parametrize("format", ["GIF", "WEBP", "PNG", "MPO"])
def test_an_animation_gives_its_first_frame(format):
    red, blue = (Image.new("RGB", (32, 32), colour) for colour in ("red", "blue"))
    file = encoded(red, format, save_all=True, append_images=[blue])
    assert np.abs(pixels(file) - RED).max() <= 3


STACK = np.stack([np.full((8, 8), value, np.uint8) for value in (10, 200, 90, 40)])


@pytest.mark.parametrize(
    "file",
    [
        tiff(STACK, photometric="minisblack"),
        tiff(STACK, photometric="minisblack", planarconfig="separate"),
        tiff(np.dstack(STACK), photometric="minisblack", planarconfig="contig"),
        tiff(np.dstack(STACK), photometric="rgb", extrasamples=["unspecified"]),
        tiff(STACK.astype(np.uint16) * 257, photometric="minisblack"),
    ],
    ids=["pages", "planes", "channels", "rgb and infrared", "deep pages"],
)
def test_a_stack_is_never_read_as_one_slice_in_silence(file):
    assert "--frame" in error(file)
    assert [pixels(file, frame=frame).mean() for frame in (0, 2, "max")] == [10, 90, 200]
    assert "only 4 frames" in error(file, frame=4)


def test_a_tiffs_own_thumbnail_does_not_make_it_a_stack():
    file = io.BytesIO()
    with tifffile.TiffWriter(file) as writer:
        writer.write(STACK[1])
        writer.write(STACK[0][:4, :4], subfiletype=1)
    assert pixels(file.getvalue()).mean() == pixels(file.getvalue(), frame=3).mean() == 200


@pytest.mark.parametrize("fit", ["squash", "crop", "pad"])
@pytest.mark.parametrize("shape", [(1, 1), (20_000, 50), (1, 3000)])
def test_extreme_shapes(shape, fit):
    assert tuple(pixels(encoded(Image.new("RGB", shape, RED)), 33, fit=fit)[16, 16]) == RED


def test_a_hundred_megapixel_photo():
    assert pixels(encoded(Image.new("L", (12_000, 8_400), 77), "JPEG")).mean() == 77


def test_an_image_past_the_limit_is_refused_from_its_header():
    file = bytearray(encoded(Image.new("L", (1, 1))))
    for side in (17_000, 90_000):
        file[16:24] = struct.pack(">II", side, side)
        file[29:33] = struct.pack(">I", zlib.crc32(file[12:29]))
        assert "256 megapixels" in error(bytes(file))


def test_fits():
    image = Image.new("RGB", (80, 40), "black")
    ImageDraw.Draw(image).rectangle([0, 0, 9, 39], fill=RED)  # a defect at the very edge
    file = encoded(image)
    assert tuple(pixels(file, 16)[8, 0]) == RED
    assert pixels(file, 16, fit="crop").max() == 0
    padded = pixels(file, 16, fit="pad")
    assert [tuple(padded[row, 0]) for row in (3, 4, 11, 12)] == [WHITE, RED, RED, WHITE]
    assert np.array_equal(pixels(file, 100, fit="pad", enlarge=False)[30:70, 10:90], image)
    assert set(np.unique(pixels(file, 13, filter="nearest"))) == {0, 255}


def test_a_model_of_8_bit_images_refuses_a_deep_one_that_it_would_see_as_black():
    ramp = np.arange(4096, dtype=np.uint16).reshape(64, 64)
    files = [encoded(Image.fromarray(values)) for values in (ramp, 16 * ramp, 0 * ramp)]
    decoder = Decoder(torch.device("cpu"))
    twelve_bits, *others = decoder(files, Decoding(96, enlarge=False))[1]
    assert "see as black" in twelve_bits and others == [None, None]
    assert not any(decoder(files, Decoding(32, levels=[0, 4096]))[1])


def test_the_batched_decoder_leaves_all_but_plain_jpegs_to_the_usual_one():
    exif = Image.Exif()
    exif[274] = 6
    whole = encoded(photo(0), "JPEG")
    files = [whole, whole[:900], encoded(photo(1)), encoded(photo(2), "JPEG", exif=exif), b""]
    usual, batched = (
        Decoder(torch.device("cpu"), way)(files, Decoding(160)) for way in (False, True)
    )
    assert usual[1] == batched[1] and sum(map(bool, usual[1])) == 2
    assert torch.equal(usual[0][1:], batched[0][1:])
    assert (usual[0][0].float() - batched[0][0]).abs().mean() < 1


@given(
    st.tuples(st.integers(1, 700), st.integers(1, 700)),
    st.sampled_from([None, 64, 100]),
    st.sampled_from([0, 1, 2]),
    st.booleans(),
)
def test_a_jpeg_has_the_same_pixels_by_either_decoder(shape, least, subsampling, progressive):
    data = encoded(photo(1).resize(shape), "JPEG", subsampling=subsampling, progressive=progressive)
    expected = Image.open(io.BytesIO(data))
    expected.draft(None, least and (least, least))
    assert np.array_equal(formats.read(data, least, None, None).image, expected)


@pytest.mark.parametrize("fill", [b"", b"\xff"])
def test_a_jpeg_is_turned_by_exif_that_comes_last(fill):
    exif = Image.Exif()
    exif[274] = 6
    segment = b"\xff\xe1" + (len(exif.tobytes()) + 2).to_bytes(2) + exif.tobytes()
    data = encoded(photo(1).resize((64, 48)), "JPEG")
    data = data.replace(b"\xff\xda", fill + segment + b"\xff\xda", 1)
    assert formats.read(data, None, None, None).shape == (48, 64)


def test_a_lossless_jpeg_is_read_whole():
    image = photo(1).resize((600, 600))
    lossless = imagecodecs.jpeg8_encode(np.asarray(image), lossless=True)
    assert np.array_equal(pixels(lossless), pixels(encoded(image, "PNG")))
