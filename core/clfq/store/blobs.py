"""The store: immutable blobs named by their SHA-256, and checked at each read."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, BinaryIO

from redis import ConnectionError, TimeoutError

from clfq.errors import BadInput, Unreachable
from clfq.store.catalog import Catalog
from clfq.store.folder import BlobFolder
from clfq.store.remote import Remote

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray


class LostBlob(BadInput):
    def __init__(self, digest: str) -> None:
        super().__init__(
            f"The store's copy of blob {digest[:12]} is missing or damaged. "
            "Submit the job again from its original data, which repairs the store."
        )


def _give_up(outage: Exception) -> None:
    raise outage


@dataclass(frozen=True)
class Store:
    catalog: Catalog
    folder: BlobFolder
    remote: Callable[[], Remote] | None  # None where `folder` is the store itself
    owner: str = ""  # the uid of the job that pins what it puts and keeps
    on_outage: Callable[[Exception], None] = _give_up  # when it returns, the call is repeated

    def patiently[T](self, call: Callable[[], T]) -> T:
        while True:
            try:
                return call()
            except (Unreachable, ConnectionError, TimeoutError) as outage:
                self.on_outage(outage)

    def keep(self, digests: Sequence[str]) -> set[str]:
        """Pin these blobs, and return those of them that the store lacks."""
        return self.patiently(lambda: self.catalog.pin(self.owner, digests))

    def put(self, data: bytes, *, cache: bool = False) -> str:
        """Send `data` unless the store has it. With `cache`, also keep a copy on this machine."""
        digest = hashlib.sha256(data).hexdigest()
        missing = self.keep([digest])
        if (self.remote and cache) or (not self.remote and missing):
            self.folder.write(digest, lambda: [data])
        if missing:
            self._send(digest, len(data), lambda: data)
        return digest

    def put_parts(self, parts: Iterable[bytes | memoryview], *, cache: bool = False) -> str:
        """Like `put`, for a large blob that is still being made."""
        if self.remote and not cache:
            return self.put(b"".join(parts))
        with self.folder.staged(parts) as (digest, size):
            missing = self.keep([digest])
        if missing:
            self._send(digest, size, lambda: self.read(digest))
        return digest

    def _send(self, digest: str, size: int, data: Callable[[], bytes]) -> None:
        if remote := self.remote:
            self.patiently(lambda: remote().put(digest, data()))
        self.patiently(lambda: self.catalog.stored(digest, size))

    def open(self, digest: str, *, check: bool = True) -> BinaryIO:
        """Without `check`, the caller must check what it reads."""
        file = self.folder.open(digest, check)
        if file is None and (remote := self.remote):
            with suppress(FileNotFoundError):
                self.patiently(lambda: self.folder.write(digest, lambda: remote().get(digest)))
            file = self.folder.open(digest, check)
        if file is None:
            raise self.lost(digest)
        return file

    def lost(self, digest: str) -> LostBlob:
        """Have the next job that has a blob's bytes send them again."""
        self.folder.delete(digest)
        self.patiently(lambda: self.catalog.lost(digest))
        return LostBlob(digest)

    def read(self, digest: str) -> bytes:
        with self.open(digest) as file:
            return file.read()

    def mapped(self, digest: str, dtype: DTypeLike, row: Sequence[int]) -> NDArray[Any]:
        """A blob as an array of rows of this shape. It stays readable if the cache drops it."""
        import numpy as np

        with self.open(digest) as file:
            return np.memmap(file, dtype, "r").reshape(-1, *row)

    def remember(self, recipe: str, digest: str) -> None:
        """Note that following `recipe` gives this blob, so that no job makes it again."""
        self.patiently(lambda: self.catalog.remember(recipe, digest))

    def recall(self, recipes: Sequence[str]) -> dict[str, str]:
        """The blobs that the store has for these recipes, pinned."""
        digests = self.patiently(lambda: self.catalog.recall(recipes))
        known = {recipe: d for recipe, d in zip(recipes, digests, strict=True) if d}
        missing = self.keep(list(known.values()))
        return {recipe: digest for recipe, digest in known.items() if digest not in missing}

    def discard(self, owner: str, digest: str) -> None:
        self.catalog.unpin(owner, [digest])
        self.delete(digest)

    def delete(self, digest: str) -> bool:
        """Delete a blob unless somebody pins it."""
        if not self.catalog.condemn(digest):
            return False
        if self.remote:
            with suppress(FileNotFoundError):
                self.remote().delete(digest)
        self.folder.delete(digest)
        self.catalog.deleted(digest)
        return True
