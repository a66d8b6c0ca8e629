"""Generated pictures."""

import io

import numpy as np
from PIL import Image, ImageDraw

COLOURS = {"red": (210, 40, 40), "green": (40, 190, 60), "blue": (40, 60, 210)}


def encoded(image, format="PNG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def blob_of(colour, seed, side=16):
    """A patch of this colour on noise: easy to learn, and never the same twice."""
    random = np.random.default_rng([seed, *colour])
    image = Image.fromarray(random.integers(0, 160, (side, side, 3), dtype=np.uint8))
    x, y = random.integers(0, side // 2, 2)
    ImageDraw.Draw(image).rectangle([x, y, x + side // 2, y + side // 2], fill=colour)
    return image


def photo(seed, size=(320, 240)):
    """Smooth random colour at several scales, which resizes and compresses as a photo does."""
    random = np.random.default_rng(seed)
    total = np.zeros((size[1], size[0], 3))
    for cells, weight in ((4, 0.5), (12, 0.3), (40, 0.2)):
        coarse = Image.fromarray(random.integers(0, 256, (cells, cells, 3), dtype=np.uint8))
        total += weight * np.asarray(coarse.resize(size, Image.Resampling.BICUBIC))
    return Image.fromarray(total.astype(np.uint8))


def class_folders(root, each=20, classes=("red", "blue"), seed=0, side=16):
    for name, colour in zip(classes, COLOURS.values(), strict=False):
        (root / name).mkdir(parents=True, exist_ok=True)
        for number in range(seed, seed + each):
            blob_of(COLOURS.get(name, colour), number, side).save(root / name / f"{number}.png")
    return root


def scan(random, shift=3, noise=3):
    """A washer on a scanner: always the same part, a little out of place, with its own noise."""
    image = Image.new("L", (160, 160), 40)
    x, y = random.integers(-shift, shift + 1, 2)
    ImageDraw.Draw(image).ellipse([30 + x, 30 + y, 130 + x, 130 + y], outline=190, width=36)
    values = np.asarray(image) + random.normal(0, noise, (160, 160))
    return Image.fromarray(values.clip(0, 255).astype(np.uint8))
