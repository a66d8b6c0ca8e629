"""Preprocessing, with its copy into the store, its search for copies and its report."""

import sys
import tempfile
from pathlib import Path

from PIL import Image

from harness import timed, warm_stack
from photos import at_12_megapixels, repeated

_TURNS = (
    None,
    Image.Transpose.FLIP_LEFT_RIGHT,
    Image.Transpose.FLIP_TOP_BOTTOM,
    Image.Transpose.ROTATE_180,
)


def _beside_a_loader(bench, what, folder, target):
    with warm_stack() as machine:
        seconds, _ = timed(machine.run, "submit", "preprocess", folder, "--size", 224)
    peer = bench.peer("torch_load", folder)
    work = f"Preprocessing {peer['images']:,} {what} photos"
    bench.compare(work, "A two-worker torchvision loader", seconds, peer["seconds"], target)
    bare = bench.peer("bare", folder, 224, python=sys.executable)["seconds"]
    bench.compare(work, "Bare decoding", seconds, bare, loader_over_bare=peer["seconds"] / bare)


def web(bench, seed):
    """Each photo four ways up, so that they are not copies of one another."""
    with tempfile.TemporaryDirectory() as scratch:
        for path in (bench.data / "cats-dogs").glob("*.jpg"):
            image, folder = Image.open(path).convert("RGB"), Path(scratch, path.name[:3])
            folder.mkdir(exist_ok=True)
            for number, turn in enumerate(_TURNS):
                (image if turn is None else image.transpose(turn)).save(
                    folder / f"{number}-{path.name}", quality=85
                )
        _beside_a_loader(bench, "web-sized", scratch, "2")


def large(bench, seed):
    with repeated(bench.data / "flowers", 400, at_12_megapixels) as folder:
        _beside_a_loader(bench, "12-megapixel", folder, "4")


MEASURES = (web, large)
