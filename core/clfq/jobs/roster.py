"""Which workers are alive, and why a job that none of them can take waits.

Celery's own presence needs a broadcast and a timeout for each question. Routing asks at every
move, so workers keep these entries alive instead.
"""

from redis import Redis

from clfq import keys, text
from clfq.jobs.record import PUBLISH, Job, Record


class Worker(Record):
    name: str
    host: str
    machine: str  # the same for containers that share a kernel, and so its cores
    pid: int
    device: str  # "cpu", or the GPU's name
    queues: list[str]
    memory_used: int  # bytes, of the GPU if there is one
    memory_total: int
    load: int = 0  # percent: how busy the GPU is, or else the machine's cores
    job: int | None = None
    version: str

    @property
    def gpu(self) -> bool:
        return self.device != "cpu"


class Overview(Record):
    counts: dict[str, int]  # of jobs, by state
    workers: list[Worker]
    jobs: list[Job]  # those that have not ended: the latest 1,000 in each state


class Roster:
    def __init__(self, redis: Redis, lease_seconds: float) -> None:
        self._redis = redis
        self._lease_ms = round(lease_seconds * 1000)

    def _now(self) -> int:
        seconds, microseconds = self._redis.time()
        return int(seconds * 1000 + microseconds // 1000)

    @staticmethod
    def _sets(worker: Worker) -> list[str]:
        device = "gpu" if worker.gpu else "cpu"
        pools = (keys.SLOTS.format(pool, device) for pool in worker.queues)
        return [keys.WORKERS, keys.MACHINE.format(worker.machine), *pools]

    def reserve(self, wanted: str) -> str:
        """`wanted`, with a number after it if a live worker has that name."""
        return next(
            name
            for name in text.numbered(wanted, "-")
            if self._redis.set(keys.WORKER.format(name), "", nx=True, px=self._lease_ms)
        )

    def announce(self, worker: Worker) -> None:
        now = self._now()
        pipeline = self._redis.pipeline()
        pipeline.set(keys.WORKER.format(worker.name), worker.model_dump_json(), px=self._lease_ms)
        for key in self._sets(worker):
            pipeline.zremrangebyscore(key, "-inf", now)
            pipeline.zadd(key, {worker.name: now + self._lease_ms})
        pipeline.execute()

    def leave(self, worker: Worker) -> None:
        pipeline = self._redis.pipeline()
        pipeline.delete(keys.WORKER.format(worker.name))
        for key in self._sets(worker):
            pipeline.zrem(key, worker.name)
        pipeline.execute()

    def neighbours(self, machine: str) -> int:
        """How many workers share this machine's cores."""
        return int(self._redis.zcard(keys.MACHINE.format(machine)))

    def workers(self) -> list[Worker]:
        names = sorted(map(str, self._redis.zrange(keys.WORKERS, 0, -1)))
        entries = self._redis.mget([keys.WORKER.format(name) for name in names]) if names else []
        return [Worker.model_validate_json(entry) for entry in entries if entry]


def why_waiting(job: Job, workers: list[Worker]) -> str | None:
    """What an unfinished job with no unit running needs before it can go on."""
    pool = job.spec["queue"]
    serving = [worker for worker in workers if pool in worker.queues or job.step == PUBLISH.name]
    command = "clfq worker" if pool == "default" else f"clfq worker --queue {pool}"
    if not serving:
        where = "none is running" if pool == "default" else f"none serves the queue {pool}"
        return f"a worker: {where}. Start one with `{command}`"
    if job.trials:  # they say for themselves what they wait for
        return None
    device = next(step.device for step in job.steps if step.name == job.step)
    if device == "gpu" and not any(worker.gpu for worker in serving):
        return f"a GPU worker. Run `{command}` on a GPU machine, or submit without --device gpu"
    busy = all(worker.job not in (None, job.id) for worker in serving)
    return "a free worker" if busy and job.step != PUBLISH.name else None
