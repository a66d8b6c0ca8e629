"""Labels files: which column names the images, which holds the labels, and what each row means."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from clfq import text
from clfq.data.layout import one_spelling, split_named
from clfq.data.manifest import Sample
from clfq.data.tables import Rows
from clfq.errors import BadInput

MISSING = "listed, but not found"

_LABEL_NAME = re.compile(
    r"(label|class|category|target|y|tag|species|breed|diagnosis)(e?s)?([ _-]?name)?", re.IGNORECASE
)
_SPLIT_NAME = re.compile(
    r"split|set|subset|partition|is[ _-]?(?P<flag>train|val|valid|test)", re.IGNORECASE
)
_EXTENSION = re.compile(r"\.[A-Za-z][A-Za-z0-9]{1,3}$")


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


class Row(NamedTuple):
    line: int
    cells: list[str]


class LabelsFile:
    def __init__(self, name: str, rows: Rows, paths: Sequence[str]) -> None:
        self._name = name
        self._finder = _Finder(paths)
        width = max(map(len, rows), default=0)
        filled = [Row(n, r + [""] * (width - len(r))) for n, r in enumerate(rows, 1) if any(r)]
        if not filled:
            raise NoImagesNamed(f"{name} is empty.")
        probe = filled[:100] + filled[100 :: len(filled) // 1000 + 1]

        named = [
            len({cell for cell in column if self._finder.find(cell)})
            for column in zip(*(row.cells for row in probe), strict=True)
        ]
        if not any(named):
            raise NoImagesNamed(
                f"No column of {name} names an image that was found. "
                "Say which folder holds the images with --images."
            )
        # Row numbers match 1.jpg, 2.jpg and so on by chance, so names that are not numbers win.
        last = filled[-1].cells
        self._path = max(range(width), key=lambda c: named[c] * (1 if last[c].isdigit() else 3))
        self._header, self._rows = self._find_header(filled)

    def _find_header(self, rows: list[Row]) -> tuple[list[str] | None, list[Row]]:
        """The header comes just before the first row that names an image, missing or not."""
        first = next(n for n, row in enumerate(rows) if self._finder.find(row.cells[self._path]))
        shape = _shape(rows[first].cells[self._path])
        found = (row.cells for row in rows if self._finder.find(row.cells[self._path]))
        seen = [set(column) - {""} for column in zip(*found, strict=True)]

        def is_data(cells: list[str]) -> bool:
            repeats = any(cell in values for cell, values in zip(cells, seen, strict=True))
            return repeats or _shape(cells[self._path]) == shape != "word"

        def is_remark(cells: list[str]) -> bool:
            return sum(map(bool, cells)) < min(2, sum(map(bool, seen)))

        while first and is_data(rows[first - 1].cells) and not is_remark(rows[first - 1].cells):
            first -= 1
        # Of a title, the header and a row of units, the header has the most cells.
        above = (row.cells for row in reversed(rows[:first]) if not is_remark(row.cells))
        header = max(above, key=lambda cells: sum(map(bool, cells)), default=None)
        return header, [r for r in rows[first:] if r.cells != header and r.cells[self._path]]

    def _title(self, column: int) -> str:
        return (self._header and self._header[column]) or str(column + 1)

    def _column(self, option: str, wanted: str) -> int:
        titles = [self._title(column).casefold() for column in range(len(self._rows[0].cells))]
        if wanted.strip().casefold() in titles:
            return titles.index(wanted.strip().casefold())
        if wanted.isdecimal() and 1 <= int(wanted) <= len(titles):
            return int(wanted) - 1
        listed = text.some([self._title(column) for column in range(len(titles))], 12)
        raise BadInput(f"{option} {wanted}: {self._name} has no such column. It has: {listed}.")

    def _values(self, column: int) -> list[str]:
        return [unicodedata.normalize("NFC", row.cells[column]) for row in self._rows]

    def _split_column(self) -> tuple[int, list[str | None]] | None:
        for column, title in enumerate(self._header or []):
            if not (named := _SPLIT_NAME.fullmatch(title)):
                continue
            values = self._values(column)
            splits = list(map(split_named, values))
            if flagged := named["flag"] and split_named(named["flag"]):
                otherwise = "test" if flagged == "train" else "train"
                meaning = dict.fromkeys(("true", "yes", "1"), flagged)
                meaning |= dict.fromkeys(("false", "no", "0"), otherwise)
                splits = [meaning.get(value.lower()) for value in values]
            if title.lower() == "set" and not any(splits):  # a set of something else
                continue
            for row, value, split in zip(self._rows, values, splits, strict=True):
                if value and not split:
                    wanted = "true or false" if flagged else "train, val or test"
                    raise BadInput(
                        f"Line {row.line} of {self._name} has {value} in column {title}, where "
                        f"{wanted} is expected. To have clfq split the data, rename the column."
                    )
            return column, splits
        return None

    def _label_column(self, taken: Collection[int | None]) -> int:
        others = [
            c for c in range(len(self._rows[0].cells)) if c not in taken and any(self._values(c))
        ]
        named = [c for c, title in enumerate(self._header or []) if _LABEL_NAME.fullmatch(title)]
        named = [column for column in named if column in others] or named
        repeating = [c for c in others if 1 < len(set(self._values(c))) < len(self._rows)]
        for candidates in (named, others, repeating):
            if len(candidates) == 1:
                return candidates[0]
        if not others:
            raise BadInput(f"{self._name} names images, but has no column of labels.")
        flags = [c for c in others if set(self._values(c)) <= {"0", "1", "0.0", "1.0", ""}]
        listed = text.some([self._title(column) for column in named or others], 12)
        if len(flags) > 1:
            raise BadInput(
                f"{self._name} has columns of 0 and 1: {listed}. Multi-label data is not "
                "supported. If each image has one class, put its name in one column. To tell one "
                "column's 0 from its 1, choose it with --label."
            )
        raise BadInput(f"Choose the label column of {self._name} with --label: {listed}.")

    def _image(self, row: Row) -> str | None:
        cell = row.cells[self._path]
        found = self._finder.find(cell)
        if len(found) > 1:  # train.csv is about train/, though test/ may use the same names
            stem = re.split(r"[._\s-]", self._name.replace("\\", "/").rpartition("/")[2])[0].lower()
            found = [p for p in found if f"/{stem}" in f"/{p.rpartition('/')[0].lower()}"] or found
        if len(found) > 1:
            raise BadInput(
                f"Line {row.line} of {self._name} names {cell}, which could be any of "
                f"{text.some(found)}. Write more of its path, or pick one folder with --images."
            )
        return found[0] if found else None

    def inputs(self) -> list[Sample]:
        """A sample for each row, in the file's order, with no labels."""
        return [
            Sample(path)
            if (path := self._image(row))
            else Sample(row.cells[self._path], error=MISSING)
            for row in self._rows
        ]

    def labelled(self, label: str | None, group_by: str | None) -> tuple[list[Sample], list[str]]:
        """A sample for each image that the file names, and notes on how it was read."""
        split_column, splits = self._split_column() or (None, [None] * len(self._rows))
        group = self._column("--group-by", group_by) if group_by else None
        taken = (self._path, split_column, group)
        column = self._column("--label", label) if label else self._label_column(taken)
        if not any(self._values(column)):
            raise BadInput(f"Column {self._title(column)} of {self._name} holds no labels.")
        labels, merged = one_spelling(self._values(column))
        _refuse_lists(self._name, set(labels))
        groups = [""] * len(labels) if group is None else self._values(group)

        samples: dict[str, Sample] = {}
        for found, name, split, key in zip(self.inputs(), labels, splits, groups, strict=True):
            error = found.error or (None if name else "no label")
            sample = Sample(found.path, name or None, split, key.casefold() or None, error=error)
            if found.error and not name:  # a total, or a remark under the table
                continue
            earlier = samples.get(sample.path)
            if earlier and earlier.label and name and earlier.label != name:
                raise BadInput(
                    f"{self._name} gives {sample.path} several labels ({earlier.label}, {name}). "
                    "Multi-label data is not supported: keep one label for each image."
                )
            if not (earlier and earlier.label):
                samples[sample.path] = sample

        roles = {"images": self._path, "labels": column, "splits": split_column, "groups": group}
        used = (f"{role} in column {self._title(c)}" for role, c in roles.items() if c is not None)
        notes = [f"Read {self._name}: {', '.join(used)}."]
        notes += [f"Labels that differ only in case are one class: {text.some(merged)}."] * bool(
            merged
        )
        return list(samples.values()), notes


def _shape(cell: str) -> str:
    return "file" if _EXTENSION.search(cell) else "number" if cell[-1:].isdigit() else "word"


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
