"""Columns that give the label away, as those recorded after the outcome do."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from clfq import text
from clfq.ml.tables import features
from clfq.ml.tables.columns import Column

Numbers = NDArray[np.int64]

_ENOUGH = 20_000  # rows


def tells(feature: NDArray[np.float32], labels: Numbers) -> bool:
    """In this feature's order, neighbours all but always share their label. Give shuffled rows."""
    chance = 1 - np.sum((np.bincount(labels) / len(labels)) ** 2)
    order = np.argsort(feature, kind="stable")
    changes = np.diff(labels[order]) != 0
    ties = np.diff(np.nan_to_num(feature[order], nan=3e38)) == 0
    if ties.mean() > 0.9 or (ties.mean() > 0.5 and not changes[ties].any()):
        # A few values seldom sort the classes by nature, so more of the rows may be untidy.
        surplus, pairs, slack = changes[ties].sum(), ties.sum(), 0.15
    else:
        surplus, pairs, slack = changes.sum() - len(np.unique(labels)) + 1, len(changes), 0.03
    return bool(pairs * chance >= 10 and surplus <= slack * chance * pairs)


def left_blank_for(blank: NDArray[np.bool_], labels: Numbers) -> int | None:
    """The class for which a column is hardly ever filled in, such as a defect's for good parts."""
    if not blank.any():
        return None
    usual = int(np.bincount(labels[blank]).argmax())
    own, others = ~blank[labels == usual], ~blank[labels != usual]
    expected = np.mean(~blank) * len(own)
    telling = expected >= 12 and own.sum() <= 1 + 0.05 * expected and others.mean() >= 0.2
    return usual if telling else None


def notes(
    columns: Sequence[Column], matrix: NDArray[np.float32], labels: Numbers, classes: Sequence[str]
) -> list[str]:
    """From the training rows' features."""
    used, labels, alone, found = features.used(columns), labels[:_ENOUGH], [], []
    starts = np.cumsum([0, *(len(column.levels) for column in used)])
    for column, start in zip(used, starts, strict=False):
        feature = matrix[:_ENOUGH, start]
        if tells(feature, labels):
            alone.append(column.name)
        elif (label := left_blank_for(column.blanks(feature), labels)) is not None:
            found.append(f"{column.name} is blank for class {classes[label]}")
    advice = "If that is not known when you predict, leave it out with --ignore."
    return [
        f"The label can be told {how} {advice}"
        for how, named in (
            (f"from {text.some(alone, 5)} alone.", alone),
            (f"in part from blanks: {text.some(found)}.", found),
        )
        if named
    ]
