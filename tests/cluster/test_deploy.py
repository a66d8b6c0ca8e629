"""The deployment files. No Docker engine is needed: the services' commands run natively."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml

from support.machines import free_port, until
from support.tools import program, serving

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
SECRETS = {"CLFQ_SECRET": "abc123", "POSTGRES_PASSWORD": "def456"}


def compose(**variables):
    command = [program("docker-compose", "docker-compose"), "--env-file", os.devnull]
    command += ["--profile", "gpu", "config", "--format", "json"]
    return subprocess.run(
        command, cwd=ROOT, env=os.environ | variables, capture_output=True, text=True
    )


def test_compose_has_no_default_secrets():
    for missing in SECRETS:
        assert missing in compose(**SECRETS | {missing: ""}).stderr


def test_kubernetes_gpu_workers_ask_for_a_gpu_and_time_to_hand_back():
    built = subprocess.check_output(
        [program("kustomize", "kustomize"), "build", ROOT / "deploy/kubernetes"]
    )
    found = {(d["kind"], d["metadata"]["name"]): d for d in yaml.safe_load_all(built)}
    pod = found["Deployment", "gpu-worker"]["spec"]["template"]["spec"]
    assert pod["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] == 1
    assert pod["containers"][0]["command"] == ["clfq", "worker"]
    assert pod["terminationGracePeriodSeconds"] >= 40


def test_composes_commands_make_a_working_cluster_on_postgres(machine, colours, tmp_path):
    ports = {"redis": free_port(), "mlflow": free_port(), "postgres": free_port()}
    text = compose(**SECRETS).stdout.replace("$$", "$").replace("0.0.0.0", "127.0.0.1")
    for name, usual in {"redis": 6379, "mlflow": 5000, "postgres": 5432}.items():
        text = text.replace(f"{name}:{usual}", f"127.0.0.1:{usual}")
        text = text.replace(f":{usual}", f":{ports[name]}").replace(f" {usual}", f" {ports[name]}")
        text = text.replace(f'"{usual}"', f'"{ports[name]}"')
    services = json.loads(text)["services"]

    postgres = Path(program("initdb", "postgresql")).resolve().parent
    cli = Path(program("valkey-cli", "valkey-server")).parent
    path = os.pathsep.join(
        map(str, (Path(sys.executable).parent, postgres, cli, os.environ["PATH"]))
    )
    not_root = ["unshare", "--map-user=1000"] if os.geteuid() == 0 else []  # Postgres insists

    def environ(name):
        home = {"PATH": path, "CLFQ_HOME": str(tmp_path / name)}
        return os.environ | home | services[name]["environment"]

    def healthy(name):
        kind, *command = services[name]["healthcheck"]["test"]
        ran = subprocess.run(
            command, shell=kind == "CMD-SHELL", env=environ(name), capture_output=True
        )
        return ran.returncode == 0

    def run(stack, name, command):
        stack.enter_context(
            serving(command, ports.get(name, ports["redis"]), tmp_path, env=environ(name))
        )
        until(lambda: healthy(name), what=f"{name} to be healthy")

    # What the postgres image's entry point does with its variables.
    (tmp_path / "password").write_text(SECRETS["POSTGRES_PASSWORD"])
    initdb = [
        *not_root,
        postgres / "initdb",
        "-Umlflow",
        "-Ascram-sha-256",
        "--pwfile=password",
        "db",
    ]
    subprocess.run(initdb, cwd=tmp_path, check=True, capture_output=True)
    single = [*not_root, postgres / "postgres", "--single", "-Ddb", "postgres"]
    subprocess.run(single, cwd=tmp_path, input=b"CREATE DATABASE mlflow", check=True)

    with ExitStack() as stack:
        run(stack, "redis", services["redis"]["command"])
        run(
            stack,
            "postgres",
            [*not_root, "postgres", "-Ddb", "-h127.0.0.1", "-k", "", f"-p{ports['postgres']}"],
        )
        run(stack, "mlflow", services["mlflow"]["command"])
        stack.callback(subprocess.run, ["clfq", "down"], env=environ("mlflow"))
        run(stack, "worker", services["worker"]["command"])

        user = machine(services["worker"]["environment"]["CLFQ_URL"])
        assert all(check["ok"] for check in user.json("doctor"))
        job = user.json("submit", "train", colours, "--epochs", 3)
        query = ["psql", "-At", f"postgresql://mlflow:def456@127.0.0.1:{ports['postgres']}/mlflow"]
        query += ["-c", "select run_uuid from runs"]
        runs = subprocess.check_output(query, env=environ("postgres"), text=True)
        assert runs.split() == [job["result"]["run_id"]]
