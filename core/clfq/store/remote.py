"""Objects behind a network: in an S3 bucket, or behind MLflow's artifact proxy."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING

import obstore
from obstore.exceptions import BaseError, PreconditionError
from obstore.store import HTTPStore, S3Store

from clfq.errors import Unreachable

if TYPE_CHECKING:
    from obstore.store import ClientConfig, RetryConfig

# obstore's defaults end a transfer after 30 s, and retry in silence for three minutes.
_CLIENT: "ClientConfig" = {"allow_http": True, "timeout": "10m", "connect_timeout": "5s"}
_RETRY: "RetryConfig" = {"max_retries": 3, "retry_timeout": timedelta(seconds=10)}
_CREDENTIALS = ("AWS_ACCESS_KEY_ID", "AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_SKIP_SIGNATURE")


class Remote:
    """Raises FileNotFoundError for a missing object, and Unreachable for any other failure."""

    def __init__(self, url: str, headers: Mapping[str, str] | None = None) -> None:
        self._url = url
        self._store: S3Store | HTTPStore
        if url.startswith("s3://"):
            _check_credentials(url)
            with self._reaching():
                self._store = S3Store.from_url(url, client_options=_CLIENT, retry_config=_RETRY)
        else:
            options = _CLIENT.copy()
            options["default_headers"] = dict(headers or {})
            self._store = HTTPStore(url, client_options=options, retry_config=_RETRY)

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except PreconditionError as error:
            raise FileNotFoundError("it has changed") from error
        except (BaseError, PermissionError) as error:
            reason = str(error).split("\n")[0].rpartition(" - ")[2]
            raise Unreachable(f"{self._url} cannot be used: {reason}") from error

    def put(self, name: str, data: bytes) -> None:
        with self._reaching():
            multipart = None if isinstance(self._store, S3Store) else False
            obstore.put(self._store, name, data, use_multipart=multipart)

    def get(self, name: str, etag: str | None = None) -> Iterator[bytes]:
        with self._reaching():
            found = obstore.get(self._store, name, options={"if_match": etag} if etag else None)
            yield from map(bytes, found.stream())

    def delete(self, name: str) -> None:
        with self._reaching():
            obstore.delete(self._store, name)

    def objects(self) -> Iterator[tuple[str, int, str]]:
        """The name, size and ETag of each object. The artifact proxy cannot list."""
        with self._reaching():
            for page in obstore.list(self._store, chunk_size=1000):
                yield from ((o["path"], o["size"], o["e_tag"] or "") for o in page)


def _check_credentials(url: str) -> None:
    """obstore asks the instance metadata service for credentials, even when that is turned off."""
    turned_off = os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() == "true"
    elsewhere = any(name.startswith("AWS_CONTAINER_CREDENTIALS") for name in os.environ)
    if turned_off and not elsewhere and not any(map(os.environ.get, _CREDENTIALS)):
        raise Unreachable(
            f"This machine has no credentials for {url}. "
            "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )
