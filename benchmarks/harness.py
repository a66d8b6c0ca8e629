"""What the benchmarks share: a throwaway cluster driven through the CLI, and timing."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

CLFQ = str(Path(sys.executable).with_name("clfq"))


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


@contextmanager
def warm_stack(*options, prefix=()):
    """A new stack: its imports are done, and all its caches are empty."""
    with tempfile.TemporaryDirectory() as home:
        machine = Machine(home, prefix)
        try:
            machine.run("up", *options)
            yield machine
        finally:
            machine.run("down")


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
