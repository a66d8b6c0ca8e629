"""Batch prediction beside other loops over the same weights, and beside the machine's ceiling."""

import csv
import statistics
import sys
from contextlib import contextmanager
from datetime import datetime

from harness import settle, timed, warm_stack
from photos import laid_out, repeated

MODELS = {
    "MobileNetV3-large": "mobilenetv3_large_100",
    "`cnn`": "cnn",
    "ResNet-18": "resnet18.tv_in1k",
}
PEERS = {
    "stock": ("A stock DataLoader loop", "3"),
    "fastai": ("fastai's `get_preds`", "3"),
    "tuned": ("Hand-tuned PyTorch", "1"),
}


@contextmanager
def trained(bench, seed, model, *options):
    """A stack with a model of cats and dogs, as its job's number, and that model's folder."""
    with (
        warm_stack(*options) as machine,
        laid_out(bench.data / "cats-dogs", seed, train=400) as folder,
    ):
        job = machine.json("submit", "train", folder, "--model", model, "--epochs", 10)["id"]
        machine.run("fetch", job, "-o", machine.home / "model")
        settle()
        yield machine, job, machine.home / "model"


def predicted(machine, job, folder):
    output = machine.home / "predictions.csv"
    seconds, _ = timed(machine.run, "submit", "predict", job, folder, "-o", output, "--force")
    with output.open() as file:
        return seconds, {row["path"]: row["prediction"] for row in csv.DictReader(file)}


def peers(bench, seed):
    for name in ("MobileNetV3-large", "`cnn`"):
        count = 9000 if name == "`cnn`" else 3000
        with (
            trained(bench, seed, MODELS[name]) as (machine, job, model),
            repeated(bench.data / "cats-dogs", count) as folder,
        ):
            seconds, labels = predicted(machine, job, folder)
            for how, (beside, target) in PEERS.items():
                peer = bench.peer("torch_predict", model, folder, how)
                same = statistics.mean(
                    labels[path] == label for path, label in peer["labels"].items()
                )
                bench.compare(
                    f"Predicting {count:,} photos, {name}",
                    beside,
                    seconds,
                    peer["seconds"],
                    target,
                    same_labels=same,
                )


def ceiling(bench, seed):
    for name, count in zip(MODELS, (12_000, 24_000, 3000), strict=True):
        with (
            trained(bench, seed, MODELS[name]) as (machine, job, model),
            repeated(bench.data / "cats-dogs", count) as folder,
        ):
            seconds, _ = predicted(machine, job, folder)
            record = machine.json("status", job + 1)
            start, end = (
                datetime.fromisoformat(record[f"{n}_at"]) for n in ("started", "finished")
            )
            peer = bench.peer("torch_predict", model, folder, "ceiling", python=sys.executable)
        bench.compare(
            f"Predicting {count:,} photos, {name}",
            "The ceiling",
            seconds,
            peer["seconds"],
            "0.85",
            images_a_second=count / seconds,
            once_started=peer["seconds"] / (end - start).total_seconds(),
        )


def in_process(bench, seed):
    """`clfq.load_model` and the MLflow model beside a batch job, and on one input."""
    with (
        trained(bench, seed, MODELS["MobileNetV3-large"]) as (machine, job, _),
        repeated(bench.data / "cats-dogs", 2000) as folder,
    ):
        table = bench.data / "tables/adult.data"
        rows = machine.json("submit", "train", table)["id"]
        for what, model, data in (("2,000 photos", job, folder), ("32,561 rows", rows, table)):
            batch, _ = timed(
                machine.run, "submit", "predict", model, data, "-o", machine.home / f"{model}.csv"
            )
            for how in ("clfq.load_model", "mlflow.pyfunc"):
                found = bench.peer(
                    "in_process", machine.home, model, data, how, python=sys.executable
                )
                bench.compare(
                    f"`{how}`, {what}",
                    "A batch job",
                    found["seconds"],
                    batch,
                    "",
                    ms_for_one=1000 * found["one"],
                )


MEASURES = (peers, ceiling, in_process)
