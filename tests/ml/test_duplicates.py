import io

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_digits

from clfq.ml.images.decode import Decoding, decode_all
from clfq.ml.images.duplicates import near_copies
from clfq.ml.rows import Rows
from support.pictures import encoded, photo, scan


def pairs(files, size=96):
    thumbnails = decode_all(files, Decoding(size), 2, thumbnails=True).thumbnails
    return near_copies(Rows([thumbnails], [(0, row) for row in range(len(files))]))


@pytest.mark.parametrize("size", [16, 224])
def test_resized_and_resaved_copies_are_found_among_many(size):
    photos = [photo(number, (200, 150)) for number in range(300)]
    files = [encoded(image, "JPEG", quality=90) for image in photos]
    files += [
        encoded(photos[7].resize((100, 75)), "JPEG"),
        encoded(photos[8], "JPEG", quality=30),
        encoded(photos[9].resize((800, 800)), "WEBP"),
        encoded(photos[10].convert("L"), "JPEG"),  # the colours matter, so this is no copy
    ]
    assert pairs(files, size) == [(7, 300), (8, 301), (9, 302)]


def test_a_picture_with_many_copies():
    copies = [encoded(photo(0), "JPEG", quality=quality) for quality in range(50, 62)]
    others = [encoded(photo(number), "JPEG") for number in range(1, 9)]
    others.append(encoded(photo(0).point(lambda value: value + 9)))  # one look-alike is no crowd
    assert pairs(copies + others) == [(a, b) for a in range(12) for b in range(a + 1, 12)]


@pytest.mark.parametrize("shift", [0, 2, 6])
def test_scans_of_one_part_are_not_copies_but_a_copy_of_one_is(shift):
    random = np.random.default_rng(shift)
    files = [encoded(scan(random, shift)) for _ in range(150)]
    files.append(encoded(Image.open(io.BytesIO(files[3])).resize((120, 120)), "JPEG", quality=95))
    assert pairs(files) == [(3, 150)]


def test_digits_are_not_copies():
    images = load_digits().images * 15
    assert pairs([encoded(Image.fromarray(image.astype(np.uint8))) for image in images]) == []


def test_plain_backgrounds_are_not_copies():
    random = np.random.default_rng(0)
    plain = [random.normal(200 + n % 3, 1, (64, 64)).astype(np.uint8) for n in range(20)]
    assert pairs([encoded(Image.fromarray(values)) for values in plain]) == []
