"""Where data lives: in place, in S3, on a team's own servers; and how it is freed."""

import json
import os
import socket
import sys
import threading
from contextlib import ExitStack, suppress
from urllib.parse import urlsplit

import pytest
import requests

from clfq import BadInput
from clfq.errors import Unreachable
from clfq.store.remote import Remote
from support.machines import free_port, until
from support.pictures import class_folders
from support.tables import as_csv, customers
from support.tools import program, serving


def test_in_place_copies_nothing_and_needs_the_workers_leave(farm, tmp_path):
    allowed, other = (
        class_folders(tmp_path / n, 5, seed=700 + len(n), side=64) for n in ("a", "bb")
    )
    farm.workers(1, "--allow", allowed)
    job = farm.client.preprocess(allowed, in_place=True, size=8)
    assert farm.client.wait(job, 60).state == "succeeded"
    original, blobs = (
        (allowed / "red/701.png").read_bytes(),
        farm.head.stack.artifacts / "clfq-blobs",
    )
    assert not any(original in blob.read_bytes() for blob in blobs.iterdir())

    refused = farm.client.wait(farm.client.preprocess(other, in_place=True), 60)
    assert (refused.error.cause, "--allow" in refused.error.message) == ("bad_input", True)
    farm.workers(1, "--allow", other)  # now each job can run on one of the two
    jobs = [farm.client.preprocess(data, in_place=True) for data in (allowed, other) * 2]
    assert [farm.client.wait(job, 60).state for job in jobs] == ["succeeded"] * 4


def test_gc_frees_old_jobs_but_spares_registered_and_unfinished_ones(farm, tmp_path):
    farm.workers(1)
    client, blobs = farm.client, farm.head.stack.artifacts / "clfq-blobs"
    folders = [class_folders(tmp_path / str(n), 6, seed=800 + 10 * n) for n in range(3)]
    old, registered, needed = (client.wait(client.train(f, epochs=1), 60) for f in folders)
    with farm.user.mlflow() as mlflow:
        mlflow.create_registered_model("colours")
        uri = registered.result["model_uri"]
        mlflow.create_model_version("colours", uri, model_id=uri.removeprefix("models:/"))
        mlflow.set_registered_model_alias("colours", "best", "1")
    pending = client.predict(needed, folders[2], queue="later")

    assert farm.user.json("gc")["jobs"] == []
    assert "add a unit" in farm.user.run("gc", "--older-than", 30, expect=2).stderr
    before = set(blobs.iterdir())
    planned = farm.user.json("gc", "--older-than", "0s", "--dry-run")
    assert set(blobs.iterdir()) >= before
    freed = farm.user.json("gc", "--older-than", "0s")
    assert freed == planned | {"dry_run": False}
    assert (old.id in freed["jobs"], needed.id in freed["jobs"]) == (True, False)
    assert freed["spared"] == [registered.id]
    assert not (blobs / old.files["weights.safetensors"]).exists()

    with pytest.raises(BadInput, match=old.result["model_uri"]):
        client.predict(old, folders[0])
    farm.workers(1, "--queue", "later")
    jobs = [
        pending,
        client.predict("colours@best", folders[1]),
        client.predict(old.result["model_uri"], folders[0]),
        client.train(registered, epochs=1),
    ]
    assert [client.wait(job, 60).state for job in jobs] == ["succeeded"] * 4


@pytest.mark.slow
def test_gc_is_safe_beside_submits_and_running_jobs(farm, colours):
    farm.workers(2)
    collector, done = farm.machine().client, threading.Event()

    def collect():
        while not done.is_set():
            collector.gc(0)

    thread = threading.Thread(target=collect)
    thread.start()
    try:
        for _ in range(30):
            job = farm.client.wait(farm.client.preprocess(colours), 60)
            assert job.state == "succeeded", job.error
        assert thread.is_alive()
    finally:
        done.set()
        thread.join()


def tunnel(stack, target):
    """What `ssh -L` does: a local port whose connections come out at `target`."""
    server = stack.enter_context(socket.create_server(("127.0.0.1", 0)))

    def copy(source, sink):
        with suppress(OSError), sink:
            while data := source.recv(65536):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)

    def accept():
        with suppress(OSError):
            while True:
                ends = server.accept()[0], socket.create_connection(("127.0.0.1", target))
                for pair in (ends, ends[::-1]):
                    threading.Thread(target=copy, args=pair, daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
    return server.getsockname()[1]


def test_a_client_works_through_forwarded_ports(local, trained, machine, colours, tmp_path):
    config = local.stack.config()
    with ExitStack() as stack:
        url = local.client.cluster.url.replace(
            f":{config.port}/", f":{tunnel(stack, config.port)}/"
        )
        mlflow = f"http://localhost:{tunnel(stack, config.mlflow_port)}"
        laptop = machine(url, CLFQ_MLFLOW_URL=mlflow)
        laptop.run("submit", "predict", trained.id, colours, "-o", tmp_path / "p.csv")
        assert laptop.run("ui").stdout.startswith(mlflow)
    assert len((tmp_path / "p.csv").read_text().splitlines()) == 91


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    """An empty bucket on a real S3 server, with its credentials in the environment."""
    credentials = {"accessKey": "tester", "secretKey": "tester-secret"}
    identity = {
        "name": "tester",
        "credentials": [credentials],
        "actions": ["Admin", "Read", "Write"],
    }
    (tmp_path / "s3.json").write_text(json.dumps({"identities": [identity]}))
    ports = {name: free_port() for name in ("master", "volume", "filer", "s3")}
    command = [program("weed", "seaweedfs"), "server", "-s3", "-s3.config=s3.json", "-dir=."]
    command += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.port.iceberg=0"]
    command += ["-master.volumeSizeLimitMB=64", "-volume.max=50", "-master.telemetry=false"]
    for name, port in ports.items():
        command += [f"-{name}.port={port}", f"-{name}.port.grpc={free_port()}"]
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", credentials["accessKey"])
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", credentials["secretKey"])
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{ports['s3']}")
    with serving(command, ports["s3"], tmp_path):
        requests.post(f"http://127.0.0.1:{ports['filer']}/buckets/team/").raise_for_status()
        yield "s3://team"


@pytest.mark.slow
def test_a_teams_own_redis_mlflow_and_bucket(machine, redis_server, bucket, colours, tmp_path):
    redis_port, mlflow_port = free_port(), free_port()
    redis = [
        redis_server,
        "--bind",
        "127.0.0.1",
        "--port",
        redis_port,
        "--requirepass",
        "p@ss/w:rd",
    ]
    mlflow = [sys.executable, "-m", "mlflow", "server", "--port", mlflow_port, "--workers", 1]
    environ = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    photos = Remote(f"{bucket}/photos")
    for path in colours.rglob("*.png"):
        photos.put(f"{path.parent.name}/#{path.name}", path.read_bytes())

    with serving(redis, redis_port, tmp_path), serving(mlflow, mlflow_port, tmp_path, env=environ):
        head = machine(CLFQ_SECRET="p@ss/w:rd")
        own = ["--redis", f"redis://127.0.0.1:{redis_port}/3", "--store", f"{bucket}/clfq"]
        head.run("up", *own, "--mlflow", f"http://127.0.0.1:{mlflow_port}", "--workers", 0)
        variables = head.json("env")
        assert "MLFLOW_TRACKING_TOKEN" not in variables
        assert urlsplit(variables["CLFQ_URL"]).port == redis_port
        assert "appendonly" in head.run("doctor", expect=3).stdout

        user = machine(variables["CLFQ_URL"])
        machine(variables["CLFQ_URL"]).start_worker().joined()
        job = user.json("submit", "train", f"{bucket}/photos", "--in-place", "--epochs", 8)
        assert job["result"]["metrics"]["test_accuracy"] > 0.9
        for number, data in enumerate((colours, f"{bucket}/photos/")):
            user.run("submit", "predict", job["id"], data, "-o", tmp_path / f"{number}.csv")
        copied = (tmp_path / "1.csv").read_text().replace("#", "")
        assert [row.split(",")[:2] for row in copied.splitlines()] == [
            row.split(",")[:2] for row in (tmp_path / "0.csv").read_text().splitlines()
        ]

        Remote(f"{bucket}/day#1").put("rows.csv", as_csv(customers()).encode())
        rows = user.json("submit", "preprocess", f"{bucket}/day#1/rows.csv")
        assert rows["result"]["classes"] == ["no", "yes"]

        assert list(Remote(f"{bucket}/clfq").objects())
        user.run("gc", "--older-than", "0s")
        until(lambda: not list(Remote(f"{bucket}/clfq").objects()), 10)
        wrong = machine(variables["CLFQ_URL"], AWS_SECRET_ACCESS_KEY="wrong")
        assert "s3://team/clfq" in wrong.run("submit", "preprocess", colours, expect=3).stderr
        head.run("down")


def test_s3_without_credentials_is_refused_before_any_request():
    with pytest.raises(Unreachable, match="AWS_ACCESS_KEY_ID"):
        Remote("s3://team/photos")
