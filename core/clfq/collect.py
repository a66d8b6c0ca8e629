"""`gc`: release what old jobs pinned, and delete the blobs that nobody pins any more."""

from concurrent.futures import ThreadPoolExecutor

from clfq.cluster.join import Cluster
from clfq.jobs.record import Record
from clfq.models import registry

# An owner with no job is a submit that is still uploading, or one that was interrupted.
_ABANDONED_SECONDS = 24 * 3600


class Collected(Record):
    jobs: list[int]  # whose files are gone; their records and MLflow runs stay
    spared: list[int]  # old enough, but registered in MLflow
    blobs: int
    bytes: int
    dry_run: bool


def collect(cluster: Cluster, older_than: float, dry_run: bool) -> Collected:
    ledger, store = cluster.ledger, cluster.store
    owners = store.catalog.owners()
    jobs = ledger.jobs(sorted(ledger.ids(list(owners))))  # a sweep before its trials
    with registry(cluster) as models:
        protected = models.protected()
    cutoff = cluster.redis.time()[0] + 1 - older_than

    old = [job for job in jobs if job.finished_at and job.finished_at.timestamp() <= cutoff]
    spared = [job.id for job in old if protected & {job.run_id, job.model_id}]
    gone = [job for job in old if job.id not in spared and ledger.collect(job.id, dry_run=dry_run)]
    submitted = {job.uid for job in jobs}
    released = [job.uid for job in gone] + [
        owner
        for owner, idle in owners.items()
        if owner not in submitted and idle > _ABANDONED_SECONDS
    ]

    if dry_run:
        garbage = store.catalog.garbage(without=released)
    else:
        for owner in released:
            store.catalog.release(owner)
        garbage = store.catalog.garbage()
        with ThreadPoolExecutor(8) as pool:
            deleted = list(pool.map(store.delete, garbage))
        garbage = {
            digest: garbage[digest] for digest, ok in zip(garbage, deleted, strict=True) if ok
        }
        store.catalog.forget_derived(set(garbage))
        store.folder.clear_partial()
    return Collected(
        jobs=sorted(job.id for job in gone),
        spared=sorted(spared),
        blobs=len(garbage),
        bytes=sum(garbage.values()),
        dry_run=dry_run,
    )
