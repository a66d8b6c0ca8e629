"""Telling a user of the cells that are unlike any that the model was trained on."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..wording import count, quoted, some
from .cells import Sheet
from .columns import Column, Oddities

Marks = Mapping[str, Oddities]  # by column

_NAMED = 3  # columns in one row's warning


class Unseen(NamedTuple):
    rows: int
    example: str  # in quotes, and with its line if there is a file
    blanks: int
    title: str  # the column's name as these rows have it


class Told(NamedTuple):
    warnings: list[str]  # of what would make most predictions wrong
    notes: list[str]


def tally(
    marks: Marks, sheet: Sheet, names: Mapping[str, str], lines: NDArray[np.int64] | None = None
) -> dict[str, Unseen]:
    def example(name: str, row: int) -> str:
        place = "" if lines is None else f" on line {lines[row]}"
        return quoted(sheet.cells[names[name]][row]) + place

    return {
        name: Unseen(
            int(unseen.sum()),
            example(name, int(unseen.argmax())) if unseen.any() else "",
            int(blank.sum()),
            names[name],
        )
        for name, (unseen, blank) in marks.items()
        if unseen.any() or blank.any()
    }


def told(columns: Sequence[Column], found: Mapping[str, Unseen], rows: int) -> Told:
    """A column that is new in most rows was likelier written otherwise than it has changed."""
    warnings, notes = [], []
    rare: list[str] = []
    far: list[str] = []
    for column in (column for column in columns if column.name in found):
        number, example, blanks, title = found[column.name]
        check = f"Check column {title}: in {max(number, blanks):,} of {count(rows, 'row')} it"
        emptied = blanks == rows and column.missing**rows < 0.01
        if rows >= 10 and (emptied or blanks / rows > column.missing + 0.5):
            warnings.append(f"{check} is blank, far more often than in training.")
        if 2 * number > rows and column.is_closed:
            cause = "spelling" if column.kind == "category" else "unit"
            warnings.append(
                f"{check} has values such as {example}, but training had {column.listed()}."
                f" If the {cause} differs, these predictions are wrong."
            )
        elif number:
            which = f"in {number:,} rows, such as" if number > 1 else "is"
            (rare if column.kind == "category" else far).append(f"column {title} {which} {example}")
    if far:
        notes.append(f"Far outside training's range: {some(far, mark='; ')}.")
    if rare:
        notes.append(f"New to the model, so taken as rare: {some(rare, mark='; ')}.")
    return Told(warnings, notes)


def by_row(
    columns: Sequence[Column], marks: Marks, sheet: Sheet, names: Mapping[str, str]
) -> NDArray[np.object_]:
    """Blanks are named too, as a request's misspelt key reaches us as one.

    Many categories are not listed, since they may be people's names.
    """
    said, warned = np.full(sheet.rows, None, object), np.zeros(sheet.rows, int)
    for column in (column for column in columns if column.name in marks):
        unseen, blank = marks[column.name]
        new = f"but training had {column.listed()}" if column.is_closed else "which is new"
        rows = np.flatnonzero(unseen | (blank & (column.missing < 0.05)))
        warned[rows] += 1
        if not len(rows := rows[warned[rows] <= _NAMED]):
            continue
        values, index = sheet.cells[names[column.name]].distinct
        _, firsts, alike = np.unique(index[rows], return_index=True, return_inverse=True)
        sentences = []
        for row in rows[firsts].tolist():
            but = "which counts as blank" if blank[row] else new
            what = f"{quoted(cell)}, {but}" if (cell := values[index[row]]) else "blank or absent"
            sentences.append(f"{names[column.name]} is {what}.")
        added, more = np.array(sentences, object)[alike], warned[rows] > 1
        added[more] = said[rows[more]] + " " + added[more]
        said[rows] = added
    for row in np.flatnonzero(warned > _NAMED).tolist():
        said[row] += f" Also unusual: {count(int(warned[row]) - _NAMED, 'more column')}."
    return said
