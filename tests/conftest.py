import os
import signal

for name in [name for name in os.environ if name.startswith(("CLFQ_", "MLFLOW_", "AWS_"))]:
    del os.environ[name]
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    MLFLOW_DISABLE_AGENT_HINT="true",
    MLFLOW_DISABLE_TELEMETRY="true",
    MLFLOW_MODEL_CATALOG_URI="",
    CUDA_VISIBLE_DEVICES="",
    OMP_WAIT_POLICY="passive",  # threads that spin are several times slower on shared cores
    ORT_DISABLE_TELEMETRY="1",
)
# A shell that runs the tests in the background has them ignore Ctrl-C, as would their children.
signal.signal(signal.SIGINT, signal.default_int_handler)

from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import HealthCheck, settings

from clfq.cluster import valkey
from clfq.cluster.join import open_redis
from clfq.reporter import Reporter
from support.machines import Machine, free_port
from support.pictures import class_folders
from support.tools import TOOLS, serving

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=60, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def redis_server():
    """The server's program, found or installed as the local stack does it, and put on PATH."""
    TOOLS.mkdir(exist_ok=True)
    with FileLock(TOOLS / "valkey.lock"):  # `make test` runs pytest twice at once
        if not valkey.find_server(TOOLS):
            valkey.install_server(TOOLS, Reporter())
    path = valkey.find_server(TOOLS)
    os.environ["PATH"] += os.pathsep + str(Path(path).parent)
    return path


@pytest.fixture(scope="session")
def _bare_redis(redis_server, tmp_path_factory):
    port = free_port()
    command = [redis_server, "--bind", "127.0.0.1", "--port", port, "--save", ""]
    with serving(command, port, tmp_path_factory.mktemp("redis")):
        yield open_redis(f"redis://127.0.0.1:{port}/0")


@pytest.fixture
def redis(_bare_redis):
    _bare_redis.flushall()
    return _bare_redis


@pytest.fixture
def machine(redis_server, tmp_path):
    """Makes machines, and ends what they started."""
    made = []

    def make(url=None, **options):
        made.append(Machine(tmp_path / f"home {len(made)}", url, **options))
        return made[-1]

    yield make
    for one in reversed(made):
        one.close()


@pytest.fixture(scope="session")
def local(redis_server, tmp_path_factory):
    """A running local stack with one worker."""
    one = Machine(tmp_path_factory.mktemp("local"), CLFQ_LEASE_SECONDS=15)
    one.run("up")
    yield one
    one.close()


@pytest.fixture(scope="session")
def colours(tmp_path_factory):
    return class_folders(tmp_path_factory.mktemp("colours"), 30, ("red", "green", "blue"))


@pytest.fixture(scope="session")
def trained(local, colours):
    job = local.client.wait(local.client.train(colours, model="cnn", epochs=8), 120)
    assert job.state == "succeeded", job.error
    return job
