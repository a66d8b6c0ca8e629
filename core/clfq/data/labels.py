"""Labels files: which column names the images, which holds the labels, and what each row means."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

import pyarrow as pa

from clfq import text
from clfq.data import roles
from clfq.data.manifest import SPLITS, Sample
from clfq.data.tables import FAULT, LINE
from clfq.data.tables.heading import LABEL_NAME
from clfq.data.tables.table import Table
from clfq.errors import BadInput
from clfq.ml.tables.cells import Sheet
from clfq.ml.tables.spelling import category
from clfq.specs import PreprocessSpec
from clfq.specs.base import LabelledSpec

MISSING = "listed, but not found"

_KIND = re.compile(r"(category|categories|tags?)([ _-]?name)?", re.IGNORECASE)


class NoImagesNamed(BadInput):
    """The table is not a labels file for these images."""


class _Finder:
    """Finds an image by its path, by the end of its path, or by either without the extension."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._whole: dict[str, list[str]] = defaultdict(list)
        self._ends: dict[str, list[str]] = defaultdict(list)
        for path in paths:
            for form in (key := self._key(path), key.rpartition(".")[0]):
                self._whole[form].append(path)
                for end in self._ends_of(form):
                    self._ends[end].append(path)

    @staticmethod
    def _key(path: str) -> str:
        return unicodedata.normalize("NFC", path).casefold().replace("\\", "/")

    @staticmethod
    def _ends_of(path: str) -> list[str]:
        return [path[slash.end() :] for slash in re.finditer("/", path)]

    def find(self, cell: str) -> list[str]:
        key = self._key(cell).removeprefix("./")
        longer = (self._whole.get(end) for end in self._ends_of(key))
        found = self._whole.get(key) or self._ends.get(key) or next(filter(None, longer), [])
        same_case = [path for path in found if cell in path] if 1 < len(found) < 10 else []
        return same_case or found


class LabelsFile:
    def __init__(self, table: Table, paths: Sequence[str]) -> None:
        self._table, self._name, self._finder = table, table.name, _Finder(paths)
        self._sheet = Sheet(pa.concat_tables(table.blocks()))

        def named(title: str) -> int:
            """Row numbers match 1.jpg, 2.jpg and so on by chance, so other names win."""
            values = self._sheet.cells[title].distinct[0]
            probe = [
                value.strip() for value in values[:100] + values[100 :: len(values) // 1000 + 1]
            ]
            return sum(1 if cell.isdigit() else 3 for cell in probe if self._finder.find(cell))

        self._path = max(table.names, key=named)
        if not named(self._path):
            raise NoImagesNamed(
                f"No column of {self._name} names an image that was found. "
                "Say which folder holds the images with --images."
            )

    def _values(self, title: str) -> list[str]:
        values, index = self._sheet.cells[title].distinct
        return [values[number].strip() for number in index.tolist()]

    def _label_column(self, taken: Collection[str | None]) -> str:
        others = [c for c in self._table.names if c not in taken and any(self._values(c))]
        named = [c for c in self._table.names if LABEL_NAME.fullmatch(c) or _KIND.fullmatch(c)]
        named = [column for column in named if column in others] or named
        repeating = [c for c in others if 1 < len(set(self._values(c))) < self._sheet.rows]
        for candidates in (named, others, repeating):
            if len(candidates) == 1:
                return candidates[0]
        if not others:
            raise BadInput(f"{self._name} names images, but has no column of labels.")
        flags = [c for c in others if set(self._values(c)) <= {"0", "1", "0.0", "1.0", ""}]
        listed = text.some(named or others, 12)
        if len(flags) > 1:
            raise BadInput(
                f"{self._name} has columns of 0 and 1: {listed}. Multi-label data is not "
                "supported. If each image has one class, put its name in one column. To tell one "
                "column's 0 from its 1, choose it with --label."
            )
        raise BadInput(f"Choose the label column of {self._name} with --label: {listed}.")

    def _image(self, cell: str, line: str) -> str | None:
        found = self._finder.find(cell)
        if len(found) > 1:  # train.csv is about train/, though test/ may use the same names
            stem = re.split(r"[._\s-]", self._name.replace("\\", "/").rpartition("/")[2])[0].lower()
            found = [p for p in found if f"/{stem}" in f"/{p.rpartition('/')[0].lower()}"] or found
        if len(found) > 1:
            raise BadInput(
                f"Line {line} of {self._name} names {cell}, which could be any of "
                f"{text.some(found)}. Write its folder in the same cell, or give --images "
                "the one folder that is meant."
            )
        return found[0] if found else None

    def _samples(self) -> Iterator[Sample]:
        rows = zip(*map(self._values, (self._path, LINE, FAULT)), strict=True)
        for cell, line, fault in rows:
            path = self._image(cell, line)
            error = f"line {line}: {fault}" if fault else None if path else MISSING
            yield Sample(path or cell, error=error)

    def inputs(self) -> list[Sample]:
        """A sample for each row, in the file's order, with no labels."""
        return [
            sample._replace(error=None if sample.error != MISSING else MISSING)
            for sample in self._samples()
            if sample.path
        ]

    def labelled(self, spec: LabelledSpec) -> tuple[list[Sample], list[str]]:
        """A sample for each image that the file names, and notes on how it was read."""
        label, group_by = spec.label, getattr(spec, "group_by", None)
        group = self._table.column("--group-by", group_by) if group_by else None
        column = self._table.column("--label", label) if label else None
        split_column, splits = roles.given_splits(self._name, self._sheet, (group, column))
        column = column or self._label_column((self._path, split_column, group))
        labels = roles.labels(self._sheet.cells[column])
        if not labels.names:
            raise BadInput(f"Column {column} of {self._name} holds no labels.")
        _refuse_lists(self._name, set(labels.names))
        if isinstance(spec, PreprocessSpec) and spec.seeks_groups and not split_column:
            others = [title for title in self._table.names if title not in (self._path, column)]
            group = roles.group_column(self._sheet, others, labels)
        groups = self._values(group) if group else [""] * self._sheet.rows

        samples: dict[str, Sample] = {}
        rows = zip(self._samples(), labels.numbers.tolist(), splits.tolist(), groups, strict=True)
        for found, number, split, key in rows:
            name, given = (labels.names[number] if number >= 0 else None), (*SPLITS, None)[split]
            error = found.error or (None if name else "no label")
            sample = Sample(found.path, name, given, category(key) or None, error=error)
            if not found.path or (found.error and not name):  # a total, or a remark under the table
                continue
            earlier = samples.get(sample.path)
            if earlier and earlier.label and name and earlier.label != name:
                raise BadInput(
                    f"{self._name} gives {sample.path} several labels ({earlier.label}, {name}). "
                    "Multi-label data is not supported: keep one label for each image."
                )
            if not (earlier and earlier.label):
                samples[sample.path] = sample

        used = {"images": self._path, "labels": column, "splits": split_column, "groups": group}
        said = ", ".join(f"{role} in {title}" for role, title in used.items() if title)
        notes = [f"Read {self._name}: {said}.", *self._table.notes(), *labels.notes]
        return list(samples.values()), notes


def _refuse_lists(name: str, labels: set[str]) -> None:
    """`great dane` is one class. `cat dog` is two, when `cat` and `dog` are labels as well."""
    for separator in (r"\s*[;|]\s*", r"\s*,\s*", r"\s+"):
        parts = {
            label: [part.strip("'\"") for part in re.split(separator, label.strip("[]"))]
            for label in labels - {""}
        }
        alone = {found[0] for found in parts.values() if len(found) == 1}
        vocabulary = {part for found in parts.values() for part in found}
        combinations = len(parts) > len(vocabulary) and len(set(map(len, parts.values()))) > 1
        enough = any if "|" in separator else all
        for label, found in sorted(parts.items()):
            if len(found) > 1 and (combinations or enough(part in alone for part in found)):
                raise BadInput(
                    f"{name} gives an image several labels ({label}). "
                    "Multi-label data is not supported: keep one label for each image."
                )
