"""Joining a cluster: from one URL to its ledger, its workers, its store and its MLflow."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING
from urllib.parse import parse_qs, unquote, urlsplit

import redis
from redis.backoff import ConstantBackoff
from redis.retry import Retry

from clfq import keys
from clfq.cluster.home import StackHome, bracketed
from clfq.cluster.mlflow_server import BLOBS, MlflowServer
from clfq.errors import BadInput, Unreachable
from clfq.jobs.broker import Broker
from clfq.jobs.ledger import Ledger
from clfq.jobs.record import Record
from clfq.jobs.roster import Roster
from clfq.settings import Settings

if TYPE_CHECKING:
    from clfq.store.blobs import Store
    from clfq.store.remote import Remote

# Raise this when a release changes what the keys, the messages or the steps mean.
PROTOCOL = 1


class ClusterInfo(Record):
    """What the head machine tells everyone who joins."""

    protocol: int = PROTOCOL
    version: str
    head: str  # tells one head machine from another on a team's own Redis
    mlflow: str | int  # a URL, or a port on the host by which Redis was reached
    gated: bool  # whether that MLflow is ours, and so takes the cluster's secret
    store: str | None  # an s3:// URL; otherwise MLflow's artifact proxy


def configured_url(settings: Settings) -> str | None:
    saved = settings.saved_url
    return settings.url or (saved.read_text().strip() if saved.exists() else None)


def open_redis(url: str) -> redis.Redis:
    try:
        if any(not name.startswith("ssl_") for name in parse_qs(urlsplit(url).query)):
            raise BadInput("The cluster's URL takes no options after its ?, except ssl_ ones.")
        return redis.Redis.from_url(
            url,
            decode_responses=True,
            protocol=2,
            socket_connect_timeout=3,
            socket_timeout=10,
            retry=Retry(ConstantBackoff(0.1), 1),
        )
    except ValueError:
        raise BadInput(
            "The cluster's URL must look like redis://:SECRET@host:port/0. "
            "`clfq env` on the head machine prints it."
        ) from None


@contextmanager
def reaching(address: str | None = None) -> Iterator[None]:
    """Turn Redis's failures into messages."""
    server = f"Redis at {address}" if address else "Redis"
    try:
        yield
    except redis.AuthenticationError:
        raise Unreachable(
            f"{server} refused the secret. `clfq env` on the head machine prints CLFQ_URL."
        ) from None
    except redis.RedisError as error:
        raise Unreachable(
            f"{server} cannot be used: {str(error).rstrip('.')}. "
            "Is `clfq up` running on the head machine? `clfq doctor` checks each link."
        ) from None


class Cluster:
    """The cluster named by CLFQ_URL, else by `clfq connect`, else this machine's own stack."""

    def __init__(self, settings: Settings, *, local: bool = False) -> None:
        self.settings = settings
        self.stack: StackHome | None = None
        home = StackHome(settings)
        url = None if local else configured_url(settings)
        if url is None or (home.exists() and url in (home.url(), home.public_url())):
            self.stack = home
            url = home.verified_url()
        self.url = url
        self.redis = open_redis(url)
        self.address = urlsplit(url).netloc.rpartition("@")[2]
        self.secret = unquote(urlsplit(url).password or "")
        self.broker = Broker(url)
        self.ledger = Ledger(self.redis, self.broker.send, settings.lease_seconds)
        self.roster = Roster(self.redis, settings.lease_seconds)
        with reaching(self.address):
            self.info = self.read_info()

    def read_info(self) -> ClusterInfo:
        found = self.redis.get(keys.CLUSTER)
        if found is None:
            raise Unreachable(
                f"Redis at {self.address} answers, but holds no clfq cluster. Run "
                "`clfq up --redis URL` to start one on it."
            )
        fields = json.loads(found)
        if fields["protocol"] != PROTOCOL:
            raise Unreachable(
                f"The cluster runs clfq {fields['version']} (protocol {fields['protocol']}), which "
                f"cannot work with this one (protocol {PROTOCOL}). Install one release on both."
            )
        return ClusterInfo(**fields)

    def refresh(self) -> None:
        """After an outage: the head may have come back with MLflow on another port."""
        with suppress(redis.RedisError, Unreachable):
            self.info = self.read_info()
            vars(self).pop("_remote", None)

    @property
    def mlflow(self) -> MlflowServer:
        if self.settings.mlflow_url and not self.stack:
            url = self.settings.mlflow_url
        elif isinstance(self.info.mlflow, str):
            url = self.info.mlflow
        else:
            url = f"http://{bracketed(urlsplit(self.url).hostname or '')}:{self.info.mlflow}"
        return MlflowServer(url.rstrip("/"), self.secret if self.info.gated else None, self.stack)

    @cached_property
    def store(self) -> Store:
        from clfq.store.blobs import Store
        from clfq.store.catalog import Catalog
        from clfq.store.folder import BlobFolder

        catalog = Catalog(self.redis)
        if self.stack and self.info.gated and self.info.store is None:
            return Store(catalog, BlobFolder(self.stack.artifacts / BLOBS), None)
        cache = BlobFolder(self.settings.folder("cache"), self.settings.cache_size)
        return Store(catalog, cache, lambda: self._remote)

    @cached_property
    def _remote(self) -> Remote:
        from clfq.store.remote import Remote

        return Remote(self.info.store) if self.info.store else self.mlflow.blobs()
