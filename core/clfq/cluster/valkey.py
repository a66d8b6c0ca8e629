"""A Redis-protocol server for the local stack: the machine's own, or conda-forge's Valkey."""

import asyncio
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from clfq.cluster.home import StackConfig
from clfq.errors import ClfqError
from clfq.reporter import Reporter

OLDEST = (6, 2)  # the ledger uses ZADD GT and SET GET


def find_server(tools: Path) -> str | None:
    for name in ("valkey-server", "redis-server", str(tools / "valkey/bin/valkey-server")):
        if path := shutil.which(name):
            said = subprocess.run([path, "--version"], capture_output=True, text=True).stdout
            version = re.search(r"v=(\d+)\.(\d+)", said)
            if version and tuple(map(int, version.groups())) >= OLDEST:
                return path
    return None


def install_server(tools: Path, reporter: Reporter) -> None:
    import rattler

    async def install(cache: Path) -> None:
        records = await rattler.solve(
            ["conda-forge"],
            ["valkey-server >=8"],
            gateway=rattler.Gateway(cache_dir=cache / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, tools / "valkey", cache / "packages", show_progress=False)

    reporter.note("This machine has no Redis server: installing Valkey from conda-forge, once.")
    shutil.rmtree(tools / "valkey", ignore_errors=True)
    try:
        with tempfile.TemporaryDirectory(dir=tools) as cache:
            asyncio.run(install(Path(cache)))
    except Exception as error:  # rattler's exceptions have no common base
        raise ClfqError(
            f"Valkey could not be installed: {error}\nInstall valkey-server or redis-server with "
            "your package manager, and run this again."
        ) from error


def configuration(config: StackConfig, secret: str) -> str:
    """Every write is on disk before it is acknowledged, and nothing is ever evicted."""
    password = "".join(f"\\x{byte:02x}" for byte in secret.encode())
    return (
        f'bind {config.listen}\nport {config.port}\nrequirepass "{password}"\n'
        'appendonly yes\nappendfsync always\nsave ""\nmaxmemory-policy noeviction\n'
    )
