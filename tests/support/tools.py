"""Programs from conda-forge, installed once beside the checkout, and servers run from them."""

import asyncio
import os
import shutil
import signal
import socket
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

from support.machines import until

TOOLS = Path(__file__).parents[2] / ".tools"


def program(name, package):
    import rattler

    async def install():
        found = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], [package], virtual_packages=found)
        await rattler.install(records, TOOLS / package, show_progress=False)

    path = TOOLS / package / "bin" / name
    if not path.exists() and not shutil.which(name):
        asyncio.run(install())
    return shutil.which(name) or str(path)


def answers(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), 1):
        return True
    return False


@contextmanager
def serving(command, port, folder, **options):
    with (folder / f"server-{port}.log").open("w") as log:
        server = subprocess.Popen(
            list(map(str, command)), cwd=folder, stdout=log, stderr=log, process_group=0, **options
        )
    try:
        until(lambda: answers(port), what=f"{command[0]} to listen")
        yield server
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()
