"""The one way from a table's cells to a model's inputs, for training and prediction alike."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..wording import quoted
from .cells import Sheet
from .columns import Column, Oddities
from .names import FEATURES
from .spelling import bare

Hashes = NDArray[np.uint64]


class Encoded(NamedTuple):
    features: NDArray[np.float32]  # [row, feature]; NaN where a number is missing
    errors: dict[int, str]  # by row
    oddities: dict[str, Oddities]  # by column


def used(columns: Sequence[Column]) -> list[Column]:
    """In the order of their features, which does not depend on the file's."""
    chosen = [column for column in columns if column.kind in FEATURES]
    return sorted(chosen, key=lambda column: (bare(column.name), column.name))


def levels(columns: Sequence[Column]) -> list[int]:
    return [level for column in used(columns) for level in column.levels]


def encode(columns: Sequence[Column], sheet: Sheet, names: Mapping[str, str]) -> Encoded:
    """`names` gives the sheet's name for each column."""
    found = Encoded(np.empty((sheet.rows, len(levels(columns))), np.float32), {}, {})
    position = 0
    for column in used(columns):
        cells = sheet.cells[names[column.name]]
        features, new = column.features(cells, sheet)
        for values in features:
            found.features[:, position] = values
            position += 1
        found.oddities[column.name] = column.oddities(features[0], new)
        if column.kind == "category":
            continue
        for row in np.flatnonzero(new).tolist():
            value, wanted = quoted(cells.distinct[0][cells.distinct[1][row]]), column.wanted(cells)
            found.errors.setdefault(row, f"{names[column.name]} is {value}, which is not {wanted}")
    if len(found.oddities) > 2 and math.prod(column.missing for column in used(columns)) < 1e-6:
        empty = np.logical_and.reduce([oddities.blank for oddities in found.oddities.values()])
        for row in np.flatnonzero(empty).tolist():
            found.errors[row] = "every column that the model reads is blank"
    return found


def mixed(*parts: NDArray[np.integer] | int) -> Hashes:
    """One hash of several, by SplitMix64's finaliser."""
    total: Hashes = np.zeros(1, np.uint64)
    for part in parts:
        total = total + np.asarray(part).astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
        total = (total ^ total >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
        total = (total ^ total >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
        total ^= total >> np.uint64(31)
    return total


def fingerprints(columns: Sequence[Column], sheet: Sheet, names: Mapping[str, str]) -> list[Hashes]:
    """For each column, a hash of each cell. Mixed, they identify a row."""
    return [c.fingerprints(sheet.cells[names[c.name]], sheet) for c in used(columns)]


def repeats_are_natural(cells: Sequence[Hashes]) -> bool:
    """Whether rows would often be identical even if each column were shuffled by itself."""
    random = np.random.RandomState(0)  # NumPy promises never to change this one's stream
    rows = mixed(*(random.permutation(np.sort(column)) for column in cells))
    return len(np.unique(rows)) < 0.8 * len(rows)
