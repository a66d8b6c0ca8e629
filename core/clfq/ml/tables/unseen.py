"""Telling a user of the cells that are unlike any that the model was trained on."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..wording import count, quoted, some
from .cells import Sheet
from .columns import Column
from .names import FEATURES

Marks = Mapping[str, NDArray[np.bool_]]  # by column


class Unseen(NamedTuple):
    rows: int
    example: str


def tally(marks: Marks, sheet: Sheet, names: Mapping[str, str]) -> dict[str, Unseen]:
    return {
        name: Unseen(int(rows.sum()), sheet.cells[names[name]][int(rows.argmax())])
        for name, rows in marks.items()
    }


def notes(columns: Sequence[Column], found: Mapping[str, Unseen], rows: int) -> list[str]:
    """A column that is new in most rows was likelier written otherwise than it has changed."""
    said, rare = [], []
    for column in (column for column in columns if column.name in found):
        number, example = found[column.name]
        if 2 * number > rows and column.is_closed:
            cause = "spelling" if column.kind == "category" else "unit"
            what = (
                f"has values such as {quoted(example)}, but training had {column.listed()}. If the "
                f"{cause} differs, these predictions are wrong"
                if example
                else "is blank, far more often than in training"
            )
            said.append(
                f"Check column {column.name}: in {number:,} of {count(rows, 'row')} it {what}."
            )
        elif column.kind == "category":
            rare.append(f"{column.name} in {count(number, 'row')}")
    if rare:
        said.append(f"Categories that training never had were taken as rare ones: {some(rare, 5)}.")
    return said


def by_row(
    columns: Sequence[Column], marks: Marks, sheet: Sheet, names: Mapping[str, str]
) -> NDArray[np.object_]:
    """Blanks are named too, as a request's misspelt key reaches us as one."""
    said: list[list[str]] = [[] for _ in range(sheet.rows)]
    for column in (column for column in columns if column.kind in FEATURES):
        values, index = sheet.cells[names[column.name]].distinct
        blank = np.array([not value.strip() for value in values], bool)[index]
        unusual = marks.get(column.name, False) | (blank & (column.missing < 0.05))
        for row in np.flatnonzero(unusual):
            what = f"{quoted(values[index[row]])}, but training had {column.listed()}"
            said[row].append(f"{column.name} is {'blank or absent' if blank[row] else what}.")
    return np.array([" ".join(words) or None for words in said], object)
