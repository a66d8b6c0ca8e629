"""What a job or a command costs before any work."""

import subprocess
import sys
import uuid

from clfq import Client
from clfq.jobs.ledger import Draft, Ledger
from clfq.jobs.record import Step
from clfq.specs import TrainSpec
from harness import QUIET, settle, timed, warm_stack
from photos import laid_out


def _importing(modules):
    command = [sys.executable, "-c", f"import {modules}"]
    return min(timed(subprocess.run, command, check=True, env=QUIET)[0] for _ in range(2))


def tiny_job(bench, seed):
    with laid_out(
        bench.data / "cats-dogs", seed, lambda image: image.resize((16, 16)), train=40
    ) as folder:
        jobs = {
            "40 images": (folder, "--model", "cnn", "--epochs", 1),
            "iris": (bench.data / "tables/iris.data", "--model", "gbdt", "--epochs", 1),
        }
        for name, arguments in jobs.items():
            with warm_stack() as machine:
                seconds, _ = timed(machine.run, "submit", "train", *arguments)
            bench.compare(
                f"A tiny train job, {name}",
                "`import torchvision, mlflow`",
                seconds,
                _importing("torchvision, mlflow"),
                "2",
            )


def listing(bench, seed):
    with warm_stack("--workers", 0) as machine:
        ledger = Ledger(Client(home=machine.home).cluster.redis, lambda messages: None, 15)
        Client(home=machine.home).cluster.redis.config_set("appendfsync", "no")  # only to fill it
        spec = TrainSpec.parse(data="photos")
        for number in range(100_000):
            job = ledger.submit(
                Draft(uuid.uuid4().hex, f"user{number % 100}", spec, [Step("train")])
            )
            if number % 1000:
                ledger.cancel(job, "nobody")
        settle()
        filters = {
            "": [],
            " with three filters": ["--state", "queued", "--kind", "train", "--user", "user0"],
        }
        for name, options in filters.items():
            seconds, _ = timed(machine.run, "jobs", *options)
            work = f"`clfq jobs`{name}, among 100,000"
            bench.compare(
                work,
                "`import redis, typer, pydantic`",
                seconds,
                _importing("redis, typer, pydantic.main"),
                "0.5",
            )


MEASURES = (tiny_job, listing)
