"""Blobs in a local folder: the store itself on the head machine, a cache on any other."""

import hashlib
import os
import re
import secrets
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from clfq.errors import BadInput
from clfq.files import PARTIAL, flush, is_disk_full, replacing

_SYNC_BYTES = 8 * 2**20  # a long write is synced as it goes, which leaves little to wait for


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

    def open(self, digest: str, check: bool = True) -> BinaryIO | None:
        """The blob, if it is here and its bytes match its name."""
        path = self._path(digest)
        try:
            file = path.open("rb")
        except FileNotFoundError:
            return None
        if check and hashlib.file_digest(file, "sha256").hexdigest() != digest:
            file.close()
            return None
        if self._limit is not None:
            with suppress(FileNotFoundError):
                os.utime(path)
        file.seek(0)
        return file

    def write(self, digest: str, chunks: Callable[[], Iterable[bytes]]) -> None:
        self._grown = True
        try:
            self._write(digest, chunks())
        except OSError as error:
            if self._limit is None or not is_disk_full(error):
                raise
            self._shrink(0)
            self._write(digest, chunks())

    def _write(self, digest: str, chunks: Iterable[bytes]) -> None:
        with replacing(self._path(digest), durable=self._limit is None) as file:
            file.writelines(chunks)

    @contextmanager
    def staged(self, parts: Iterable[bytes | memoryview]) -> Iterator[tuple[str, int]]:
        """Write each part while the next is made. Gives their digest and size, then keeps them."""
        self._grown = True
        digest, name = hashlib.sha256(), self._root / f".{secrets.token_hex(8)}{PARTIAL}"
        try:
            with (
                replacing(name, durable=self._limit is None) as file,
                ThreadPoolExecutor(1) as writer,
            ):

                def write(part: bytes | memoryview) -> None:
                    digest.update(part)
                    file.write(part)
                    if self._limit is None and file.tell() % _SYNC_BYTES < len(part):
                        os.fsync(file.fileno())

                written: Future[None] = writer.submit(lambda: None)
                for part in parts:
                    written.result()
                    written = writer.submit(write, part)
                written.result()
            yield digest.hexdigest(), name.stat().st_size
            name.replace(self._path(digest.hexdigest()))
            flush(self._root)
        finally:
            name.unlink(missing_ok=True)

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
        if self._limit is not None and self._grown:
            self._grown = False
            self._shrink(self._limit)

    def _shrink(self, limit: float) -> None:
        entries = sorted(self._entries(), reverse=True)
        room = sum(size for _, size, _ in entries) + shutil.disk_usage(self._root).free
        limit, total = min(limit, 0.8 * room), 0
        for changed, size, path in entries:
            total += size
            being_written = path.suffix == PARTIAL and changed > time.time() - 3600
            if total > limit and not being_written:
                path.unlink(missing_ok=True)
