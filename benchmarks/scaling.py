"""Preprocessing at two sizes, and again after 1% growth: time, upload and each process's memory."""

import argparse
import random
import tempfile
import threading
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
from PIL import Image, ImageOps

import clfq
from clfq import keys
from clfq.cluster.home import StackHome
from harness import timed, warm_stack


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


def watch_memory(keeper, peaks, done):
    """Resident memory that no file backs."""
    while not done.wait(0.25):
        for process in [*keeper.children(recursive=True), *psutil.Process().children()]:
            with suppress(psutil.Error, IndexError):
                memory, line = process.memory_info(), " ".join(process.cmdline())
                name = next(
                    filter(line.__contains__, ("runner", "clfq_worker", "submit")), "servers"
                )
                peaks[name] = max(peaks.get(name, 0), memory.rss - memory.shared)


def preprocess(machine, folder):
    client = clfq.Client(home=machine.home)
    peaks, done = {}, threading.Event()
    keeper = StackHome(client.settings).processes()["keeper"]
    threading.Thread(target=watch_memory, args=(keeper, peaks, done), daemon=True).start()

    def stored():
        return sum(map(int, client.cluster.redis.hvals(keys.STORED)))

    before = stored()
    seconds, job = timed(machine.json, "submit", "preprocess", folder, "--size", 96)
    done.set()
    result, largest = job["result"], max(peaks, key=peaks.get)
    print(
        f"| {sum(result['counts'].values()):,} | {result['decoded']:,} | {seconds:.1f} "
        f"| {(stored() - before) / 1e6:,.0f} | {peaks[largest] / 1e6:,.0f} ({largest}) |",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of JPEG photos to make images from")
    parser.add_argument("--sizes", type=int, nargs="+", default=[10_000, 100_000])
    arguments = parser.parse_args()
    photos = sorted(arguments.photos.rglob("*.jpg"))
    print("| Images | Decoded | Seconds | MB added to the store | Largest process, MB |")
    print("|---|---|---|---|---|")
    for size in arguments.sizes:
        with tempfile.TemporaryDirectory() as scratch, warm_stack() as machine:
            for start, stop in ((0, size), (size, size + size // 100)):
                grow(Path(scratch), photos, start, stop)
                preprocess(machine, scratch)


if __name__ == "__main__":
    main()
