"""The thread that keeps MLflow in step with the job records, off the path of any job's work."""

import logging
import random
import threading

from redis import RedisError

from clfq.cluster.join import Cluster
from clfq.store.blobs import LostBlob
from clfq.tracking.session import preload, session

log = logging.getLogger(__name__)

_IDLE_SECONDS = 0.5
_RETRY_SECONDS = 2


class Tracker(threading.Thread):
    def __init__(self, cluster: Cluster) -> None:
        super().__init__(name="tracker", daemon=True)
        self._cluster = cluster
        self._wake = threading.Event()
        self._last_problem = ""
        self.busy = threading.Lock()

    def wake(self) -> None:
        self._wake.set()

    def run(self) -> None:
        preload()
        while True:
            try:
                with self.busy:
                    synced = self._sync_one()
            except RedisError:
                synced = False
            if not synced:
                # On a fixed beat, a worker that cannot reach MLflow could be first to every retry.
                self._wake.wait(random.uniform(0.5, 1.5) * _IDLE_SECONDS)
                self._wake.clear()

    def _sync_one(self) -> bool:
        from clfq.tracking.runs import sync

        job = self._cluster.ledger.take_untracked()
        if job is None:
            return False
        try:
            with session(self._cluster) as mlflow:
                sync(mlflow, self._cluster, job)
        except LostBlob as error:
            self._cluster.ledger.unpublishable(job, str(error))
        except Exception as error:  # whatever went wrong, the run is tried again
            problem = "it does not answer" if "API request to" in str(error) else str(error)[:300]
            if problem != self._last_problem:
                log.warning("MLflow is behind on job %s: %s", job, problem)
            self._last_problem = problem
            waiting_for = f"MLflow at {self._cluster.mlflow.url}: {problem}"
            self._cluster.refresh()
            self._cluster.ledger.postpone_tracking(job, _RETRY_SECONDS, waiting_for)
            return False
        self._last_problem = ""
        return True
