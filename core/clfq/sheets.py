"""From DATA that is a table of rows to shards in the store, refusing early what cannot work."""

import os
import shlex
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import BinaryIO, NamedTuple

import pyarrow as pa

from clfq import text
from clfq.data import layout, roles, row_findings, rows, samples
from clfq.data.manifest import TableFile, TableManifest
from clfq.data.split import check_held_out
from clfq.data.tables import PACKED, shards
from clfq.data.tables.grids import Opener
from clfq.data.tables.heading import Known
from clfq.data.tables.table import Table
from clfq.errors import BadInput
from clfq.jobs.record import Shard
from clfq.ml import answers
from clfq.ml.tables import features, names
from clfq.ml.tables.cells import Sheet
from clfq.ml.tables.columns import Column, columns_of
from clfq.reporter import Reporter
from clfq.settings import Settings
from clfq.specs import PreprocessSpec, Spec
from clfq.store.blobs import Store
from clfq.store.remote import Remote
from clfq.store.sources import is_image

MAX_TRAINING_CELLS = 200_000_000
_LOOKED_AT = 3000  # entries beside a table, in the search for images that it names


def open_table(name: str, spec: Spec, settings: Settings, known: Known = ()) -> Table:
    opener = _downloaded(name, settings) if name.startswith("s3://") else _local(name, settings)
    if codec := PACKED.get(Path(name).suffix.lower()):
        return Table(name, lambda: pa.input_stream(opener(), codec), spec, known)
    return Table(name, opener, spec, known)


def _local(name: str, settings: Settings) -> Opener:
    path = samples.located(name, settings)
    if not path.is_file():
        raise BadInput(f"{name} is a folder, where a table was expected.")
    return lambda: path.open("rb")


def _downloaded(name: str, settings: Settings) -> Opener:
    prefix, _, key = name.rpartition("/")
    spool = tempfile.TemporaryFile(dir=settings.folder("hashes"))  # noqa: SIM115
    try:
        spool.writelines(Remote(prefix).get(key))
    except FileNotFoundError:
        raise BadInput(f"There is no object {name}.") from None
    spool.flush()

    def opener() -> BinaryIO:
        file = os.fdopen(os.dup(spool.fileno()), "rb")
        file.seek(0)
        return file

    return opener


def _listed(table: Table, option: str, values: Iterable[str]) -> list[str]:
    """Each value is one column's name, or several with commas between."""
    listed = ([given] if names.find(given, table.names) else given.split(",") for given in values)
    return [table.column(option, name.strip()) for group in listed for name in group]


def names_images(table: Table, spec: Spec) -> bool:
    """Whether this is a labels file, rather than rows to classify."""
    if spec.images:
        return True
    ignored = _listed(table, "--ignore", getattr(spec, "ignore", ()))
    columns = [
        set(filter(None, cells)) for name, cells in table.sample().items() if name not in ignored
    ]
    if any(2 * sum(map(is_image, cells)) > len(cells) for cells in columns):
        return True
    # Names without their extension. A wide table's row numbers would match 1.jpg by chance.
    most = max(map(len, columns), default=0)
    keys = [
        c
        for c in columns
        if 2 * len(c) > most and (len(columns) <= 4 or not all(map(str.isdigit, c)))
    ]
    if not keys or ignored or not Path(table.path).is_file():
        return False
    images = [e for e in islice(_entries(Path(table.path).parent), _LOOKED_AT) if is_image(e.name)]
    stems = {entry.name.rpartition(".")[0] for entry in images}
    # Of a large folder only a part was seen, so a few names are enough.
    return any(len(c & stems) > (len(c) / 2 if len(stems) < _LOOKED_AT / 2 else 0) for c in keys)


def _entries(root: Path) -> Iterator[os.DirEntry[str]]:
    folders = [str(root)]
    for folder in folders:
        if os.access(folder, os.R_OK | os.X_OK):
            for entry in islice(os.scandir(folder), _LOOKED_AT * 2 // 3):
                if entry.is_dir() and not entry.name.startswith("."):
                    folders.append(entry.path)
                yield entry


def _put(store: Store, blocks: Iterable[pa.Table], reporter: Reporter) -> list[tuple[str, int]]:
    found: list[tuple[str, int]] = []
    for block in blocks:
        found.append((store.put(shards.dump(block)), len(block)))
        reporter.progress("Packing", sum(count for _, count in found), 0, "row")
    return found


class _Read(NamedTuple):
    table: Table
    blocks: list[pa.Table]
    labelled: rows.Labelled
    split: str | None


class TrainingRows:
    """A labelled table, with its held-out files. All of it is read before any is sent."""

    noun = "row"

    def __init__(
        self, table: Table, spec: PreprocessSpec, settings: Settings, reporter: Reporter
    ) -> None:
        self._spec, self._reporter = spec, reporter
        self.ignored = _listed(table, "--ignore", spec.ignore)
        self._categorical = _listed(table, "--categorical", spec.categorical)
        blocks, sheet = self._read(table)
        roles_of = self._parts(table, sheet)
        self._files = [_Read(table, blocks, rows.Labelled(table.name, sheet, roles_of), None)]
        named = (*roles_of.values(), *self._categorical)
        answered = [title for title in answers.among(table.names) if title not in named]
        self.ignored += answered
        self.classes = self._checked_classes()
        sources = {(spec.data, table.how()): "the training data"}
        for split, name in (("val", spec.val_data), ("test", spec.test_data)):
            if name:
                own = spec.held_out(name)
                other = open_table(own.data, own, settings)
                self._files.append(self._held_out(other, split))
                if same := sources.get((own.data, other.how())):
                    raise BadInput(f"--{split}-data {name} is {same} itself.")
                sources[own.data, other.how()] = f"the {split} data"
        self.labelled = [file.labelled for file in self._files]
        self.pool = rows.pool(self.labelled)
        self.pool.shares(spec.split)

        parts = ", ".join(
            f"{role}s in {title}" for role, title in self._files[0].labelled.parts.items()
        )
        self._how = f"{table.how()}; {parts}"
        self.notes = [
            note for f in self._files for note in (*f.table.notes(), *f.labelled.labels.notes)
        ]
        if answered:
            self.notes.append(f"Left out as a model's earlier answers: {text.some(answered, 8)}.")
        if not spec.group_by and (group := roles_of.get("group")):
            self.notes.append(
                f"Rows with the same {group} stay in one split, so the scores are for new ones. "
                f"To learn from that column instead, give it as --categorical {shlex.quote(group)}."
            )
        groups = rows.group_sizes(self.labelled[0])
        self.notes += self.pool.check_groups(f"--group-by {spec.group_by}", groups)
        guessed = "" if spec.label else " That label column is a guess: --label chooses another."
        reporter.note(f"Read {table.path}: {self._how}.{guessed}")
        reporter.note(
            f"Found {text.count(len(self.classes), 'class')}: {text.some(self.classes, 10)}."
        )

    def _read(self, table: Table) -> tuple[list[pa.Table], Sheet]:
        blocks = []
        for block in table.blocks():
            if table.rows * len(table.names) > MAX_TRAINING_CELLS:
                raise BadInput(
                    f"{table.name} has more than the {MAX_TRAINING_CELLS:,} cells that clfq can "
                    "train on. Give it a sample of the rows; prediction has no such limit."
                )
            blocks.append(block)
            self._reporter.progress("Reading", table.rows, 0, "row")
        return blocks, Sheet(pa.concat_tables(blocks), self._spec.decimal, self._spec.dates)

    def _parts(self, table: Table, sheet: Sheet) -> dict[str, str]:
        spec = self._spec
        label = spec.label and table.column("--label", spec.label)
        group = spec.group_by and table.column("--group-by", spec.group_by)
        if label and label in (group, *self.ignored):
            raise BadInput(f"{label} is the label, so it cannot go with --ignore or --group-by.")
        taken = [label, group, *self.ignored]
        split = roles.given_splits(table.name, sheet, taken)[0]
        unfit = {split, *taken, *answers.among(table.names)[1:]}  # all but `prediction`
        others = [name for name in table.names if name not in unfit]
        label = label or roles.label_column(table.name, sheet, others)
        if label in self._categorical and not spec.label:
            raise BadInput(
                f"Column {label} looks like the label, but --categorical names it. "
                "Say which column is the label, with --label."
            )
        if holds := roles.why_no_label(sheet.cells[label]):
            regression = "That is regression, which clfq does not do: bin them into classes first. "
            raise BadInput(
                f"Column {label} of {table.name} holds {holds}. "
                f"{regression * (holds == 'measurements')}--label chooses another column."
            )
        if spec.seeks_groups and not split:
            free = [name for name in table.names if name not in (label, *self._categorical)]
            group = roles.group_column(sheet, free, roles.labels(sheet.cells[label]))
        found = {"label": label, "group": group, "split": split}
        return {role: title for role, title in found.items() if title}

    def _checked_classes(self) -> list[str]:
        file = self._files[0].labelled
        classes = file.classes()
        if len(classes) < 2:
            found = f"only the class {classes[0]}" if classes else "no labels"
            raise BadInput(
                f"Column {file.parts['label']} of {file.name} has {found}; a classifier needs two "
                "classes or more."
            )
        layout.check_classes(classes)
        return classes

    def _held_out(self, table: Table, split: str) -> _Read:
        blocks, sheet = self._read(table)
        main, option = self._files[0], f"--{split}-data {table.name}"
        kinds = {title: role for role, title in main.labelled.parts.items()}
        theirs = names.match(
            [{"name": n, "kind": kinds.get(n, "")} for n in main.table.names], table.names
        )
        if len(theirs) < len(main.table.names):
            needed = (*names.FEATURES, "label", "group")
            columns = self.kinds()
            if absent := [c.name for c in columns if c.kind in needed and c.name not in theirs]:
                unlabelled = main.labelled.parts["label"] in absent
                hint = " Rows with no labels cannot be scored: train without them, then predict."
                raise BadInput(
                    f"{option} has no column {text.some(absent, 12)}.{hint * unlabelled}"
                )
        parts = {role: theirs[title] for title, role in kinds.items() if title in theirs}
        labelled = rows.Labelled(table.name, sheet, parts, split)
        layout.check_overlap(option, labelled.labels.names, self.classes, self.noun)
        return _Read(table, blocks, labelled, split)

    def kinds(self) -> list[Column]:
        return rows.kinds(self._files[0].labelled, self.ignored, self._categorical)

    def preview(self, spec: Spec) -> tuple[list[str], dict[str, int]]:
        """What a worker will make of the columns, and the sizes of the splits."""
        assert isinstance(spec, PreprocessSpec)
        columns = self.kinds()
        groups = {kind: [c.name for c in columns if c.kind == kind] for kind in names.FEATURES}
        used = [f"As {kind}: {text.some(found, 20)}." for kind, found in groups.items() if found]
        divided = rows.divide(self.labelled, columns, spec.split, spec.seed, None)
        columns, matrix = rows.fitted(self.labelled, columns, divided)
        warnings = row_findings.warnings(self.labelled[0], columns, divided, matrix)
        notes, counts = row_findings.notes(self.labelled, columns, divided), divided.counts()
        check_held_out(vars(spec), counts, notes)
        return [*used, *self.notes, *notes, *warnings], dict(+Counter(counts))

    def put(self, store: Store) -> tuple[str, list[Shard]]:
        files = [
            TableFile(
                f.table.name, _put(store, f.blocks, self._reporter), dict(f.labelled.parts), f.split
            )
            for f in self._files
        ]
        manifest = TableManifest(
            files=files,
            ignored=self.ignored,
            categorical=self._categorical,
            how=self._how,
            notes=self.notes,
        )
        return store.put(manifest.dump()), []


class InputRows:
    """Rows for a model to label. They stream from the file to the store."""

    noun = "row"

    def __init__(
        self,
        table: Table,
        spec: Spec,
        columns: Known | None,
        reporter: Reporter,
        classes: Sequence[str] = (),
    ) -> None:
        """`columns` and `classes` are the model's, if it is trained yet."""
        self._table, self._columns, self._reporter = table, columns_of(columns or ()), reporter
        label = getattr(spec, "label", None)
        self._parts = {"label": table.column("--label", label)} if label else {}
        self._classes, self._label = classes, self._parts.get("label")
        if columns:
            found = names.match(columns, table.names)
            if spec.kind == "evaluate" and not label:
                self._label = names.label(columns, found)

    def _blocks(self) -> Iterator[pa.Table]:
        """After the last, labels that all miss the model's classes are refused."""
        find = layout.class_finder(self._classes)
        labels: list[str] = []
        unmatched = self._label if self._classes else None
        for block in shards.evened(self._table.blocks()):
            if unmatched:
                labels = roles.labels(Sheet(block).cells[unmatched]).names or labels
                unmatched = None if any(map(find, labels)) else unmatched
            yield block
        if unmatched:
            layout.check_overlap(self._table.name, labels, self._classes, self.noun)

    def preview(self, spec: Spec) -> tuple[list[str], dict[str, int]]:
        for block in self._blocks():
            if self._columns:  # which refuses what a worker would
                sheet = Sheet(block, spec.decimal, spec.dates)
                features.encode(self._columns, sheet, rows.their_names(self._columns, sheet))
            self._reporter.progress("Reading", self._table.rows, 0, "row")
        return [f"Read {self._table.path}: {self._table.how()}.", *self._table.notes()], {}

    def put(self, store: Store) -> tuple[str, list[Shard]]:
        table = self._table
        file = TableFile(table.name, _put(store, self._blocks(), self._reporter), self._parts)
        manifest = TableManifest(files=[file], how=table.how(), notes=table.notes())
        return store.put(manifest.dump()), [Shard(*shard) for shard in file.shards]
