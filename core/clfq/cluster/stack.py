"""Starting and stopping the local stack. One command at a time holds the lock that allows it."""

import json
import random
import secrets
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import psutil
import redis
from filelock import FileLock

from clfq import keys
from clfq.cluster import keeper, valkey
from clfq.cluster.home import LOOPBACK, StackConfig, StackHome, can_bind, check_address
from clfq.cluster.join import Cluster, open_redis
from clfq.cluster.serve import serve
from clfq.errors import BadInput, Unreachable
from clfq.files import write_private
from clfq.reporter import Reporter
from clfq.settings import Settings

START_SECONDS = 180
_TITLES = {"redis": "Redis", "mlflow": "MLflow", "worker-0": "the workers"}


class Stack:
    def __init__(self, settings: Settings, reporter: Reporter) -> None:
        self._settings = settings
        self._reporter = reporter
        self.home = StackHome(settings)
        self._lock = FileLock(settings.folder("stack") / "control.lock")

    def up(self, **changes: Any) -> bool:
        """Have the stack running, with these changes to its saved settings. True if it started.

        This waits for Redis alone: a job can begin before MLflow is up.
        """
        with self._lock:
            config = self._changed(changes)
            running = self.home.running()
            before = self.home.config()
            if running and config == before.model_copy(update={"workers": config.workers}):
                if config != before:
                    self.home.save(config)
                self._wait("redis", self._announced, self.home.running)
                return False
            if running:
                self._reporter.note("Restarting the local stack with the new settings.")
            self._prepare(config, changes)
            with (self.home.logs / "keeper.log").open("ab") as log:
                process = subprocess.Popen(
                    [sys.executable, "-P", "-m", "clfq.cluster.serve"],
                    env=self._settings.environ(),
                    cwd=self.home.root,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
            self._wait("redis", self._announced, lambda: process.poll() is None)
            return True

    def run(self, **changes: Any) -> None:
        """Run the stack in this process until it is signalled, as a service manager wants."""
        with self._lock:
            self._prepare(self._changed(changes), changes)
        serve(self._settings, log_to_files=False)

    def down(self) -> bool:
        """Running jobs are handed back, and go on at the next `up`. False if nothing ran."""
        with self._lock:
            return self._stop()

    def wait_for_mlflow(self) -> None:
        if not self.home.config().mlflow:
            self._wait("mlflow", lambda: self.home.listens("mlflow"), self.home.running)

    def wait_for_workers(self) -> None:
        cluster, wanted = Cluster(self._settings, local=True), self.home.config().workers

        def joined() -> bool:
            ours = {p.pid for name, p in self.home.processes().items() if "worker" in name}
            started = bool(ours) if wanted is None else len(ours) == wanted
            return started and ours <= {worker.pid for worker in cluster.roster.workers()}

        self._wait("worker-0", joined, self.home.running)

    def _changed(self, changes: dict[str, Any]) -> StackConfig:
        config = StackConfig(**self.home.config().model_dump() | changes)
        schemes = {"redis": ("redis", "rediss"), "mlflow": ("http", "https"), "store": ("s3",)}
        for name, allowed in schemes.items():
            url = getattr(config, name)
            if url and urlsplit(url).password:
                raise BadInput(
                    f"Leave the password out of --{name}, where other users can see it. Redis's "
                    "goes in CLFQ_SECRET, and MLflow's in its own MLFLOW_TRACKING_* variables."
                )
            if url and urlsplit(url).scheme not in allowed:
                raise BadInput(f"--{name} {url}: give a URL that starts with {allowed[0]}://.")
            used = (self.home.root / "redis").exists() or self.home.artifacts.exists()
            if used and url != getattr(self.home.config(), name):
                raise BadInput(
                    f"This stack's jobs and models rely on its present {name}. To start a new "
                    f"cluster with another --{name}, set CLFQ_HOME to a new folder."
                )
        check_address(config.listen)
        return config

    def _prepare(self, config: StackConfig, changes: dict[str, Any]) -> None:
        self._stop()
        ports = {}
        for name, theirs in (("port", config.redis), ("mlflow_port", config.mlflow)):
            port = getattr(config, name)
            if theirs or (port and can_bind(config.listen, port)):
                continue
            if port and (name in changes or config.listen != LOOPBACK):  # others rely on it
                option = name.replace("_", "-")
                raise BadInput(f"Port {port} is taken. Free it, or choose another with --{option}.")
            # Below the range that the kernel hands to outgoing connections.
            candidates = random.sample(range(20000, 32000), 100)
            ports[name] = next(port for port in candidates if can_bind(config.listen, port))

        self.home.logs.mkdir(exist_ok=True)
        if config.redis and not self._settings.secret and not self.home.secret.exists():
            raise BadInput("Put your Redis server's password in CLFQ_SECRET, and run this again.")
        if self._settings.secret or not self.home.secret.exists():
            write_private(self.home.secret, self._settings.secret or secrets.token_hex(24))
        self.home.save(config.model_copy(update=ports))
        if config.redis:
            try:
                found = open_redis(self.home.url()).get(keys.CLUSTER)
            except redis.RedisError as error:
                raise Unreachable(f"Redis at {config.redis} cannot be used: {error}") from None
            if found and json.loads(found).get("head") != config.head:
                raise BadInput(
                    f"{config.redis} already holds a cluster, whose head is another machine or "
                    "CLFQ_HOME. Join it with `clfq connect`, or use another database number."
                )
        elif not valkey.find_server(self._settings.folder("tools")):
            valkey.install_server(self._settings.folder("tools"), self._reporter)

    def _stop(self) -> bool:
        processes = self.home.processes()
        if leader := processes.get("keeper"):
            with suppress(psutil.Error):
                leader.terminate()
            deadline = time.monotonic() + 2 * keeper.GRACE_SECONDS
            while self.home.running() and time.monotonic() < deadline:
                time.sleep(0.05)
        # A keeper that was killed leaves its servers behind.
        keeper.end([process.pid for process in self.home.processes().values()])
        return bool(processes)

    def _announced(self) -> bool:
        own_redis = not self.home.config().redis
        return "ready" in self.home.processes() and (not own_redis or self.home.listens("redis"))

    def _wait(self, service: str, ready: Callable[[], bool], alive: Callable[[], bool]) -> None:
        deadline = time.monotonic() + START_SECONDS
        while not ready():
            if not alive() or time.monotonic() > deadline:
                raise Unreachable(
                    f"The local stack's {service} did not start. See {service}.log and keeper.log "
                    f"in {self.home.logs}."
                )
            self._reporter.progress(f"Waiting for {_TITLES[service]}", 0, 0, "")
            time.sleep(0.05)
