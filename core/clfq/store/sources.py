"""Listing and reading a user's images, in a folder or a bucket."""

import hashlib
import io
import json
import os
import re
import stat
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from clfq import text
from clfq.data.tables import is_table
from clfq.errors import BadInput
from clfq.files import replacing
from clfq.reporter import Reporter
from clfq.store.remote import NoStore, Remote

_IMAGE = re.compile(
    r"\.(avif|bmp|gif|hei[cf]|jfif|jp2|jpe?g|jpe|mpo|p[bgnp]m|png|tiff?|webp)$", re.I
)
_PAPERWORK = re.compile(
    r"^(licen[cs]e|readme)|\.(db|ini|md|json|xml|ya?ml|html?|py|ipynb|log)$", re.I
)
MAX_FILE_BYTES = 2**30
_ROUND, _SAMPLE = 256, 4  # files
_SLOW_SECONDS = 0.0003  # for one file


class File(NamedTuple):
    path: str  # relative to the source, and valid Unicode
    location: str  # where any machine that shares the source finds it
    size: int
    stamp: str  # changes when the content does
    content: str | None = None
    error: str | None = None


def _is_clutter(name: str) -> bool:
    """What operating systems, file servers and notebooks leave among a user's files."""
    return name.startswith(".") or name in ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "lost+found")


def is_image(name: str) -> bool:
    return bool(_IMAGE.search(name))


def fingerprint(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


class Source(ABC):
    name: str  # as the user wrote it
    root: str  # as any machine that shares it would
    ignored: list[str]  # after `files`: what might be an image, but is not named as one

    def _wants(self, path: str) -> bool:
        """Whether this is an image, or may be a labels file."""
        name = path.rpartition("/")[2]
        if not name or any(map(_is_clutter, path.split("/"))):
            return False
        wanted = is_image(name) or is_table(name)
        if not wanted and not _PAPERWORK.search(name):
            self.ignored.append(path)
        return wanted

    def files(self, reporter: Reporter) -> list[File]:
        """Every image and table, in natural order."""
        found, self.ignored = [], []
        for file in self._list():
            too_large = file.size > MAX_FILE_BYTES
            found.append(file._replace(error="the file is over 1 GiB") if too_large else file)
            if len(found) % 1000 == 0:
                reporter.progress("Listing", len(found), 0, "file")
        return sorted(found, key=lambda file: text.natural(file.path))

    @abstractmethod
    def _list(self) -> Iterator[File]: ...

    @abstractmethod
    def identify(self, files: Sequence[File], reporter: Reporter) -> list[File]:
        """Fill in each file's `content`, or else its `error`. The order may change."""

    @abstractmethod
    def read(self, location: str, content: str | None) -> bytes:
        """A file's bytes. Raises OSError if they are no longer this `content`."""


class Folder(Source):
    def __init__(self, root: Path, memory: Path | None = None) -> None:
        """`memory` is a folder in which to remember hashes from one submit to the next."""
        self.name = str(root)
        self._root = root.absolute()
        self.root = str(self._root)
        self._memory = memory and memory / f"{fingerprint(os.fsencode(self._root))}.json"
        self._stamps: dict[str, str] = {}  # of the files hashed just now, by location

    def _list(self) -> Iterator[File]:
        if self._root.is_file():
            status = self._root.stat()
            yield File(as_text(self._root.name), str(self._root), status.st_size, _stamp(status))
        else:
            yield from self._walk(str(self._root), "", frozenset())

    def _walk(self, folder: str, prefix: str, above: frozenset[str]) -> Iterator[File]:
        real = os.path.realpath(folder)
        if any(Path(parent).is_relative_to(real) for parent in above):  # a link back up
            return
        try:
            entries = list(os.scandir(folder))
        except OSError as error:
            raise BadInput(f"The folder {folder} cannot be read: {error.strerror}.") from None
        for entry in entries:
            if _is_clutter(entry.name):
                continue
            path = prefix + as_text(entry.name)
            try:
                status = entry.stat()
            except OSError as error:
                if is_image(entry.name):
                    yield File(path, entry.path, 0, "", error=_unreadable(error))
                continue
            if stat.S_ISDIR(status.st_mode):
                yield from self._walk(entry.path, f"{path}/", above | {real})
            elif stat.S_ISREG(status.st_mode) and self._wants(path):
                yield File(path, entry.path, status.st_size, _stamp(status))

    def identify(self, files: Sequence[File], reporter: Reporter) -> list[File]:
        known: dict[str, list[str]] = {}
        if self._memory and self._memory.exists():
            known = json.loads(self._memory.read_bytes())

        def hashed(file: File) -> File:
            try:
                return file._replace(content=fingerprint(self.read(file.location, None)))
            except OSError as error:
                return file._replace(error=_unreadable(error))

        done, new = list[File](), list[File]()
        for file in files:
            stamp, content = known.get(file.path, ("", ""))
            if file.error or (stamp and stamp == file.stamp):
                done.append(file if file.error else file._replace(content=content))
            else:
                new.append(file)
        for file in _each(hashed, new):
            done.append(file)
            if len(done) % 32 == 0 or len(done) == len(files):
                reporter.progress("Checking", len(done), len(files), "file")
        self._stamps = {file.location: file.stamp for file in new if file.stamp}

        latest = {f.path: [f.stamp, f.content] for f in done if f.content and f.stamp}
        if self._memory and latest != known:
            with replacing(self._memory) as memory:
                memory.write(json.dumps(latest).encode())
        return done

    def read(self, location: str, content: str | None) -> bytes:
        with io.FileIO(location) as file:
            data = file.readall()
            doubted = content and self._stamps.get(location) != _stamp(os.fstat(file.fileno()))
        if doubted and fingerprint(data) != content:
            raise OSError("it has changed")
        return data


def _each(work: Callable[[File], File], files: Sequence[File]) -> Iterator[File]:
    """Threads hide a slow disk and share out large files, but for the rest they cost double.

    So a few files of each round show which kind it is.
    """
    for first in range(0, len(files), _ROUND):
        sample, rest = files[first : first + _SAMPLE], files[first + _SAMPLE : first + _ROUND]
        start = time.monotonic()
        timed = list(map(work, sample))
        slow = time.monotonic() > start + _SAMPLE * _SLOW_SECONDS
        yield from timed
        with ThreadPoolExecutor(8) as pool:
            yield from (pool.map if slow else map)(work, rest)


def as_text(name: str) -> str:
    return os.fsencode(name).decode(errors="backslashreplace")


def _stamp(status: os.stat_result) -> str:
    """Empty for a file so fresh that a coarse clock could miss its next change."""
    if status.st_mtime > time.time() - 2:
        return ""
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def _unreadable(error: OSError) -> str:
    return f"cannot be opened: {str(error.strerror).lower()}"


class Bucket(Source):
    """Objects under an `s3://` prefix. Their ETags identify them, so listing downloads nothing."""

    def __init__(self, url: str) -> None:
        self.name = self.root = url.rstrip("/")
        self._remote = Remote(self.name)

    def _list(self) -> Iterator[File]:
        for path, size, etag in self._remote.objects():
            if self._wants(path):
                yield File(path, f"{self.name}/{path}", size, etag)

    def identify(self, files: Sequence[File], reporter: Reporter) -> list[File]:
        return [file if file.error else file._replace(content=file.stamp) for file in files]

    def read(self, location: str, content: str | None) -> bytes:
        try:
            return b"".join(self._remote.get(location.removeprefix(f"{self.name}/"), etag=content))
        except NoStore as error:
            raise FileNotFoundError("its bucket does not exist") from error
