"""Blobs in a local folder: the store itself on the head machine, a cache on any other."""

import hashlib
import os
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from clfq.errors import BadInput
from clfq.files import PARTIAL, replacing


class BlobFolder:
    def __init__(self, root: Path, limit: int | None = None) -> None:
        """With a `limit` in bytes, the folder is a cache: it may drop blobs, and is not synced."""
        self._root = root
        self._limit = limit
        self._grown = False

    def _path(self, digest: str) -> Path:
        if not re.fullmatch("[0-9a-f]{64}", digest):
            raise BadInput(f"{digest!r} is not a blob's digest.")
        return self._root / digest

    def open(self, digest: str) -> BinaryIO | None:
        """The blob, if it is here and its bytes match its name."""
        path = self._path(digest)
        try:
            file = path.open("rb")
        except FileNotFoundError:
            return None
        if hashlib.file_digest(file, "sha256").hexdigest() != digest:
            file.close()
            return None
        if self._limit is not None:
            with suppress(FileNotFoundError):
                os.utime(path)
        file.seek(0)
        return file

    def write(self, digest: str, chunks: Iterable[bytes]) -> None:
        with replacing(self._path(digest), durable=self._limit is None) as file:
            file.writelines(chunks)
        self._grown = True

    def delete(self, digest: str) -> None:
        self._path(digest).unlink(missing_ok=True)

    def _entries(self) -> Iterator[tuple[float, int, Path]]:
        for path in self._root.glob("*"):
            with suppress(FileNotFoundError):
                status = path.stat()
                yield status.st_mtime, status.st_size, path

    def clear_partial(self) -> None:
        """Delete what killed writers left behind."""
        for changed, _, path in self._entries():
            if path.suffix == PARTIAL and changed < time.time() - 3600:
                path.unlink(missing_ok=True)

    def trim(self) -> None:
        """Drop the least recently used blobs, down to the limit."""
        if self._limit is None or not self._grown:
            return
        self._grown = False
        total = 0
        for changed, size, path in sorted(self._entries(), reverse=True):
            total += size
            being_written = path.suffix == PARTIAL and changed > time.time() - 3600
            if total > self._limit and not being_written:
                path.unlink(missing_ok=True)
