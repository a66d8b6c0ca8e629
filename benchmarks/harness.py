"""What the benchmarks share: a throwaway cluster driven through the CLI, and timing."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from clfq.cluster.home import StackHome
from clfq.settings import Settings

CLFQ = str(Path(sys.executable).with_name("clfq"))
HERE = Path(__file__).absolute().parent
QUIET = dict.fromkeys(
    ("HF_HUB_DISABLE_TELEMETRY", "MLFLOW_DISABLE_TELEMETRY", "ORT_DISABLE_TELEMETRY"), "1"
)


class Machine:
    def __init__(self, home, prefix=(), **environ):
        self.home, self.prefix = Path(home), list(prefix)
        self.environ = os.environ | {"CLFQ_HOME": str(home), "CLFQ_URL": ""} | environ

    def start(self, *arguments, **options):
        command = [*self.prefix, CLFQ, *map(str, arguments)]
        return subprocess.Popen(command, env=self.environ, text=True, **options)

    def run(self, *arguments):
        process = self.start(*arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        out, err = process.communicate()
        if process.returncode:
            sys.exit(f"clfq {arguments} failed:\n{out}{err}")
        return out

    def json(self, *arguments):
        return json.loads(self.run(*arguments, "--json"))


def settle():
    """Wait until the servers and workers have finished their imports."""
    until(lambda: psutil.cpu_percent(0.5) < 15)


@contextmanager
def warm_stack(*options, prefix=()):
    """A new stack: its imports are done, and all its caches are empty."""
    with tempfile.TemporaryDirectory() as home:
        machine = Machine(home, prefix)
        try:
            machine.run("up", *options)
            settle()
            yield machine
        finally:
            machine.run("down")


class Bench:
    """Runs peers, and collects each comparison's figures over the repeats."""

    def __init__(self, arguments):
        self.data, self.arguments, self._found = arguments.data.absolute(), arguments, {}

    def peer(self, script, *arguments, python=None):
        """What the script prints last, as JSON. Its clock starts after its imports."""
        command = [
            python or self.arguments.peer_python,
            HERE / "peers" / f"{script}.py",
            *arguments,
        ]
        done = subprocess.run(
            list(map(str, command)), env=os.environ | QUIET, capture_output=True, text=True
        )
        if done.returncode:
            sys.exit(f"{script} failed:\n{done.stderr}")
        return json.loads(done.stdout.splitlines()[-1])

    def compare(self, work, beside, ours, theirs, target="", **also):
        """The ratio is the peer's seconds over clfq's."""
        self._found.setdefault((work, beside, target), []).append((ours, theirs, also))

    def rows(self):
        for (work, beside, target), runs in self._found.items():
            ours, theirs, also = zip(*runs, strict=True)
            ratios = [peer / own for own, peer in zip(ours, theirs, strict=True)]
            means = {name: statistics.mean(run[name] for run in also) for name in also[0]}
            more = ", ".join(
                f"{name.replace('_', ' ')} {mean:,.4g}" for name, mean in means.items()
            )
            seconds = (f"{statistics.mean(side):.3g}" for side in (ours, theirs))
            yield f"| {' | '.join([work, beside, *seconds, spread(ratios, 2), target, more])} |"


class Peak:
    """The most memory that no file backs, in any one process of a stack or of its commands."""

    def __init__(self, machine):
        self._keeper = StackHome(Settings(home=machine.home)).processes()["keeper"]
        self.bytes, self._done = 0, threading.Event()

    def __enter__(self):
        threading.Thread(target=self._watch, daemon=True).start()
        return self

    def __exit__(self, *error):
        self._done.set()

    def _watch(self):
        while not self._done.wait(0.25):
            for process in [*self._keeper.children(recursive=True), *psutil.Process().children()]:
                with suppress(psutil.Error):
                    memory = process.memory_info()
                    self.bytes = max(self.bytes, memory.rss - memory.shared)


def timed(function, *arguments, **options):
    start = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - start, result


def spread(values, digits=1):
    low, mean, high = min(values), statistics.mean(values), max(values)
    span = f" ({low:.{digits}f} to {high:.{digits}f})" if len(values) > 1 else ""
    return f"{mean:.{digits}f}{span}"


def until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            sys.exit("Gave up waiting.")
        time.sleep(0.2)
    return value
