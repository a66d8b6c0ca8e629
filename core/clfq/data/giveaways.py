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
    chance, order = _chance(labels), np.argsort(feature, kind="stable")
    changes = np.diff(labels[order]) != 0
    ties = np.diff(np.nan_to_num(feature[order], nan=3e38)) == 0
    if ties.mean() > 0.9 or (ties.mean() > 0.5 and not changes[ties].any()):
        # A few values seldom sort the classes by nature, so more of the rows may be untidy.
        surplus, pairs, slack = changes[ties].sum(), int(ties.sum()), 0.15
    else:
        surplus, pairs, slack = changes.sum() - len(np.unique(labels)) + 1, len(changes), 0.03
    return bool(pairs * chance >= 10 and surplus <= slack * chance * pairs)


def follow(ids: NDArray[np.integer], labels: Numbers) -> bool:
    """Rows that share an id all but always share their label."""
    (owners, _), counts = np.unique(np.stack([ids, labels]), axis=1, return_counts=True)
    sizes = np.bincount(ids)[owners]
    changes = np.sum(counts * (sizes - counts) / sizes)  # of label, along each id's shuffled rows
    expected = (len(ids) - len(np.unique(owners))) * _chance(labels)
    return bool(expected >= 5 and changes <= 0.1 * expected)


def _chance(labels: Numbers) -> float:
    """That two rows' labels differ."""
    return float(1 - np.sum((np.bincount(labels) / len(labels)) ** 2))


def left_blank_for(blank: NDArray[np.bool_], labels: Numbers) -> Numbers:
    """The classes for which a column is hardly ever filled in, as a defect's is for good parts."""
    sizes, filled = np.bincount(labels), np.bincount(labels, ~blank)
    expected = sizes * np.mean(~blank)
    by_others = filled.sum() - filled >= 0.2 * (len(labels) - sizes)
    return np.flatnonzero((expected >= 12) & (filled <= 1 + 0.05 * expected) & by_others)


def sample(labels: Numbers, groups: Numbers) -> Numbers:
    """Shuffled. A patient's rows share a label whatever a column says, so one stands for all."""
    rows = np.unique(features.mixed(groups, labels), return_index=True)[1]
    if len(rows) < 50:
        rows = np.random.default_rng(0).permutation(len(labels))
    return rows[:_ENOUGH]


def notes(
    columns: Sequence[Column], matrix: NDArray[np.float32], labels: Numbers, classes: Sequence[str]
) -> list[str]:
    """From the features of a `sample` of the training rows."""
    used, alone, found = features.used(columns), [], []
    starts = np.cumsum([0, *(len(column.levels) for column in used)])
    for column, start in zip(used, starts, strict=False):
        feature = matrix[:, start]
        if tells(feature, labels):
            alone.append(column.name)
        elif lacking := left_blank_for(column.blanks(feature), labels).tolist():
            found.append(f"{column.name} is blank for {text.some([classes[n] for n in lacking])}")
    advice = "If that is not known when you predict, leave it out with --ignore."
    return [
        f"The label can be told {how} {advice}"
        for how, named in (
            (f"from {text.some(alone, 5)} alone.", alone),
            (f"in part from blanks: {'; '.join(found[:3])}.", found),
        )
        if named
    ]
