"""Early stopping beside running every trial out."""

from harness import timed, warm_stack
from photos import laid_out

GRID = [
    "--try",
    "lr=0.0003,0.001,0.003,0.01",
    "--try",
    "batch_size=32,64,128",
    "--try",
    "augment=light,strong",
]


def early_stopping(bench, seed):
    with laid_out(bench.data / "cats-dogs", seed, train=1000, val=500, test=1500) as folder:
        found = []
        for flag in ("--early-stop", "--no-early-stop"):
            with warm_stack() as machine:
                options = ["--model", "cnn", "--size", 48, "--epochs", 18, "--seed", seed, flag]
                seconds, job = timed(machine.json, "submit", "sweep", folder, *GRID, *options)
            found.append((seconds, job["result"]["metrics"]["test_accuracy"]))
    (ours, accuracy), (theirs, peer) = found
    bench.compare(
        "A 24-trial sweep",
        "The same with no early stopping",
        ours,
        theirs,
        "2",
        accuracy=accuracy,
        peer=peer,
    )


MEASURES = (early_stopping,)
