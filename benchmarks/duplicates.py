"""How many planted copies the duplicate finder finds, and how many look-alikes it mistakes."""

import argparse
import io
import random
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter
from sklearn.datasets import load_digits

from clfq.ml.images.decode import Decoding, decode_all
from clfq.ml.images.duplicates import near_copies
from clfq.ml.rows import Rows


def saved(image, format="JPEG", **options):
    file = io.BytesIO()
    image.convert("RGB").save(file, format, **options)
    return file.getvalue()


def scaled(image, factor, resample=Image.Resampling.BICUBIC):
    return image.resize([max(1, round(side * factor)) for side in image.size], resample)


COPIES = {
    "JPEG 75": lambda image: saved(image, quality=75),
    "JPEG 30": lambda image: saved(image, quality=30),
    "WebP": lambda image: saved(image, "WEBP"),
    "half size": lambda image: saved(scaled(image, 0.5), quality=85),
    "quarter size": lambda image: saved(scaled(image, 0.25), quality=75),
    "nearest 70%": lambda image: saved(scaled(image, 0.7, Image.Resampling.NEAREST), "PNG"),
    "224x224": lambda image: saved(image.resize((224, 224))),
}


def part(dice, jitter, noise):
    """A scan of a washer, a little out of place, sometimes scratched."""
    image = Image.new("L", (256, 256), 40)
    draw, (x, y) = ImageDraw.Draw(image), dice.integers(-jitter, jitter + 1, 2)
    draw.ellipse([48 + x, 48 + y, 208 + x, 208 + y], fill=190)
    draw.ellipse([108 + x, 108 + y, 148 + x, 148 + y], fill=40)
    if dice.random() < 0.5:
        start = dice.integers(80, 170, 2)
        draw.line([*start, *(start + dice.integers(-25, 25, 2))], fill=110)
    values = np.asarray(image.filter(ImageFilter.GaussianBlur(0.7))) + dice.normal(
        0, noise, (256, 256)
    )
    return Image.fromarray(values.clip(0, 255).astype(np.uint8))


def pairs_in(files):
    thumbnails = decode_all(files, Decoding(96), 2, thumbnails=True).thumbnails
    return set(near_copies(Rows([thumbnails], [(0, row) for row in range(len(files))])))


def report(name, files, planted):
    files = sorted(set(files))
    chosen = random.Random(0).sample(range(len(files)), planted * len(COPIES))
    wanted = {kind: set() for kind in COPIES}
    natural = pairs_in(files)
    for number, row in enumerate(chosen):
        kind = list(COPIES)[number % len(COPIES)]
        wanted[kind].add((row, len(files)))
        files.append(COPIES[kind](Image.open(io.BytesIO(files[row]))))
    found = pairs_in(files)
    recalls = [
        f"{len(found & pairs) / planted:.0%}" if planted else "" for pairs in wanted.values()
    ]
    print(f"| {name} | {len(files) - len(chosen):,} | {len(natural)} | {' | '.join(recalls)} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+", help="of JPEG photos")
    folders = parser.parse_args().folders
    print(f"| Set | Images | Pairs before planting | {' | '.join(COPIES)} |")
    print("|---" * (3 + len(COPIES)) + "|")
    report("photos", [path.read_bytes() for f in folders for path in f.rglob("*.jpg")], 100)
    dice = np.random.default_rng(0)
    for jitter, noise in ((0, 3), (3, 3), (8, 8), (8, 1), (8, 0)):
        scans = [saved(part(dice, jitter, noise), "PNG", compress_level=1) for _ in range(400)]
        report(f"scans, shift {jitter}, noise {noise}", scans, 10)
    digits = (Image.fromarray((image * 15).astype(np.uint8)) for image in load_digits().images)
    report("digits", [saved(image, "PNG") for image in digits], 0)


if __name__ == "__main__":
    main()
