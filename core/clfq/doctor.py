"""`doctor`: checks each link from this machine to the cluster, and says how to mend it."""

import secrets
import shutil
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib.metadata import version

import redis

from clfq import text
from clfq.cluster.join import Cluster
from clfq.cluster.slots import gpus
from clfq.errors import ClfqError
from clfq.jobs.record import Record
from clfq.settings import Settings


class Check(Record):
    name: str
    ok: bool
    detail: str


def diagnose(settings: Settings) -> list[Check]:
    checks = [_run("disk", lambda: _disk(settings)), _run("gpu", _gpus)]
    try:
        cluster = Cluster(settings)
    except ClfqError as error:
        return [*checks, Check(name="redis", ok=False, detail=str(error))]
    links = {"redis": _redis, "mlflow": _mlflow, "store": _store, "workers": _workers}
    return checks + [_run(name, partial(link, cluster)) for name, link in links.items()]


def _run(name: str, check: Callable[[], str]) -> Check:
    try:
        return Check(name=name, ok=True, detail=check())
    except (ClfqError, OSError, redis.RedisError) as error:
        return Check(name=name, ok=False, detail=str(error))


def _disk(settings: Settings) -> str:
    free = shutil.disk_usage(settings.folder("cache")).free
    if free < 10**9:
        raise ClfqError(
            f"Only {text.size(free)} is free in {settings.home}. Run `clfq gc`, or set CLFQ_HOME "
            "to a folder on a larger disk."
        )
    return f"{text.size(free)} free in {settings.home}"


def _gpus() -> str:
    return ", ".join(f"{card.number}: {card.name}" for card in gpus()) or "no NVIDIA GPU here"


def _redis(cluster: Cluster) -> str:
    status = cluster.redis.info()
    if status.get("maxmemory") and status.get("maxmemory_policy") != "noeviction":
        raise ClfqError("Redis may evict job records. Set its maxmemory-policy to noeviction.")
    try:
        fsync = cluster.redis.config_get("appendfsync").get("appendfsync")
    except redis.ResponseError:  # managed services hide CONFIG
        fsync = "always"
    if not status.get("aof_enabled", 1) or fsync != "always":
        raise ClfqError(
            "A crash of Redis could lose accepted jobs. Set appendonly yes and appendfsync always."
        )
    return f"{cluster.address}, running clfq {cluster.info.version}"


def _mlflow(cluster: Cluster) -> str:
    cluster.mlflow.check()
    return cluster.mlflow.url


def _store(cluster: Cluster) -> str:
    store = replace(cluster.store, owner=f"doctor-{secrets.token_hex(8)}")
    digest = store.put(secrets.token_bytes(64))
    try:
        store.read(digest)
    finally:
        store.catalog.release(store.owner)
        store.delete(digest)
    where = cluster.info.store or ("MLflow's artifact proxy" if store.remote else "a local folder")
    return f"{where}: written, read and deleted"


def _workers(cluster: Cluster) -> str:
    workers = cluster.roster.workers()
    if not workers:
        raise ClfqError("No worker is running, so jobs will wait. Start one with `clfq worker`.")
    others = [worker.name for worker in workers if worker.version != version("clfq")]
    differing = f"; another release runs on {text.some(others)}" if others else ""
    return f"{len(workers)} running, {sum(worker.gpu for worker in workers)} on a GPU{differing}"
