"""The manifest: every input of a job, with its label, its split and the pack that holds it."""

import json
from collections import Counter
from typing import Any, NamedTuple, Self

from pydantic import BaseModel

from clfq.ml import check_format

FORMAT = 1
SPLITS = ("train", "val", "test")


class Sample(NamedTuple):
    path: str  # relative to DATA
    label: str | None = None
    given_split: str | None = None  # the split that the user put it in
    group: str | None = None  # from --group-by or --group-pattern
    content: str | None = None  # equal for files with the same bytes
    picture: str | None = None  # equal for copies, even resized or saved again
    pack: int = -1
    row: int = -1
    split: str | None = None
    error: str | None = None  # why it is not used


class _Stored(BaseModel):
    format: int = FORMAT

    @classmethod
    def load(cls, data: bytes) -> Self:
        fields = json.loads(data)
        check_format("The dataset", fields["format"], FORMAT)
        return cls.model_validate(fields)

    def dump(self) -> bytes:
        return self.model_dump_json().encode()


class TableFile(NamedTuple):
    name: str
    shards: list[tuple[str, int]]  # each one's digest and number of rows
    parts: dict[str, str]  # its column for each of label, group and split that it has
    split: str | None = None  # for --val-data and --test-data


class TableManifest(_Stored):
    files: list[TableFile]  # DATA comes first
    ignored: list[str] = []
    categorical: list[str] = []
    how: str  # DATA was read, in words
    notes: list[str]
    # Once it is a dataset:
    classes: list[str] = []
    columns: list[dict[str, Any]] = []
    examples: str = ""  # safetensors: each split's features and labels, and more about its rows


class Manifest(_Stored):
    packs: list[tuple[str, int]]  # each pack's digest and number of files
    samples: list[Sample]  # in the natural order of their paths
    # Once it is a dataset:
    classes: list[str] = []
    size: int = 0
    pixels: list[str] = []  # each pack's images as one uint8 array, [row, size, size, 3]

    def uses(self) -> list[tuple[str, int]]:
        """Each pack, and how many samples it serves. A reused one may hold other files too."""
        counts = Counter(sample.pack for sample in self.samples)
        return [(digest, counts[number]) for number, (digest, _) in enumerate(self.packs)]

    def counts(self) -> dict[str, int]:
        used = Counter(sample.split for sample in self.samples)
        skipped = sum(sample.error is not None for sample in self.samples)
        return {split: used[split] for split in SPLITS} | {"skipped": skipped}
