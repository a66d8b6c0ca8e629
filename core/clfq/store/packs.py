"""Packs: a few hundred of a user's files as one blob, and the unit of sharded work.

New files go into new packs, in the order of their hashes, and the store remembers each pack by its
first file. So a folder that has grown by 1% reuses the packs, and the pixels, of the other 99%.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple, Self

from clfq.data.manifest import Manifest, Sample
from clfq.errors import OutOfReach
from clfq.reporter import Reporter
from clfq.store.blobs import LostBlob, Store
from clfq.store.sources import Bucket, File, Folder, Source

PACK_FILES = 512
PACK_BYTES = 32 * 2**20


class Pack(NamedTuple):
    """A pack's table of contents, itself a blob. An in-place pack has locations and no data."""

    contents: list[str]
    sizes: list[int]
    data: str | None
    source: str | None
    locations: list[str] | None

    @classmethod
    def load(cls, store: Store, digest: str) -> Self:
        return cls(**json.loads(store.read(digest)))

    def files(
        self, store: Store, allowed: Sequence[Path], rows: Iterable[int] | None = None
    ) -> list[bytes]:
        """The bytes of all files, or of those `rows` that exist.

        In place, only buckets and the `allowed` folders are read.
        """
        every = range(len(self.contents))
        rows = every if rows is None else [row for row in rows if row in every]
        if self.data:
            data, starts = store.read(self.data), list(accumulate(self.sizes, initial=0))
            return [data[starts[row] : starts[row + 1]] for row in rows]
        root, contents = str(self.source), [self.contents[row] for row in rows]
        locations = [(self.locations or [])[row] for row in rows]
        if root.startswith("s3://"):
            return store.patiently(lambda: _read(Bucket(root), locations, contents))
        for location in locations:
            real = Path(location).resolve()
            if not any(real.is_relative_to(folder.resolve()) for folder in allowed):
                raise OutOfReach(
                    f"This worker may not read {real}. Start it with --allow and a folder that "
                    "holds that file, or submit without --in-place."
                )
        return _read(Folder(Path(root)), locations, contents)


def _read(source: Source, locations: Sequence[str], contents: Sequence[str]) -> list[bytes]:
    def one(location: str, content: str) -> bytes:
        try:
            return source.read(location, content)
        except OSError as error:
            reason = (error.strerror or str(error).split("\n")[0]).lower()
            raise OutOfReach(
                f"{location} is not as it was when it was listed: {reason}. Submit the job again."
            ) from None

    if isinstance(source, Folder):
        return list(map(one, locations, contents))
    with ThreadPoolExecutor(16) as pool:
        return list(pool.map(one, locations, contents))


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
    packs = _reuse(store, scope, unpacked)
    total, done = len(unpacked), 0
    pool = ThreadPoolExecutor(3)
    try:
        groups = _groups([unpacked[content] for content in sorted(unpacked)])
        for digest, pack in pool.map(lambda g: _put(store, scope, source, g, in_place), groups):
            packs[digest] = pack
            done += len(pack.contents)
            reporter.progress("Packing", done, total, "file")
    finally:
        pool.shutdown(cancel_futures=True)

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


def _put(
    store: Store, scope: str, source: Source, files: Sequence[File], in_place: bool
) -> tuple[str, Pack]:
    contents = [str(file.content) for file in files]
    locations = [file.location for file in files]
    if in_place:
        pack = Pack(contents, [file.size for file in files], None, source.root, locations)
    else:
        data = _read(source, locations, contents)
        pack = Pack(contents, list(map(len, data)), store.put(b"".join(data)), None, None)
    digest = store.put(json.dumps(pack._asdict()).encode(), cache=True)
    store.remember(f"{scope}:{contents[0]}", digest)
    return digest, pack
