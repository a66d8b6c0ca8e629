"""The local stack's files, and what they say about it: its settings, and whether it runs."""

import fcntl
import json
import secrets
import socket
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, urlsplit

import psutil
from pydantic import Field

from clfq.errors import BadInput, StackStopped, Unreachable
from clfq.files import write_private
from clfq.jobs.record import Record
from clfq.settings import Settings

LOOPBACK = "127.0.0.1"
EVERYWHERE = {"0.0.0.0": LOOPBACK, "::": "::1"}


def bracketed(host: str) -> str:
    return f"[{host}]" if ":" in host else host


class StackConfig(Record):
    head: str = Field(default_factory=lambda: secrets.token_hex(8))
    listen: str = LOOPBACK
    port: int = 0  # 0 until a free one has been found
    mlflow_port: int = 0
    workers: int | None = None  # None: one for each GPU, or one for the CPU
    allow: list[Path] = []
    redis: str | None = None  # a team's own servers, in place of ours
    mlflow: str | None = None
    store: str | None = None

    @property
    def host(self) -> str:
        """Where this machine reaches its own servers."""
        return EVERYWHERE.get(self.listen, self.listen)

    @property
    def public_host(self) -> str:
        """Where other machines do."""
        return socket.gethostname() if self.listen in EVERYWHERE else self.listen


class StackHome:
    def __init__(self, settings: Settings) -> None:
        self.root = settings.home / "stack"
        self.artifacts = self.root / "artifacts"
        self.logs = self.root / "logs"
        self.lock = self.root / "running.lock"  # the keeper holds it for as long as it lives
        self.secret = self.root / "secret"
        self._config = self.root / "config.json"
        self._processes = self.root / "processes.json"

    def exists(self) -> bool:
        return self._config.exists()

    def config(self) -> StackConfig:
        saved = self._config.read_text() if self.exists() else "{}"
        return StackConfig.model_validate_json(saved)

    def save(self, config: StackConfig) -> None:
        write_private(self._config, config.model_dump_json(indent=2))

    def running(self) -> bool:
        try:
            with self.lock.open() as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False

    def record(self, pids: dict[str, int]) -> None:
        started = {}
        for name, pid in pids.items():
            with suppress(psutil.Error):
                started[name] = [pid, _birth(psutil.Process(pid))]
        write_private(self._processes, json.dumps(started))

    def processes(self) -> dict[str, psutil.Process]:
        """The recorded processes that still live. After a reboot, their ids belong to others."""
        recorded = json.loads(self._processes.read_text()) if self._processes.exists() else {}
        alive = {}
        for name, (pid, birth) in recorded.items():
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                if _birth(process) == birth and process.status() != psutil.STATUS_ZOMBIE:
                    alive[name] = process
        return alive

    def listens(self, server: str) -> bool:
        """Whether our own process holds the server's port, and so may be sent the secret."""
        config, process = self.config(), self.processes().get(server)
        port = config.port if server == "redis" else config.mlflow_port
        with suppress(psutil.Error):
            family = [process, *process.children()] if process and server == "mlflow" else [process]
            return any(
                connection.status == psutil.CONN_LISTEN and connection.laddr[1:] == (port,)
                for member in filter(None, family)
                for connection in member.net_connections("tcp")
            )
        return False

    def url(self, host: str | None = None) -> str:
        config = self.config()
        secret = quote(self.secret.read_text(), safe="")
        if config.redis:
            own = urlsplit(config.redis)
            netloc = f"{own.username or ''}:{secret}@{own.netloc.rpartition('@')[2]}"
            return own._replace(netloc=netloc).geturl()
        return f"redis://:{secret}@{bracketed(host or config.host)}:{config.port}/0"

    def public_url(self) -> str:
        return self.url(self.config().public_host)

    def verified_url(self) -> str:
        if not self.exists():
            raise Unreachable(
                "There is no cluster yet. `clfq up` or `clfq submit` starts one on this machine, "
                "and `clfq connect` joins another."
            )
        if not self.running():
            raise StackStopped("The local stack is stopped. Start it with `clfq up`.")
        if not self.config().redis and not self.listens("redis"):
            raise Unreachable(f"The local Redis is not up. Its log is {self.logs / 'redis.log'}.")
        return self.url()


def _birth(process: psutil.Process) -> list[float]:
    """Tells a process from a later one with its id, even after the clock has been set."""
    boot = Path("/proc/sys/kernel/random/boot_id")
    if not boot.exists():
        return [process.create_time()]
    return [int(boot.read_text()[:8], 16), round(process.create_time() - psutil.boot_time(), 2)]


def check_address(host: str, port: int = 0) -> None:
    if not can_bind(host, 0):
        raise BadInput(
            f"--listen {host}: that is not an address of this machine. Give one that the other "
            "machines can reach, or 0.0.0.0 for all. The port has its own option."
        )
    if not can_bind(host, port):
        free = next((f" {n}" for n in range(port + 1, 65536) if can_bind(host, n)), "")
        raise BadInput(f"Port {port} is taken. Free it, or choose another with --port{free}.")


def listener(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    return socket.create_server((host, port), family=family)


def can_bind(host: str, port: int) -> bool:
    try:
        listener(host, port).close()
    except OSError:
        return False
    return True
