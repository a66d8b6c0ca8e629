"""Folders of photos for both sides of a benchmark, made from the public sets."""

import io
import random
import shutil
import tempfile
from collections import defaultdict
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from PIL import Image, ImageChops


@contextmanager
def laid_out(source, seed, change=None, **counts):
    """A folder for each of `counts`, with that many photos in even class folders, cut at random."""
    by_class = defaultdict(list)
    for path in sorted(source.rglob("*.jpg")):
        by_class[path.name[:3] if path.parent == source else path.parent.name].append(path)
    with tempfile.TemporaryDirectory() as scratch:
        for label, paths in by_class.items():
            random.Random(seed).shuffle(paths)
            for part, count in counts.items():
                (folder := Path(scratch, part, label)).mkdir(parents=True)
                taken, paths = paths[: count // len(by_class)], paths[count // len(by_class) :]
                for number, path in enumerate(taken):
                    target = folder / f"{number}.jpg"
                    if change:
                        change(Image.open(path).convert("RGB")).save(target, quality=95)
                    else:
                        shutil.copy2(path, target)
        yield Path(scratch)


@contextmanager
def repeated(source, count, change=None):
    """So many JPEG files, in two class folders. A comment makes each copy's bytes differ."""
    paths = sorted(source.rglob("*.jpg"))
    with tempfile.TemporaryDirectory() as scratch:
        for number in range(count):
            path = paths[number * len(paths) // min(count, len(paths)) % len(paths)]
            (folder := Path(scratch, "ab"[number % 2])).mkdir(exist_ok=True)
            data = change(path) if change else path.read_bytes()
            comment = b"\xff\xfe\x00\x0a" + f"{number:08}".encode()
            (folder / f"{number}.jpg").write_bytes(data[:2] + comment + data[2:])
        yield Path(scratch)


def at_12_megapixels(path):
    """Enlarged, with a sensor's noise, so that it is as large as a phone's file."""
    image = Image.open(path).convert("RGB").resize((4000, 3000), Image.Resampling.BILINEAR)
    file = io.BytesIO()
    ImageChops.add(image, _noise(), offset=-128).save(file, "JPEG", quality=92)
    return file.getvalue()


@cache
def _noise():
    return Image.effect_noise((4000, 3000), 5).convert("RGB")
