"""Each built-in recipe at full length, on the data that it was published for."""

import argparse
from pathlib import Path

from harness import timed, warm_stack

RUNS = {
    "catdog-cnn": ("cats-dogs", "catdog-cnn"),
    "catdog-cnn-augmented": ("cats-dogs", "catdog-cnn", "--augment", "light"),
    "vgg16-transfer": ("cats-dogs", "vgg16-transfer"),
    "flowers-cnn": ("flowers", "flowers-cnn"),
    "insects-cnn": ("ants-bees", "insects-cnn"),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data", type=Path, help="a folder that holds cats-dogs, flowers and ants-bees"
    )
    parser.add_argument("--runs", nargs="+", choices=RUNS, default=list(RUNS))
    arguments = parser.parse_args()
    print("| Recipe | Seconds | Kept epoch | Accuracy |\n|---|---|---|---|")
    for name in arguments.runs:
        data, *options = RUNS[name]
        with warm_stack() as machine:
            seconds, job = timed(
                machine.json, "submit", "train", arguments.data / data, "--recipe", *options
            )
        result = job["result"]
        scores = [
            f"{split} {result['metrics'][f'{split}_accuracy']:.3f} of {result['counts'][split]:,}"
            for split in ("val", "test")
            if result["counts"][split]
        ]
        print(
            f"| {name} | {seconds:.0f} | {result['best_epoch']} | {', '.join(scores)} |", flush=True
        )


if __name__ == "__main__":
    main()
