"""A table as a dataset: what each column is, and each row's label, identity and split."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from clfq import text
from clfq.data import layout, roles
from clfq.data.deal import OPEN, UNUSED, deal, parted
from clfq.data.manifest import SPLITS
from clfq.data.split import Pool
from clfq.data.tables import FAULT, LINE
from clfq.errors import BadInput
from clfq.ml.tables import features, names
from clfq.ml.tables.cells import Sheet
from clfq.ml.tables.columns import Column, detect, key_fingerprints
from clfq.ml.tables.features import Hashes, mixed
from clfq.ml.tables.spelling import MISSING

Numbers = NDArray[np.int64]

_LEFT_OUT = {"id": "as ids", "text": "as free text", "constant": "as they never vary"}


class Labelled:
    """The rows of DATA, or of a held-out file, with their labels. A client can afford this much."""

    def __init__(
        self, name: str, sheet: Sheet, parts: Mapping[str, str], split: str | None = None
    ) -> None:
        """`parts` gives the column for each of label, group and split that there is."""
        self.name, self.sheet, self.parts = name, sheet, parts
        self.labels = roles.labels(sheet.cells[parts["label"]])
        self.given = np.full(sheet.rows, SPLITS.index(split) if split else OPEN)
        if "split" in parts and not split:
            self.given = roles.given_splits(name, sheet, sheet.cells.keys() - {parts["split"]})[1]
        faults, index = sheet.cells[FAULT].distinct
        self.errors: NDArray[np.object_] = np.array(faults, object)[index]
        self.set_aside(self.labels.numbers < 0, "no label")

    def set_aside(self, rows: NDArray[np.bool_], reason: str) -> None:
        self.errors[rows & self.usable] = reason

    @property
    def usable(self) -> NDArray[np.bool_]:
        return np.asarray(self.errors == "")

    @property
    def lines(self) -> Numbers:
        return self.sheet.numbers(LINE)

    def classes(self) -> list[str]:
        present = np.unique(self.labels.numbers[self.usable & (self.given <= 0)])
        return [self.labels.names[number] for number in present.tolist()]

    def numbered(self, classes: Sequence[str], owner: str = "train") -> Numbers:
        """Each row's place among the classes. A row of another class is set aside."""
        find, places = layout.class_finder(classes), {name: n for n, name in enumerate(classes)}
        numbers = [places.get(find(name) or "", -1) for name in self.labels.names]
        for own, name in enumerate(self.labels.names):
            if numbers[own] < 0:
                self.set_aside(self.labels.numbers == own, f"{owner} has no class {name}")
        return np.array([*numbers, -1])[self.labels.numbers]


def pool(files: Sequence[Labelled]) -> Pool:
    given = np.concatenate([file.given[file.labels.numbers >= 0] for file in files])
    usable = int(np.sum(files[0].usable & (files[0].given <= 0)))
    return Pool(
        "row",
        int(np.sum(given <= 0)),
        usable,
        {SPLITS[n]: int(np.sum(given == n)) for n in (1, 2) if n in given},
    )


def kinds(file: Labelled, ignored: Sequence[str], categorical: Sequence[str]) -> list[Column]:
    """Each column of DATA, going by the rows that the user has not held out."""
    rows = file.usable & (file.given <= 0)
    sheet = file.sheet if rows.all() else file.sheet.only(rows)
    settled = dict.fromkeys(categorical, "category") | dict.fromkeys(ignored, "ignored")
    settled |= {title: role for role, title in file.parts.items()}
    columns = [
        Column(name, settled[name]) if name in settled else detect(name, cells, sheet)
        for name, cells in sheet.cells.items()
        if name not in (LINE, FAULT)
    ]
    if not features.used(columns):
        raise BadInput(f"{file.name} has no column to learn from. {' '.join(left_out(columns))}")
    return columns


def left_out(columns: Sequence[Column]) -> list[str]:
    groups = {why: [c.name for c in columns if c.kind == kind] for kind, why in _LEFT_OUT.items()}
    named = {why: text.some(found, 8).removesuffix(".") for why, found in groups.items() if found}
    return [f"Left out {why}: {found}." for why, found in named.items()]


class Earlier(NamedTuple):
    """An earlier job's rows, for --split-from."""

    contents: Hashes
    splits: Numbers
    columns: Sequence[Column]  # as that job read them, on which `contents` depend
    natural: bool

    def splits_of(self, files: Sequence[Labelled], labels: Numbers) -> Numbers:
        """Each row's split in that job, or OPEN."""
        try:
            contents = mixed(*_fingerprints(files, self.columns))
        except BadInput:  # one of its columns is gone, so no row can be told
            return np.full(len(labels), OPEN)
        contents = _told_apart(contents, labels) if self.natural else contents
        order = np.argsort(self.contents)
        at = order[np.searchsorted(self.contents[order], contents).clip(max=len(order) - 1)]
        return np.where(self.contents[at] == contents, self.splits[at], OPEN)


@dataclass
class Divided:
    """Every row of a dataset's files, as one array for each fact."""

    labels: Numbers
    identities: Hashes  # equal for rows whose features are
    contents: Hashes  # the same, but telling natural repeats apart
    groups: Numbers  # in a seeded order
    splits: Numbers  # OPEN where there is an error
    errors: NDArray[np.object_]
    natural: bool  # whether identical rows are taken to be different cases
    kept: int | None  # how many kept an earlier split

    def counts(self) -> dict[str, int]:
        sizes = {name: int(np.sum(self.splits == number)) for number, name in enumerate(SPLITS)}
        return sizes | {"skipped": int(np.sum(self.errors != ""))}

    def members(self, split: str) -> Numbers:
        """In an order that follows from the seed and the content, not from the file."""
        rows = np.flatnonzero(self.splits == SPLITS.index(split))
        return rows[np.lexsort((self.labels[rows], self.contents[rows], self.groups[rows]))]


def divide(
    files: Sequence[Labelled],
    columns: Sequence[Column],
    split: str | None,
    seed: int,
    earlier: Earlier | None,
) -> Divided:
    classes = files[0].classes()
    labels = np.concatenate([file.numbered(classes) for file in files])
    given, errors = (
        np.concatenate([getattr(f, name) for f in files]) for name in ("given", "errors")
    )
    cells = _fingerprints(files, columns)
    identities = contents = mixed(*cells)
    keys, own = np.concatenate(list(map(_keys, files))), (errors == "") & (given <= 0)
    natural = features.repeats_are_natural([column[own] for column in cells])
    if natural := natural or _chained(identities[own], keys[own]):
        contents = _told_apart(identities, labels)
    for number, name in () if natural else enumerate(SPLITS[:2]):
        sources = contents[(errors == "") & (given.clip(0) == number)]
        errors[(errors == "") & (given > number) & np.isin(contents, sources)] = (
            f"the same features as a row in {name}"
        )

    usable = errors == ""
    before = earlier.splits_of(files, labels) if earlier else np.full(len(labels), OPEN)
    groups, splits = np.full(len(labels), -1), np.full(len(labels), OPEN)
    groups[usable] = _groups(contents[usable], keys[usable], seed)
    shares = pool(files).shares(split)
    splits[usable] = deal(labels[usable], groups[usable], given[usable], before[usable], shares)
    numbered = np.unique(np.append(np.uint64(0), keys), return_inverse=True)[1][1:]
    for members, reason in list(parted(numbered, splits)):
        errors[members], splits[members] = reason, OPEN
    kept = int(np.sum((before != OPEN) & (errors == "") & (splits != UNUSED))) if earlier else None
    return Divided(labels, identities, contents, groups, splits, errors, natural, kept)


def fitted(
    files: Sequence[Labelled], columns: Sequence[Column], rows: Divided
) -> tuple[list[Column], NDArray[np.float32]]:
    """The columns as the training rows show them, and every row's features."""
    train, sheet = rows.members("train"), files[0].sheet
    columns = [
        c.fitted(sheet.cells[c.name], sheet, train) if c.kind in names.FEATURES else c
        for c in columns
    ]
    matrix = np.concatenate(
        [features.encode(columns, f.sheet, their_names(columns, f.sheet)).features for f in files]
    )
    return columns, matrix


def their_names(columns: Sequence[Column], sheet: Sheet) -> dict[str, str]:
    return names.match(list(map(vars, columns)), [n for n in sheet.cells if n not in (LINE, FAULT)])


def _fingerprints(files: Sequence[Labelled], columns: Sequence[Column]) -> list[Hashes]:
    by_file = [
        features.fingerprints(columns, f.sheet, their_names(columns, f.sheet)) for f in files
    ]
    return list(map(np.concatenate, zip(*by_file, strict=True)))


def _told_apart(identities: Hashes, labels: Numbers) -> Hashes:
    """By their label, and by how many rows like them come before."""
    hashes = mixed(identities, labels)
    order = np.argsort(hashes, kind="stable")
    before = np.empty(len(hashes), np.int64)
    before[order] = np.arange(len(hashes)) - np.searchsorted(hashes[order], hashes[order])
    return mixed(identities, labels, before)


def group_sizes(file: Labelled) -> Counter[str]:
    if "group" not in file.parts:
        return Counter()
    return file.sheet.cells[file.parts["group"]].tally(
        np.flatnonzero(file.usable & (_keys(file) > 0))
    )


def _keys(file: Labelled) -> Hashes:
    """A hash of each row's --group-by value, or 0."""
    if "group" not in file.parts:
        return np.zeros(file.sheet.rows, np.uint64)
    cells = file.sheet.cells[file.parts["group"]]
    keys = key_fingerprints(cells.keys) * np.array(
        [key not in MISSING or key.isalpha() for key in cells.keys]
    )
    return np.asarray(keys[cells.distinct[1]])


def _chained(identities: Hashes, keys: Hashes) -> bool:
    """Whether rows that are alike would tie so many groups together that few could be held out."""
    if not keys.any():
        return False
    largest = int(np.unique_counts(keys[keys > 0]).counts.max())
    return bool(np.bincount(_groups(identities, keys, 0)).max() > max(len(keys) / 3, 2 * largest))


def _groups(contents: Hashes, keys: Hashes, seed: int) -> Numbers:
    """Rows joined by their content or by the user's groups, shuffled by their content."""
    _, own = np.unique(mixed(seed, contents), return_inverse=True)
    if not keys.any():
        return own
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    linked, size = np.flatnonzero(keys), 2 * len(own)
    theirs = len(own) + np.unique(keys[linked], return_inverse=True)[1]
    graph = coo_array((np.ones(len(linked), bool), (own[linked], theirs)), (size, size))
    joined = connected_components(graph, directed=False)[1][own]
    # Large groups would come first, were they ordered by their least member.
    totals = np.zeros(size, np.uint64)
    np.add.at(totals, joined, mixed(seed, contents))
    return np.unique_inverse(totals[joined]).inverse_indices
