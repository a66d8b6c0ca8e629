"""A machine is a CLFQ_HOME of its own, with real processes."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from mlflow import MlflowClient

import clfq
from clfq.cluster.home import StackHome

CLFQ = str(Path(sys.executable).with_name("clfq"))
LEASE = 4


def until(condition, seconds=90, what=None):
    """The first true value of `condition()`. The limit only ends a test that would hang."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what or condition}"
        time.sleep(0.03)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Machine:
    def __init__(self, home, url=None, prefix=(), **environ):
        self.home, self.url, self.prefix = home, url, list(prefix)
        self.environ = os.environ | {"CLFQ_HOME": str(home), "CLFQ_URL": url or ""}
        self.environ |= {"CLFQ_LEASE_SECONDS": str(LEASE), "CLFQ_CHECKPOINT_SECONDS": "0.3"}
        self.environ |= {name: str(value) for name, value in environ.items()}
        self.client = clfq.Client(url, home=home)
        self.stack = StackHome(self.client.settings)
        self._started = []

    def start(self, *arguments, **options):
        command = [*self.prefix, CLFQ, *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.PIPE}
        process = subprocess.Popen(command, env=self.environ, text=True, **pipes | options)
        self._started.append(process)
        return process

    def run(self, *arguments, expect=0, input=None):
        process = self.start(*arguments)
        out, err = process.communicate(input, timeout=240)
        assert process.returncode == expect, out + err
        assert "Traceback" not in err
        return subprocess.CompletedProcess(arguments, process.returncode, out, err)

    def json(self, *arguments, expect=0):
        return json.loads(self.run(*arguments, "--json", expect=expect).stdout)

    def start_worker(self, *arguments):
        self.home.mkdir(parents=True, exist_ok=True)
        with (self.home / "worker.log").open("a") as log:
            return Worker(self, self.start("worker", *arguments, stdout=log, stderr=log))

    @contextmanager
    def mlflow(self):
        from clfq.tracking.session import session

        with session(self.client.cluster):
            yield MlflowClient(self.client.cluster.mlflow.url)

    @contextmanager
    def without(self, server):
        """Kill one of the stack's servers, and hold back the keeper that would restart it."""
        processes = self.stack.processes()
        processes["keeper"].suspend()
        try:
            os.killpg(processes[server].pid, signal.SIGKILL)
            yield
        finally:
            processes["keeper"].resume()
        until(lambda: self.stack.listens(server), what=f"{server} to come back")

    def close(self):
        for process in self._started:
            process.kill()
            process.communicate()
        if self.stack.exists():
            self.run("down")


class Worker:
    def __init__(self, machine, process):
        self.machine, self.process = machine, process

    def joined(self):
        def entry():
            assert self.process.poll() is None, (self.machine.home / "worker.log").read_text()
            workers = self.machine.client.workers()
            return next((w for w in workers if w.pid == self.process.pid), None)

        self.name = until(entry, what="the worker to join").name
        return self

    def runner(self):
        children = psutil.Process(self.process.pid).children()
        return next((child for child in children if not gone(child)), None)

    def signal(self, number, runner_too=False):
        if runner_too and (runner := self.runner()):
            with suppress(psutil.NoSuchProcess):
                runner.send_signal(number)
        self.process.send_signal(number)
