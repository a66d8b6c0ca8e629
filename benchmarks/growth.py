"""Preprocessing at two sizes, and again after 1% growth."""

import random
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from PIL import Image, ImageOps

from harness import Peak, timed, warm_stack


def write_crops(folder, photo, numbers):
    """Distinct 256x192 JPEGs: random parts of one photo, turned at random."""
    image = ImageOps.fit(Image.open(photo).convert("RGB"), (400, 400))
    for number in numbers:
        dice = random.Random(number)
        x, y, side = dice.uniform(0, 150), dice.uniform(0, 150), dice.uniform(120, 250)
        crop = image.resize((256, 192), Image.Resampling.BILINEAR, (x, y, x + side, y + side))
        (folder / str(number % 10)).mkdir(parents=True, exist_ok=True)
        crop.transpose(dice.randrange(7)).save(folder / f"{number % 10}/{number}.jpg", quality=85)


def grow(folder, photos, start, stop):
    shares = [range(start + n, stop, len(photos)) for n in range(min(len(photos), stop - start))]
    with ProcessPoolExecutor() as pool:
        list(pool.map(partial(write_crops, folder), photos, shares, chunksize=50))


def growth(bench, seed):
    """256x192 JPEGs to 96x96."""
    photos, found = sorted((bench.data / "cats-dogs").glob("*.jpg")), []
    for size in (10_000, 100_000):
        with tempfile.TemporaryDirectory() as scratch, warm_stack() as machine:
            for start, stop in ((0, size), (size, size + size // 100)):
                grow(Path(scratch), photos, start, stop)
                with Peak(machine) as peak:
                    seconds, _ = timed(machine.run, "submit", "preprocess", scratch, "--size", 96)
                found.append((seconds, peak.bytes / 1e6))
    small, _, large, grown = found
    bench.compare(
        "Preprocessing 100,000 images",
        "Ten times 10,000",
        large[0],
        10 * small[0],
        MB_in_the_largest_process=large[1],
    )
    bench.compare("The same again, with 1% more", "The first time", grown[0], large[0])


MEASURES = (growth,)
