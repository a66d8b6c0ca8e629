"""The local stack's life, and who may talk to it."""

import json
import os
import socket
import stat
from urllib.parse import urlsplit

import psutil
import pytest
import redis
import requests

from clfq import keys
from support.machines import free_port, gone, until


def test_two_submits_start_one_stack_which_recovers_from_a_crash(machine, colours):
    one = machine()
    assert "no cluster yet" in one.run("jobs", expect=3).stderr
    one.run("submit", "train", colours / "missing", expect=2)
    assert not one.stack.running()

    racing = [one.start("submit", "preprocess", colours, "-d") for _ in range(2)]
    said = [process.communicate() for process in racing]
    assert sorted(out for out, _ in said) == ["1\n", "2\n"], said
    assert sum("clfq down" in err for _, err in said) == 1

    # A reboot: every process dies, the files stay, and a stranger takes Redis's port.
    for process in (before := list(one.stack.processes().values())):
        if not gone(process):
            os.killpg(process.pid, 9)
    until(lambda: all(map(gone, before)))
    with socket.create_server(("127.0.0.1", one.stack.config().port)) as stranger:
        assert "clfq up" in one.run("jobs", expect=3).stderr
        assert one.json("submit", "preprocess", colours)["id"] == 3
        stranger.setblocking(False)
        with pytest.raises(BlockingIOError):
            stranger.accept()
    assert [job["state"] for job in one.json("wait", 1, 2)] == ["succeeded"] * 2

    servers = [one.stack.processes()[name] for name in ("redis", "mlflow", "worker-0")]
    for count in (2, 1):
        assert len(one.json("up", "--workers", count)["workers"]) == count
    assert not any(map(gone, servers))

    family = one.stack.processes()["keeper"].children(recursive=True)
    one.run("down")
    until(lambda: all(map(gone, family)), 10)
    assert "not running" in one.run("down").stdout


@pytest.mark.slow
def test_a_job_says_when_the_local_worker_cannot_start(machine, colours, tmp_path):
    (tmp_path / "torch.py").write_text("raise ImportError('a broken install')")
    one = machine(PYTHONPATH=tmp_path)
    job = one.json("submit", "preprocess", colours, "-d")["id"]
    until(lambda: "fails to start" in one.client.status(job).waiting_for)
    assert "a broken install" in (one.stack.logs / "worker-0.log").read_text()


def test_an_unreachable_cluster_is_an_error_and_never_a_local_run(machine, colours):
    one = machine(f"redis://:hush@127.0.0.1:{free_port()}/0")
    ran = one.run("submit", "train", colours, expect=3)
    assert "hush" not in ran.stderr
    assert not one.stack.exists()
    assert "FAIL  redis" in one.run("doctor", expect=3).stdout


@pytest.mark.parametrize("secret", [None, "wrong"])
def test_redis_mlflow_and_the_store_refuse_without_the_secret(local, trained, machine, secret):
    cluster = local.client.cluster
    with pytest.raises(redis.AuthenticationError):
        redis.Redis(port=urlsplit(cluster.url).port, password=secret).ping()
    machine(cluster.url.replace(cluster.secret, secret or "")).run("jobs", expect=3)

    headers = {"Authorization": f"Bearer {secret}"} if secret else {}
    blob = f"/api/2.0/mlflow-artifacts/artifacts/clfq-blobs/{trained.files['bundle.json']}"
    for method, path in [("GET", "/"), ("GET", blob), ("PUT", blob), ("POST", "/graphql")]:
        assert (
            requests.request(method, cluster.mlflow.url + path, headers=headers).status_code == 401
        )
    assert requests.get(cluster.mlflow.url + blob, headers=cluster.mlflow.headers()).ok


def test_the_ui_link_signs_a_browser_in_and_is_no_use_elsewhere(local, trained):
    cluster, link = local.client.cluster, local.run("ui", trained.id).stdout.strip()
    assert f"/runs/{trained.run_id}" in link
    assert cluster.secret not in link
    browser = requests.Session()
    assert browser.get(link).ok
    assert "MLflow" in browser.get(cluster.mlflow.url).text
    short = local.client.link(trained)
    assert len(f"  MLflow    {short}") <= 80
    assert browser.get(short).url == f"{cluster.mlflow.url}/#{link.partition('#')[2]}"
    assert requests.get(short).status_code == 401

    search = f"{cluster.mlflow.url}/ajax-api/2.0/mlflow/experiments/search"
    for origin, status in [(cluster.mlflow.url, 200), ("http://127.0.0.1:1", 401)]:
        answer = browser.post(search, json={"max_results": 1}, headers={"Origin": origin})
        assert answer.status_code == status
    assistant = f"{cluster.mlflow.url}/ajax-api/3.0/mlflow/assistant/config"
    assert browser.get(assistant).status_code == 403
    by_name = {"Host": "gpu-box:5000", "Origin": "http://gpu-box:5000"} | cluster.mlflow.headers()
    assert requests.post(search, json={"max_results": 1}, headers=by_name).ok


def test_the_secret_is_private_and_nothing_listens_beyond_loopback(local):
    secret = local.client.cluster.secret
    assert stat.S_IMODE(local.stack.secret.stat().st_mode) == 0o600
    assert stat.S_IMODE(local.stack.root.stat().st_mode) == 0o700
    family = local.stack.processes()["keeper"].children(recursive=True)
    assert not any(secret in " ".join(process.cmdline()) for process in family)
    sockets = [c for p in family for c in p.net_connections() if c.status == psutil.CONN_LISTEN]
    assert {connection.laddr.ip for connection in sockets} == {"127.0.0.1"}
    printed = [local.run(command).stdout for command in ("up", "doctor", "workers", "jobs")]
    logs = [path.read_text() for path in local.stack.logs.iterdir()]
    assert not any(secret in text for text in printed + logs)


def test_connect_saves_the_url_and_doctor_passes(local, machine):
    laptop = machine()
    laptop.run("connect", input="redis://nonsense:port\n", expect=2)
    assert "1 worker" in laptop.run("connect", input=local.run("env").stdout).stdout
    assert stat.S_IMODE((laptop.home / "url").stat().st_mode) == 0o600
    assert [worker["device"] for worker in laptop.json("workers")] == ["cpu"]
    assert {c["name"] for c in laptop.json("doctor") if c["ok"]} >= {"redis", "mlflow", "store"}
    laptop.run("connect", "--forget")
    laptop.run("workers", expect=3)


def test_an_incompatible_release_is_told_so(local, machine):
    server = local.client.cluster.redis
    ours = server.get(keys.CLUSTER)
    server.set(keys.CLUSTER, json.dumps({"protocol": 99, "version": "9.0"}))
    try:
        for command in ("jobs", "worker"):
            assert "clfq 9.0" in machine(local.client.cluster.url).run(command, expect=3).stderr
    finally:
        server.set(keys.CLUSTER, ours)


def test_the_shell_completes_a_models_job_and_is_silent_with_no_cluster(local, trained, machine):
    words = {
        "COMP_WORDS": "clfq submit predict ",
        "COMP_CWORD": 3,
        "_CLFQ_COMPLETE": "complete_bash",
    }
    assert str(trained.id) in machine(local.client.cluster.url, **words).run().stdout.split()
    assert machine(**words).run().stdout.split() == []
