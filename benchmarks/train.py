"""Training: one recipe on each side, fine-tuning, and from scratch to a peer's accuracy."""

from harness import timed, warm_stack
from photos import laid_out

MOBILENET = "mobilenetv3_large_100.ra_in1k"
CATDOG_EPOCHS = 5  # of the recipe's 25, which take the peers a quarter of an hour each


def _clfq(folder, seed, *options):
    with warm_stack() as machine:
        seconds, job = timed(machine.json, "submit", "train", folder, "--seed", seed, *options)
    return seconds, job["result"]["metrics"]["test_accuracy"]


def _beside(bench, work, ours, peers):
    for name, (peer, target) in peers.items():
        bench.compare(
            work, name, ours[0], peer["seconds"], target, accuracy=ours[1], peer=peer["accuracy"]
        )


def catdog(bench, seed):
    with laid_out(bench.data / "cats-dogs", seed, train=2000, val=500, test=500) as folder:
        script = ("torch_train", folder, seed, "catdog", CATDOG_EPOCHS, 16)
        peers = {
            "A stock PyTorch script": (bench.peer(*script, "stock"), "3"),
            "Keras": (bench.peer("keras_catdog", folder, seed, CATDOG_EPOCHS), "3"),
            "Hand-tuned PyTorch": (bench.peer(*script, "tuned"), "1"),
        }
        ours = _clfq(folder, seed, "--recipe", "catdog-cnn", "--epochs", CATDOG_EPOCHS)
    _beside(bench, f"`catdog-cnn`, {CATDOG_EPOCHS} epochs", ours, peers)


def fine_tune(bench, seed):
    with laid_out(bench.data / "flowers", seed, train=480, val=80, test=240) as folder:
        peers = {
            "fastai": (bench.peer("fastai_tutorial", folder, seed, MOBILENET, "all"), "2"),
            "Hand-tuned PyTorch": (
                bench.peer("torch_train", folder, seed, MOBILENET, 3, 64, "tuned"),
                "1",
            ),
        }
        ours = _clfq(
            folder, seed, "--model", MOBILENET, "--tune", "all", "--epochs", 3, "--batch-size", 64
        )
    _beside(bench, "Fine-tuning all of MobileNetV3-large", ours, peers)


def from_scratch(bench, seed):
    """The time is that of the least effort that reaches the peer's accuracy."""
    if not (python := bench.arguments.ultralytics_python):
        return
    with laid_out(bench.data / "cats-dogs", seed, train=1700, val=300, test=1000) as folder:
        peer = bench.peer("ultralytics_scratch", folder, seed, 15, python=python)
        for effort in ("fast", "normal", "best"):
            ours = _clfq(folder, seed, "--model", "cnn", "--effort", effort)
            if ours[1] >= peer["accuracy"]:
                break
    _beside(
        bench,
        f"`cnn` from scratch, `--effort {effort}`",
        ours,
        {"YOLO26n-cls, 15 minutes": (peer, "20")},
    )


MEASURES = (catdog, fine_tune, from_scratch)
