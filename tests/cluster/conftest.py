import pytest

from support.machines import Machine


class Farm:
    """A head with no worker of its own, and worker machines that share nothing with it."""

    def __init__(self, folder):
        self.folder, self.machines = folder, []
        self.head = Machine(folder / "head")
        self.head.run("up", "--workers", 0)
        self.url = self.head.client.cluster.url
        self.user = self.machine()
        self.client = self.user.client

    def machine(self, **environ):
        self.machines.append(Machine(self.folder / str(len(self.machines)), self.url, **environ))
        return self.machines[-1]

    def workers(self, count=1, *arguments, **environ):
        started = [self.machine(**environ).start_worker(*arguments) for _ in range(count)]
        return [worker.joined() for worker in started]

    def reset(self):
        for job in self.client.jobs():
            self.client.cancel(job, force=True)
        for machine in self.machines:
            machine.close()
        for worker in self.client.workers():
            self.client.cluster.roster.leave(worker)


@pytest.fixture(scope="session")
def _farm(redis_server, tmp_path_factory):
    farm = Farm(tmp_path_factory.mktemp("farm"))
    yield farm
    farm.head.close()


@pytest.fixture
def farm(_farm):
    yield _farm
    _farm.reset()
