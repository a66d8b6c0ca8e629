"""Folders of photos for both sides of a benchmark, made from the public sets."""

import random
import shutil
import tempfile
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path

from PIL import Image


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
