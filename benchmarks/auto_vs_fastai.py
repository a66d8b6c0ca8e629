"""clfq's pretrained models beside fastai's tutorial, on the same train, val and test folders."""

import argparse
import json
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from itertools import product
from pathlib import Path

from PIL import Image

from harness import spread, timed, warm_stack

SETS = {"cats-dogs": (800, 150, 550), "ants-bees": (200, 48, 150), "flowers": (480, 80, 240)}
CLFQ = {"auto": [], "best": ["--effort", "best"], "fast": ["--effort", "fast"], "resnet18": None}
VERSIONS = {
    "plain": None,
    "grey": lambda image: image.convert("L"),
    "faint": lambda image: image.point(lambda value: 112 + value // 8),
    "64px": lambda image: image.resize((64, 64)),
}


def lay_out(source, folder, seed, change):
    """Even classes, cut at random into the three parts."""
    by_class = defaultdict(list)
    for path in sorted(source.rglob("*.jpg")):
        by_class[path.name[:3] if path.parent == source else path.parent.name].append(path)
    for label, paths in by_class.items():
        random.Random(seed).shuffle(paths)
        for part, count in zip(("train", "val", "test"), SETS[source.name], strict=True):
            (folder / part / label).mkdir(parents=True)
            taken, paths = paths[: count // len(by_class)], paths[count // len(by_class) :]
            for number, path in enumerate(taken):
                target = folder / part / label / f"{number}.jpg"
                if change:
                    change(Image.open(path).convert("RGB")).save(target, quality=95)
                else:
                    shutil.copy2(path, target)


def with_clfq(folder, seed, options):
    with warm_stack() as machine:
        seconds, job = timed(machine.json, "submit", "train", folder, "--seed", seed, *options)
    images, accuracy = job["result"]["counts"]["test"], job["result"]["metrics"]["test_accuracy"]
    errors = round(images * (1 - accuracy))
    return {"seconds": seconds, "errors": errors, "images": images, "model": job["result"]["model"]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help=f"a folder that holds {', '.join(SETS)}")
    parser.add_argument("--fastai-python", default=sys.executable)
    parser.add_argument("--weights", default="resnet18.tv_in1k", help="for both sides' ResNet-18")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--versions", nargs="+", choices=VERSIONS, default=["plain"])
    parser.add_argument("--sides", nargs="+", choices=["fastai", *CLFQ], default=["fastai", *CLFQ])
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    peer = [arguments.fastai_python, Path(__file__).with_name("fastai_tutorial.py")]

    runs = defaultdict(list)
    for seed, name, version in product(range(arguments.seeds), arguments.sets, arguments.versions):
        with tempfile.TemporaryDirectory() as folder:
            lay_out(arguments.data / name, Path(folder), seed, VERSIONS[version])
            for side in arguments.sides:
                if side == "fastai":
                    printed = subprocess.check_output([*peer, folder, str(seed), arguments.weights])
                    run = json.loads(printed.splitlines()[-1])
                else:
                    options = ["--model", arguments.weights] if CLFQ[side] is None else CLFQ[side]
                    run = with_clfq(folder, seed, options)
                runs[name, version, side].append(run)
                print(seed, name, version, side, json.dumps(run), file=sys.stderr, flush=True)

    print("| Set | Side | Seconds | Times sooner | Accuracy | Errors |\n|---|---|---|---|---|---|")
    for (name, version, side), found in runs.items():
        seconds = [run["seconds"] for run in found]
        theirs = [run["seconds"] for run in runs.get((name, version, "fastai"), found)]
        accuracy = [1 - run["errors"] / run["images"] for run in found]
        cells = [
            name if version == "plain" else f"{name}, {version}",
            side,
            spread(seconds),
            f"{statistics.mean(theirs) / statistics.mean(seconds):.1f}",
            spread(accuracy, 3),
            str(sum(run["errors"] for run in found)),
        ]
        print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
