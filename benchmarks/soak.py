"""Many small jobs on four workers, under random kills: none may be lost or committed twice."""

import argparse
import os
import random
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

import clfq
from clfq import keys
from clfq.tracking.session import session
from harness import Machine, until, warm_stack


def small_dataset(folder):
    pixels = np.random.default_rng(0).integers(0, 128, (12, 16, 16, 3), dtype=np.uint8)
    for number, image in enumerate(pixels):
        (folder / str(number % 2)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image + 100 * (number % 2)).save(folder / f"{number % 2}/{number}.png")
    return folder


def submit(client, data, jobs):
    model = client.train(data, epochs=2)
    for number in range(1, jobs):
        if number % 10 == 0:
            client.train(data, epochs=5, seed=number)
        elif number % 2:
            client.predict(model, data, priority=number % 3)
        else:
            client.preprocess(data, size=8 + number % 50, seed=number)


def audit(client):
    jobs, cluster = client.jobs(), client.cluster
    until(lambda: cluster.redis.zcard(keys.UNTRACKED) == 0, 900)
    with session(cluster) as mlflow:
        experiment = [jobs[0].experiment_id]
        runs, models = mlflow.search_runs(experiment, max_results=50_000), Counter()
        page = mlflow.search_logged_models(experiment)
        while models.update(model.tags["clfq.job"] for model in page) or page.token:
            page = mlflow.search_logged_models(experiment, page_token=page.token)
        trained = [job for job in jobs if job.kind == "train" and job.result]
        curves = [len(mlflow.get_metric_history(job.run_id, "train/loss")) for job in trained]
    finished = Counter(run.data.tags["clfq.job"] for run in runs if run.info.status == "FINISHED")
    endings = [[line.text for line in client.logs(job)].count("succeeded") for job in jobs]
    return {
        "states": dict(Counter(job.state for job in jobs)),
        "jobs with more than one attempt": sum(job.attempts > 1 for job in jobs),
        "jobs that did not succeed exactly once": sum(count != 1 for count in endings),
        "jobs without exactly one finished run": sum(finished[str(j.id)] != 1 for j in jobs),
        "runs": len(runs),
        "trainings without exactly one model": sum(models[str(j.id)] != 1 for j in trained),
        "trainings with wrong curves": sum(
            points != job.result["epochs"] for points, job in zip(curves, trained, strict=True)
        ),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1000)
    parser.add_argument("--between-kills", type=float, default=8, help="seconds, on average")
    arguments = parser.parse_args()
    dice, kills = random.Random(0), Counter()

    with warm_stack("--workers", 0) as head, tempfile.TemporaryDirectory() as scratch:
        url = head.json("env")["CLFQ_URL"]
        client = clfq.Client(url, home=Path(scratch, "client"))
        submit(client, small_dataset(Path(scratch, "data")), arguments.jobs)
        machines = [Machine(Path(scratch, str(n)), CLFQ_URL=url) for n in range(4)]
        workers = [machine.start("worker", stderr=subprocess.DEVNULL) for machine in machines]
        start = time.monotonic()
        try:
            while time.monotonic() < start + 3600 and not all(j.finished for j in client.jobs()):
                time.sleep(dice.uniform(0, 2 * arguments.between_kills))
                number, victim = dice.randrange(4), dice.choice(["worker", "worker", "runner"])
                kills[victim] += 1
                if victim == "runner":
                    with suppress(psutil.Error, IndexError):
                        os.kill(psutil.Process(workers[number].pid).children()[0].pid, 9)
                else:
                    workers[number].kill()
                    workers[number].wait()
                    workers[number] = machines[number].start("worker", stderr=subprocess.DEVNULL)
            print(f"{time.monotonic() - start:.0f} s; killed {dict(kills)}")
            for name, value in audit(client).items():
                print(f"{name}: {value}")
        finally:
            for worker in workers:
                worker.terminate()
                worker.wait()


if __name__ == "__main__":
    main()
