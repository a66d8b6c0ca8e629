"""`clfq serve` beside MLflow's own server, on the same model and the same requests."""

import base64
import csv
import os
import socket
import subprocess
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import psutil
import requests

from clfq import Client
from harness import CLFQ, settle, timed, until
from predict import MODELS, trained

REQUESTS = 500


@contextmanager
def server(command, environ):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = probe.getsockname()

    def listens():
        with socket.socket() as client:
            return client.connect_ex(address) == 0

    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = psutil.Popen([*command, "-p", str(address[1])], env=environ, **quiet)
    try:
        until(listens)
        settle()
        yield f"http://127.0.0.1:{address[1]}/invocations"
    finally:
        for member in [*process.children(recursive=True), process]:
            member.kill()


def predictions(url, bodies):
    with requests.Session() as session:
        answers = [session.post(url, json=body, timeout=60).json() for body in bodies]
    return [answer["predictions"][0]["prediction"] for answer in answers]


def one_at_a_time(bench, seed):
    with trained(bench, seed, MODELS["MobileNetV3-large"]) as (machine, job, _):
        table = bench.data / "tables/bank-additional.csv"
        with table.open() as file:
            rows = list(islice(csv.DictReader(file, delimiter=";"), REQUESTS))
        photos = sorted((bench.data / "cats-dogs").rglob("*.jpg"))[:REQUESTS]
        work = {
            "photo": (
                job,
                [{"inputs": [base64.b64encode(p.read_bytes()).decode()]} for p in photos],
            ),
            "row": (
                machine.json("submit", "train", table)["id"],
                [{"dataframe_records": [row]} for row in rows],
            ),
        }
        programs, client = Path(CLFQ).parent, Client(home=machine.home)
        environ = machine.environ | client.env() | {"PATH": f"{programs}{os.pathsep}{os.defpath}"}
        for noun, (model, bodies) in work.items():
            uri = client.status(model).result["model_uri"]
            theirs = [programs / "mlflow", "models", "serve", "-m", uri, "--env-manager", "local"]
            seconds, answers = [], []
            for command in ([CLFQ, "serve", str(model)], theirs):
                with server(command, environ) as url:
                    took, found = timed(predictions, url, bodies)
                seconds.append(took)
                answers.append(found)
            assert answers[0] == answers[1] and all(answers[0])
            bench.compare(f"{REQUESTS} requests, a {noun} each", "`mlflow models serve`", *seconds)


MEASURES = (one_at_a_time,)
