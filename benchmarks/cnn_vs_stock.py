"""`cnn` from scratch beside a stock PyTorch script of the `catdog-cnn` pipeline.

Both get the same 2,000 photos, and are scored on 1,000 that neither trained or selected on.
"""

import argparse
import csv
import json
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import spread, timed, warm_stack

SETTINGS = {"clfq, default split": [], "clfq, --split 100/0/0": ["--split", "100/0/0"]}


def lay_out(photos, folder, seed):
    for label in ("cat", "dog"):
        chosen = random.Random(seed).sample(sorted(photos.glob(f"{label}.*")), 1500)
        for number, path in enumerate(chosen):
            target = folder / ("train" if number < 1000 else "val") / label
            target.mkdir(parents=True, exist_ok=True)
            shutil.copy2(path, target)


def with_clfq(folder, seed, options):
    with warm_stack() as machine:
        train = ["submit", "train", folder / "train", "--model", "cnn", "--seed", seed, *options]
        seconds, job = timed(machine.json, *train)
        output = machine.home / "predictions.csv"
        machine.run("submit", "predict", job["id"], folder / "val", "-o", output)
        with output.open() as file:
            right = [row["path"][:3] == row["prediction"] for row in csv.DictReader(file)]
    return {"seconds": seconds, "accuracy": statistics.mean(right)}


def with_stock(folder, seed):
    script = Path(__file__).with_name("stock_catdog.py")
    return json.loads(subprocess.check_output([sys.executable, script, folder, str(seed), "25"]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="1,500 each of cat.*.jpg and dog.*.jpg")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--stock-seeds", type=int, default=3, help="each takes minutes on a CPU")
    arguments = parser.parse_args()

    runs = {name: [] for name in ("stock script", *SETTINGS)}
    for seed in range(arguments.seeds):
        with tempfile.TemporaryDirectory() as scratch:
            lay_out(arguments.photos, Path(scratch), seed)
            for name, options in SETTINGS.items():
                runs[name].append(with_clfq(Path(scratch), seed, options))
            if seed < arguments.stock_seeds:
                runs["stock script"].append(with_stock(scratch, seed))

    stock = statistics.mean(run["seconds"] for run in runs["stock script"])
    print("| | Seeds | Seconds | Accuracy | Times sooner |\n|---|---|---|---|---|")
    for name, found in runs.items():
        seconds, accuracy = ([run[key] for run in found] for key in ("seconds", "accuracy"))
        sooner = stock / statistics.mean(seconds)
        print(
            f"| {name} | {len(found)} | {spread(seconds)} | {spread(accuracy, 3)} | {sooner:.1f} |"
        )


if __name__ == "__main__":
    main()
