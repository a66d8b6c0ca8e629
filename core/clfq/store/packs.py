"""Packs: a few hundred of a user's files as one blob, and the unit of sharded work.

New files go into new packs, in the order of their hashes, and the store remembers each pack by its
first file. So a folder that has grown by 1% reuses the packs, and the pixels, of the other 99%.
"""

import json
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import accumulate, islice
from pathlib import Path
from typing import Any, NamedTuple, Self

from clfq.data.manifest import Manifest, Sample
from clfq.errors import OutOfReach
from clfq.reporter import Reporter
from clfq.store.blobs import LostBlob, Store
from clfq.store.sources import Bucket, File, Folder, Source, fingerprint

PACK_FILES = 512
PACK_BYTES = 64 * 2**20
_PART_BYTES = 2**20


class Files(Sequence[bytes]):
    """Each is read and checked when it is asked for, and so by the thread that decodes it."""

    def __init__(self, read: Callable[[int], bytes], rows: Sequence[int]) -> None:
        self._read, self._rows = read, rows

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, at: Any) -> Any:
        rows = self._rows[at]
        return Files(self._read, rows) if isinstance(at, slice) else self._read(rows)


class Pack(NamedTuple):
    """A pack's table of contents, itself a blob. An in-place pack has locations and no data."""

    contents: list[str]
    sizes: list[int]
    data: str | None
    source: str | None
    locations: list[str] | None
    hashes: list[str] | None = None  # of a bucket's copied files, whose contents are ETags

    @classmethod
    def load(cls, store: Store, digest: str) -> Self:
        return cls(**json.loads(store.read(digest)))

    def fingerprints(self, files: Sequence[bytes]) -> list[str]:
        in_bucket = str(self.source).startswith("s3://")
        return list(map(fingerprint, files)) if in_bucket else self.hashes or self.contents

    def files(
        self, store: Store, allowed: Sequence[Path], rows: Iterable[int] | None = None
    ) -> Sequence[bytes]:
        """The bytes of all files, or of those `rows` that exist.

        In place, only buckets and the `allowed` folders are read.
        """
        every = range(len(self.contents))
        rows = every if rows is None else [row for row in rows if row in every]
        if self.data:
            return Files(self._stored(store, self.data), rows)
        root, locations = str(self.source), self.locations or []
        if root.startswith("s3://"):
            wanted = [locations[row] for row in rows], [self.contents[row] for row in rows]
            return store.patiently(lambda: list(_read_all(Bucket(root), *wanted)))
        folder, within = Folder(Path(root)), [path.resolve() for path in allowed]

        def read(row: int) -> bytes:
            real = Path(locations[row]).resolve()
            if not any(map(real.is_relative_to, within)):
                raise OutOfReach(
                    f"This worker may not read {real}. Start it with --allow and a folder that "
                    "holds that file, or submit without --in-place."
                )
            return _read(folder, locations[row], self.contents[row])

        return Files(read, rows)

    def _stored(self, store: Store, digest: str) -> Callable[[int], bytes]:
        starts, hashes = list(accumulate(self.sizes, initial=0)), self.hashes or self.contents
        blob, mending = store.open(digest, check=False), threading.Lock()

        def read(row: int) -> bytes:
            for _ in range(2):
                data = os.pread(blob.fileno(), self.sizes[row], starts[row])
                if fingerprint(data) == hashes[row]:
                    return data
                with mending, store.open(digest) as sound:
                    os.dup2(sound.fileno(), blob.fileno(), inheritable=False)
            raise store.lost(digest)

        weakref.finalize(read, blob.close)
        return read


def _read(source: Source, location: str, content: str) -> bytes:
    try:
        return source.read(location, content)
    except OSError as error:
        reason = (error.strerror or str(error).split("\n")[0]).lower()
        raise OutOfReach(
            f"{location} is not as it was when it was listed: {reason}. Submit the job again."
        ) from None


def _read_all(source: Source, locations: Sequence[str], contents: Sequence[str]) -> Iterator[bytes]:
    with ThreadPoolExecutor(16) as pool:
        each = pool.map if isinstance(source, Bucket) else map
        yield from each(partial(_read, source), locations, contents)


class Part(NamedTuple):
    """Samples from one source, each with its file unless it has an error."""

    source: Source
    files: Sequence[File | None]
    samples: Sequence[Sample]


def pack_parts(store: Store, parts: Sequence[Part], in_place: bool, reporter: Reporter) -> Manifest:
    """Put the usable samples' files in the store, sending only what it lacks."""
    numbers: dict[tuple[str, int], int] = {}
    samples: list[Sample] = []
    for part in parts:
        samples += _pack_part(store, part, numbers, in_place, reporter)
    return Manifest(packs=list(numbers), samples=samples)


def _pack_part(
    store: Store,
    part: Part,
    numbers: dict[tuple[str, int], int],
    in_place: bool,
    reporter: Reporter,
) -> list[Sample]:
    source, pairs = part.source, list(zip(part.files, part.samples, strict=True))
    wanted = [file for file, sample in pairs if file and sample.error is None]
    identified = {file.path: file for file in source.identify(wanted, reporter)}
    unpacked = {file.content: file for file in identified.values() if file.content}

    scope = f"in-place:{source.root}" if in_place else "pack"
    reporter.progress("Seeing which files are stored already", 0, 0, "")
    total, packs = len(identified), _reuse(store, scope, unpacked)
    done = total - len(unpacked)
    pool = ThreadPoolExecutor(3)
    try:
        groups = _groups([unpacked[content] for content in sorted(unpacked)])
        for digest, pack in pool.map(lambda g: _put(store, scope, source, g, in_place), groups):
            packs[digest] = pack
            done += len(pack.contents)
            reporter.progress("Packing", done, total, "file")
    finally:
        pool.shutdown(cancel_futures=True)

    reporter.progress("Storing the list of files", 0, 0, "")
    places: dict[str, tuple[int, int]] = {}
    for digest, pack in sorted(packs.items(), key=lambda entry: entry[1].contents[0]):
        number = numbers.setdefault((digest, len(pack.contents)), len(numbers))
        places |= {content: (number, row) for row, content in enumerate(pack.contents)}

    def placed(listed: File | None, sample: Sample) -> Sample:
        if listed is None or sample.error:
            return sample
        file = identified[listed.path]
        if file.content is None:
            return sample._replace(error=file.error)
        pack, row = places[file.content]
        return sample._replace(content=file.content, pack=pack, row=row)

    return [placed(*pair) for pair in pairs]


def _reuse(store: Store, scope: str, unpacked: dict[str, File]) -> dict[str, Pack]:
    """Find stored packs that are mostly made of these files, and take theirs out of `unpacked`."""
    reused = {}
    for digest in store.recall([f"{scope}:{content}" for content in sorted(unpacked)]).values():
        with suppress(LostBlob):
            pack = Pack.load(store, digest)
            present = [unpacked[content] for content in pack.contents if content in unpacked]
            if pack.data:
                usable = 2 * len(present) > len(pack.contents) and not store.keep([pack.data])
            else:  # workers read all of an in-place pack, so every file must still be there
                usable = [file.location for file in present] == pack.locations
            if usable:
                reused[digest] = pack
                for file in present:
                    del unpacked[str(file.content)]
    return reused


def _groups(files: Sequence[File]) -> Iterator[list[File]]:
    group: list[File] = []
    size = 0
    for file in files:
        if group and (len(group) == PACK_FILES or size + file.size > PACK_BYTES):
            yield group
            group, size = [], 0
        group.append(file)
        size += file.size
    if group:
        yield group


def _copy(store: Store, source: Source, files: Sequence[File]) -> Pack:
    contents, sizes, hashes = [str(file.content) for file in files], list[int](), list[str]()

    def parts() -> Iterator[bytes]:
        read = _read_all(source, [file.location for file in files], contents)
        count = 1 + _PART_BYTES * len(files) // (1 + sum(file.size for file in files))
        while part := list(islice(read, count)):
            sizes.extend(map(len, part))
            hashes.extend(map(fingerprint, part if isinstance(source, Bucket) else ()))
            yield b"".join(part)

    return Pack(contents, sizes, store.put_parts(parts()), None, None, hashes or None)


def _put(
    store: Store, scope: str, source: Source, files: Sequence[File], in_place: bool
) -> tuple[str, Pack]:
    contents = [str(file.content) for file in files]
    if in_place:
        locations = [file.location for file in files]
        pack = Pack(contents, [file.size for file in files], None, source.root, locations)
    else:
        pack = _copy(store, source, files)
    digest = store.put(json.dumps(pack._asdict()).encode(), cache=True)
    store.remember(f"{scope}:{contents[0]}", digest)
    return digest, pack
