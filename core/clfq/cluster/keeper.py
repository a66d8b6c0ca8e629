"""Keeps a few long-lived processes running, and ends them in order."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

GRACE_SECONDS = 40  # longer than a worker gives its runner to write a checkpoint
_SHORT_LIFE_SECONDS = 60
_LOG_BYTES = 20 * 2**20


@dataclass
class Service:
    name: str
    command: list[str]
    environ: dict[str, str]
    cwd: Path | None = None
    log: Path | None = None
    pid: int = 0
    short_lives: int = 0  # in a row
    _process: subprocess.Popen[bytes] | None = None
    _started: float = float("-inf")

    def revive(self) -> bool:
        """Start it, unless it runs or was started a moment ago."""
        if self._process and self._process.poll() is None:
            return False
        if time.monotonic() < self._started + 3:
            return False
        if self._process:
            short = time.monotonic() < self._started + _SHORT_LIFE_SECONDS
            self.short_lives = self.short_lives + 1 if short else 0
            _signal_group(self.pid, signal.SIGKILL)  # its children may still hold its port
        with ExitStack() as stack:
            self._process = subprocess.Popen(
                self.command,
                env=self.environ,
                cwd=self.cwd,
                stdin=subprocess.DEVNULL,
                stdout=stack.enter_context(self.log.open("ab")) if self.log else None,
                stderr=subprocess.STDOUT if self.log else None,
                process_group=0,
            )
        self.pid, self._started = self._process.pid, time.monotonic()
        return True

    def trim_log(self) -> None:
        with suppress(OSError):
            if self.log and self.log.stat().st_size > _LOG_BYTES:
                self.log.write_bytes(self.log.read_bytes()[-_LOG_BYTES // 10 :])


def stop_event() -> threading.Event:
    """An event that SIGTERM, Ctrl-C or a closed terminal sets."""
    stopping = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, lambda *_: stopping.set())
    return stopping


def revive(services: Sequence[Service], on_start: Callable[[], None]) -> None:
    for service in services:
        service.trim_log()
        try:
            if service.revive():
                on_start()
        except OSError as error:  # such as a full disk, which may not last
            with suppress(OSError):
                print(f"{service.name} could not be started: {error}", file=sys.stderr)
            time.sleep(1)


def keep(
    services: Callable[[], Sequence[Service]],
    stopping: threading.Event,
    on_start: Callable[[], None] = lambda: None,
) -> None:
    while not stopping.is_set():
        revive(services(), on_start)
        time.sleep(0.2)


def end(pids: Sequence[int], grace: float = GRACE_SECONDS) -> None:
    """Ask these leaders of process groups to stop, then kill what is left of their groups."""
    processes = []
    for pid in filter(None, pids):
        with suppress(psutil.NoSuchProcess):
            processes.append(psutil.Process(pid))
            _signal_group(pid, signal.SIGTERM)
    deadline = time.monotonic() + grace
    while any(map(_alive, processes)) and time.monotonic() < deadline:
        time.sleep(0.05)
    for process in processes:
        _signal_group(process.pid, signal.SIGKILL)


def _alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _signal_group(leader: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, number)
