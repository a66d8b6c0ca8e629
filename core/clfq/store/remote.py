"""Objects behind a network: in an S3 bucket, or behind MLflow's artifact proxy."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

import obstore
from obstore.exceptions import BaseError, PreconditionError
from obstore.store import HTTPStore, S3Store

from clfq.errors import BadInput, Unreachable

if TYPE_CHECKING:
    from obstore.store import ClientConfig, RetryConfig

# obstore's defaults end a transfer after 30 s, and retry in silence for three minutes.
_CLIENT: ClientConfig = {"allow_http": True, "timeout": "10m", "connect_timeout": "5s"}
_RETRY: RetryConfig = {"max_retries": 3, "retry_timeout": timedelta(seconds=10)}
_CREDENTIALS = ("AWS_ACCESS_KEY_ID", "AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_SKIP_SIGNATURE")
_NO_STORE = re.compile("NoSuchBucket|ENDPOINT_NOT_FOUND")  # a 404 that is not about the object
_ODD_KEY = re.compile(r'invalid path: [^"]*(".*?")', re.DOTALL)


class NoStore(Unreachable):
    """The server answers, but has no such bucket or artifact proxy."""


class Remote:
    """Raises FileNotFoundError for a missing object, and Unreachable for any other failure."""

    def __init__(
        self, url: str, headers: Mapping[str, str] | None = None, trusted: str | None = None
    ) -> None:
        """`trusted` is a file of certificates, for a server that a private authority signed."""
        self._url, options = url, _CLIENT.copy()
        options["default_headers"] = dict(headers or {})
        if trusted:
            try:
                options["root_certificate"] = Path(trusted).read_bytes()
            except OSError as error:
                raise Unreachable(f"The certificates in {trusted}: {error.strerror}.") from None
        with self._reaching():
            self._writer = _connected(url, options)
            # This notices a server that has gone silent, but would also end a slow upload.
            self._reader = _connected(url, options | {"read_timeout": "60s"})

    @contextmanager
    def _reaching(self, may_lack: bool = False) -> Iterator[None]:
        try:
            yield
        except PreconditionError as error:
            raise FileNotFoundError("it has changed") from error
        except (BaseError, PermissionError, FileNotFoundError) as error:
            said = str(error)
            if may_lack and isinstance(error, FileNotFoundError) and not _NO_STORE.search(said):
                raise
            if odd := _ODD_KEY.search(said):
                raise BadInput(
                    f"{self._url} cannot be listed, since the name {odd[1]} has an empty part, "
                    "a part of only dots, or a control character. Rename or delete that object."
                ) from error
            failure = NoStore if _NO_STORE.search(said) else Unreachable
            raise failure(f"{self._url} cannot be used: {_reason(said)}") from error

    def put(self, name: str, data: bytes) -> None:
        with self._reaching():
            multipart = None if isinstance(self._writer, S3Store) else False
            obstore.put(self._writer, name, data, use_multipart=multipart)

    def get(self, name: str, etag: str | None = None) -> Iterator[bytes]:
        with self._reaching(may_lack=True):
            found = obstore.get(self._reader, name, options={"if_match": etag} if etag else None)
            yield from map(bytes, found.stream())

    def delete(self, name: str) -> None:
        with self._reaching(may_lack=True):
            obstore.delete(self._writer, name)

    def objects(self) -> Iterator[tuple[str, int, str]]:
        """The name, size and ETag of each object. The artifact proxy cannot list."""
        with self._reaching():
            for page in obstore.list(self._reader, chunk_size=1000):
                yield from ((o["path"], o["size"], o["e_tag"] or "") for o in page)


def _connected(url: str, options: ClientConfig) -> S3Store | HTTPStore:
    if not url.startswith("s3://"):
        return HTTPStore(url, client_options=options, retry_config=_RETRY)
    _check_credentials(url)
    # obstore parses it as a URL, but a prefix may hold a #, a ? or a %.
    literal = f"s3://{quote(url.removeprefix('s3://'))}"
    return S3Store.from_url(literal, client_options=options, retry_config=_RETRY)


def _reason(said: str) -> str:
    if "Content-Length Header missing" in said:
        return "it sends files without their length. Upgrade this MLflow, or use `up --store`."
    own = re.search("<Code>(.*?)</Code>(?:<Message>(.*?)</Message>)?", said)
    return (
        ": ".join(filter(None, own.groups())) if own else said.split("\n")[0].rpartition(" - ")[2]
    )


def _check_credentials(url: str) -> None:
    """obstore asks the instance metadata service for credentials, even when that is turned off."""
    turned_off = os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() == "true"
    elsewhere = any(name.startswith("AWS_CONTAINER_CREDENTIALS") for name in os.environ)
    if turned_off and not elsewhere and not any(map(os.environ.get, _CREDENTIALS)):
        raise Unreachable(
            f"This machine has no credentials for {url}. "
            "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )
