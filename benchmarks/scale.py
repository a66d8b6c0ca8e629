"""More workers: two beside one, and many slots beside their perfect use."""

import subprocess
import sys
import uuid
from contextlib import contextmanager

from clfq import Client
from clfq.jobs.ledger import Draft
from clfq.jobs.record import Shard, Step
from clfq.specs import PredictSpec
from harness import HERE, settle, timed, until, warm_stack
from photos import laid_out, repeated
from predict import predicted

SILENT = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
SLOTS, UNITS = 64, 10_000


@contextmanager
def _running(machine, processes):
    try:
        until(lambda: len(Client(home=machine.home).workers()) == len(processes), 600)
        settle()
        yield
    finally:
        for process in processes:
            process.terminate()
        for process in processes:
            process.wait()


def _with_a_core_each(bench, seed, workers, photos, folder):
    with warm_stack("--workers", 0) as machine:
        started = []
        for core in range(workers):
            machine.prefix = ["taskset", "-c", str(core)]
            started.append(machine.start("worker", **SILENT))
        machine.prefix = []
        with _running(machine, started):
            options = [
                "--model",
                "cnn",
                "--size",
                48,
                "--epochs",
                20,
                "--no-early-stop",
                "--seed",
                seed,
            ]
            rates = ",".join(str(n / 1000) for n in range(1, 7))
            sweeping, _ = timed(
                machine.run, "submit", "sweep", folder, "--try", f"lr={rates}", *options
            )
            job = machine.json("submit", "train", folder / "val", "--epochs", 1)["id"]
            settle()
            return predicted(machine, job, photos)[0], sweeping


def two_workers(bench, seed):
    source = bench.data / "cats-dogs"
    with repeated(source, 6000) as photos, laid_out(source, seed, train=1000, val=200) as folder:
        one, two = (_with_a_core_each(bench, seed, workers, photos, folder) for workers in (1, 2))
    for work, alone, both in zip(
        ("predicting 6,000 photos", "a sweep of 6"), one, two, strict=True
    ):
        bench.compare(f"Two workers, {work}", "One worker", both, alone, "1.7")


def slots(bench, seed):
    """Real supervisors, Celery and Redis. Only the runners are stand-ins."""
    with warm_stack("--workers", 0) as machine:
        command = [sys.executable, HERE / "sleeper.py"]
        workers = [subprocess.Popen(command, env=machine.environ, **SILENT) for _ in range(SLOTS)]
        with _running(machine, workers):
            client = Client(home=machine.home)
            redis = client.cluster.stack.processes()["redis"]
            idle = redis.cpu_percent(5) / 100
            spec, shards = PredictSpec(model="1", data="sleep"), [Shard("none", 1)] * UNITS
            draft = Draft(
                uuid.uuid4().hex, "bench", spec, [Step("predict", sharded=True)], shards=shards
            )
            before = sum(redis.cpu_times()[:2])
            seconds, job = timed(lambda: client.wait(client.cluster.ledger.submit(draft)))
            busy = sum(redis.cpu_times()[:2]) - before - idle * seconds
    assert job.state == "succeeded"
    costs = {
        "Redis_ms_a_unit": 1000 * busy / UNITS,
        "and_a_second_for_each_idle_worker": 1000 * idle / SLOTS,
    }
    bench.compare(
        f"{UNITS:,} one-second units on {SLOTS} slots",
        "Their perfect use",
        seconds,
        UNITS / SLOTS,
        "0.95",
        **costs,
    )


MEASURES = (two_workers, slots)
