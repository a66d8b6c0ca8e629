"""Zip and tar archives as sources. No member's name is ever used as a path on disk."""

import os
import re
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from lzma import LZMAError
from pathlib import Path
from typing import IO

from clfq import text
from clfq.errors import BadInput
from clfq.reporter import Reporter
from clfq.store.sources import MAX_FILE_BYTES, File, Source, as_text, fingerprint

MAX_UNPACKED_BYTES = 10**12
MAX_GROWTH = 1000  # times the archive's size; under 1 GB, any growth is allowed

_ARCHIVE = re.compile(r"\.(zip|tar|tgz|tbz2?|txz|tar\.(gz|bz2|xz))$", re.IGNORECASE)
_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, EOFError, zlib.error, LZMAError, OSError)

Member = tuple[str, int, Callable[[], IO[bytes] | None]]


def is_archive(name: str) -> bool:
    return bool(_ARCHIVE.search(name))


class Archive(Source):
    """A compressed tar can only be read in order, so the members go once into a nameless file."""

    def __init__(self, path: Path, scratch: Path) -> None:
        self.name = self.root = str(path)
        self._path = path
        self._spool = tempfile.TemporaryFile(dir=scratch, buffering=0)  # noqa: SIM115
        limit = min(MAX_UNPACKED_BYTES, max(10**9, MAX_GROWTH * path.stat().st_size))
        self._limits = {"the limit": limit, "the free disk space": shutil.disk_usage(scratch).free}

    def _check(self, unpacked: int) -> None:
        for what, limit in self._limits.items():
            if unpacked > limit:
                raise BadInput(
                    f"{self.name} unpacks to more than {what}, {text.size(limit)}. "
                    "If it is what you expect, unpack it yourself and give the folder."
                )

    def _members(self) -> Iterator[Member]:
        if self._path.suffix.lower() == ".zip":
            with zipfile.ZipFile(self._path) as zipped:
                self._check(sum(entry.file_size for entry in zipped.infolist()))
                for entry in zipped.infolist():
                    if entry.flag_bits & 1:
                        raise BadInput(
                            f"{self.name} has a password. Unpack it, and give the folder."
                        )
                    yield _zip_name(entry), entry.file_size, partial(zipped.open, entry)
            return
        with tarfile.open(self._path) as tarred:
            unpacked = 0
            for member in tarred:
                self._check(unpacked := unpacked + member.size)
                if member.isfile() or member.islnk():
                    yield as_text(member.name), member.size, partial(tarred.extractfile, member)

    def _list(self) -> Iterator[File]:
        files = {}  # as when unpacking, a later member replaces an earlier one of its name
        try:
            for name, size, opened in self._members():
                parts = [p for p in re.split(r"[/\\]", name) if p not in ("", ".", "..")]
                path = "/".join(parts)
                if not name.endswith("/") and self._wants(path):
                    files[path] = self._spooled(path, size, opened)
        except (*_DAMAGE, NotImplementedError, KeyError) as error:
            if getattr(error, "errno", None):  # ours, such as a full disk
                raise
            reason = str(error).split("\n")[0].rstrip(":")
            raise BadInput(f"{self.name} is damaged or incomplete ({reason}).") from None
        return iter(files.values())

    def _spooled(self, path: str, size: int, opened: Callable[[], IO[bytes] | None]) -> File:
        member = opened() if size <= MAX_FILE_BYTES else None
        data = member.read(MAX_FILE_BYTES) if member else b""
        start = self._spool.seek(0, os.SEEK_END)
        self._spool.write(data)
        return File(path, f"{start}+{len(data)}", max(size, len(data)), "", fingerprint(data))

    def identify(self, files: Sequence[File], reporter: Reporter) -> list[File]:
        return [file._replace(content=None) if file.error else file for file in files]

    def read(self, location: str, content: str | None) -> bytes:
        start, size = map(int, location.split("+"))
        return os.pread(self._spool.fileno(), size, start)


def _zip_name(entry: zipfile.ZipInfo) -> str:
    """macOS writes UTF-8 without saying so, which zipfile then reads as code page 437."""
    try:
        return (
            entry.filename if entry.flag_bits & 0x800 else entry.filename.encode("cp437").decode()
        )
    except UnicodeError:
        return entry.filename
