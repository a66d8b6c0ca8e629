"""The stack's keeper process: it runs Redis, MLflow and workers until it is told to stop."""

import fcntl
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib.metadata import version

import redis

from clfq import keys
from clfq.cluster import keeper, valkey
from clfq.cluster.home import StackConfig, StackHome, bracketed
from clfq.cluster.join import ClusterInfo, open_redis
from clfq.cluster.keeper import Service
from clfq.cluster.slots import Slot, gpus, slots
from clfq.files import write_private
from clfq.settings import Settings


def _info(config: StackConfig, settings: Settings) -> ClusterInfo:
    mlflow: str | int = config.mlflow or config.mlflow_port
    if config.redis and not config.mlflow:  # MLflow is not on Redis's host, so say where it is
        mlflow = f"http://{bracketed(config.public_host)}:{config.mlflow_port}"
    return ClusterInfo(
        version=version("clfq"),
        head=config.head,
        mlflow=settings.mlflow_url or mlflow,
        gated=config.mlflow is None,
        store=config.store,
    )


def _redis(home: StackHome, settings: Settings) -> Service:
    folder = settings.folder("stack/redis")
    write_private(
        folder / "redis.conf", valkey.configuration(home.config(), home.secret.read_text())
    )
    server = str(valkey.find_server(settings.folder("tools")))
    return Service("redis", [server, "redis.conf"], dict(os.environ), folder)


def _mlflow(home: StackHome, settings: Settings) -> Service:
    config = home.config()
    command = [sys.executable, "-P", "-m", "mlflow", "server", "--app-name", "clfq"]
    command += ["--host", config.listen, "--port", str(config.mlflow_port), "--workers", "1"]
    # The access log would hold the browser's sign-in token.
    command += ["--uvicorn-opts", "--no-access-log --timeout-graceful-shutdown 3"]
    environ = {name: value for name, value in os.environ.items() if not name.startswith("MLFLOW_")}
    environ |= {
        "CLFQ_SECRET": home.secret.read_text(),
        "MLFLOW_BACKEND_STORE_URI": settings.mlflow_database,
        "MLFLOW_ARTIFACTS_DESTINATION": home.artifacts.name,
        "MLFLOW_SERVER_ALLOWED_HOSTS": "*",  # the gate's secret stops DNS rebinding
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_MODEL_CATALOG_URI": "",
    }
    return Service("mlflow", command, environ, home.root)


def _announce(home: StackHome, settings: Settings) -> bool:
    config = home.config()
    if not config.redis and not home.listens("redis"):
        return False
    try:
        open_redis(home.url()).set(keys.CLUSTER, _info(config, settings).model_dump_json())
    except redis.RedisError:
        return False
    return True


def serve(settings: Settings, *, log_to_files: bool) -> None:
    home = StackHome(settings)
    config, stopping = home.config(), keeper.stop_event()
    ours = [(config.redis, _redis), (config.mlflow, _mlflow)]
    servers = [service(home, settings) for theirs, service in ours if theirs is None]
    available = slots(gpus(), Slot(allow=config.allow, local=True, parent=os.getpid()))
    workers: list[Service] = []
    leaving = ThreadPoolExecutor()
    own = {"keeper": os.getpid()}

    def record() -> None:
        started = {service.name: service.pid for service in [*servers, *workers] if service.pid}
        if workers and workers[0].short_lives > 1:
            started["failing"] = os.getpid()
        home.record(own | started)

    def logged(services: list[Service]) -> list[Service]:
        for service in services if log_to_files else []:
            service.log = home.logs / f"{service.name}.log"
        return services

    def wanted() -> list[Service]:
        """`up` changes the number of workers in the settings, with no restart."""
        nonlocal config
        with suppress(OSError, ValueError):  # somebody may be editing them
            config = home.config() if home.exists() else config
        count = len(available) if config.workers is None else config.workers
        if workers[count:]:  # a busy one takes a while, in which the others still need keeping
            leaving.submit(keeper.end, [worker.pid for worker in workers[count:]])
        del workers[count:]
        for number in range(len(workers), count):
            command = available[number % len(available)].command()
            workers.append(Service(f"worker-{number}", command, settings.environ()))
        return logged([*servers, *workers])

    with home.lock.open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            record()
            while not _announce(home, settings) and not stopping.is_set():
                keeper.revive(logged(servers), record)
                time.sleep(0.02)
            own["ready"] = os.getpid()
            record()
            keeper.keep(wanted, stopping, record)
        finally:
            keeper.end([worker.pid for worker in workers])  # they need the servers to hand back
            leaving.shutdown()
            keeper.end([server.pid for server in servers])


if __name__ == "__main__":
    serve(Settings.read(), log_to_files=True)
