"""What in a table needs its owner's attention, for the terminal and for the reports."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from clfq import text
from clfq.data import giveaways
from clfq.data.deal import OPEN, UNUSED
from clfq.data.findings import respelt, slips
from clfq.data.rows import Divided, Labelled, left_out
from clfq.data.tables import closest
from clfq.ml.tables.columns import Column, usual_range

_RESPELL = "If they mean the same, spell them alike in the file."


def warnings(
    file: Labelled, columns: Sequence[Column], rows: Divided, matrix: NDArray[np.float32]
) -> list[str]:
    """What would make the model a wrong one."""
    train = rows.members("train")
    sample = train[giveaways.sample(rows.labels[train], rows.groups[train])]
    leaks = giveaways.notes(columns, matrix[sample], rows.labels[sample], file.classes())
    alike = "; ".join(filter(None, (_initials(file.classes()), respelt(file.classes()))))
    labels = [f"These labels are separate classes: {alike}. {_RESPELL}"] if alike else []
    return [*leaks, *_slips(file), *labels]


def notes(files: Sequence[Labelled], columns: Sequence[Column], rows: Divided) -> list[str]:
    found, start = [*_outliers(files[0], columns), *left_out(columns)], 0
    for file in files:
        errors = rows.errors[start : (start := start + file.sheet.rows)]
        for reason, count in Counter(filter(None, errors.tolist())).most_common(4):
            lines = text.lines(file.lines[errors == reason].tolist())
            found.append(f"Skipped {text.count(count, 'row')} ({reason}): {lines} of {file.name}.")
    found += [*_strays(files[0], columns), *_spellings(files[0], columns)]
    found += [] if rows.natural else _repeats(rows)
    if unused := int(np.sum(rows.splits == UNUSED)):
        found.append(f"--split's counts leave {text.count(unused, 'row')} unused.")
    return found


def _repeats(rows: Divided) -> list[str]:
    """Only an earlier split, made with other columns, can part rows that are alike."""
    train, val, test = (rows.identities[rows.splits == number] for number in range(3))
    if parted := int(np.isin(np.append(val, test), train).sum()):
        return [
            f"--split-from holds out {text.count(parted, 'row')} with a twin in train, alike in "
            "all the columns now used. That may flatter the scores."
        ]
    used = rows.identities[rows.splits != OPEN]
    count = len(used) - len(np.unique(used))
    rows_match = f"{text.count(count, 'row')} {'matches' if count == 1 else 'match'}"
    said = f"{rows_match} an earlier one in every column used, so clfq keeps them in one split."
    return [said] if count else []


def _slips(file: Labelled) -> list[str]:
    numbers, names = np.where(file.usable, file.labels.numbers, -1), file.labels.names
    sizes = np.bincount(numbers + 1, minlength=len(names) + 1)[1:]
    rare = slips(dict(zip(names, sizes.tolist(), strict=True)))
    places = "; ".join(
        f"{text.quoted(name)} on {text.lines(file.lines[numbers == names.index(name)].tolist())}"
        for name in rare
    )
    meant = "" if len(rare) != 1 else closest(rare[0], [n for n in names if n not in rare])
    said = f"Very rare, but trained on as a class: {places}. Correct any mistyped label.{meant}"
    return [said] if places else []


def _strays(file: Labelled, columns: Sequence[Column]) -> list[str]:
    places = []
    for column in (column for column in columns if column.kind in ("number", "date")):
        values = column.values(cells := file.sheet.cells[column.name], file.sheet)
        if len(rows := np.flatnonzero(file.usable & np.isinf(values))):
            which = f"in {len(rows):,} rows, such as" if rows[1:].size else "is"
            first = f"{text.quoted(cells[int(rows[0])])} on line {file.lines[rows[0]]}"
            places.append(f"{column.name} {which} {first}")
    said = (
        f"Taken as missing, since a number or date was expected: {text.some(places, 5, mark='; ')}."
    )
    return [said] if places else []


def _spellings(file: Labelled, columns: Sequence[Column]) -> list[str]:
    found = []
    for column in (column for column in columns if column.is_closed):
        written = [file.sheet.cells[column.name].written(key) for key in column.categories]
        if alike := _initials(written):
            found.append(f"In {column.name}, these are separate categories: {alike}. {_RESPELL}")
    return found[:3]


def _initials(words: Sequence[str]) -> str:
    """M may be m or male, but among letters it is not, so the user must say."""
    alike = defaultdict(list)
    for name in words:
        if name.isalpha() and len(name) != 2:  # blood groups A and AB are two
            alike[name[0].casefold()].append(name)
    found = [
        ", ".join(names) for names in alike.values() if names[1:] and min(map(len, names)) == 1
    ]
    return "; ".join(found) if len(words) <= 12 else ""


def _outliers(file: Labelled, columns: Sequence[Column]) -> list[str]:
    places = []
    for column in (column for column in columns if column.kind == "number"):
        values = column.values(cells := file.sheet.cells[column.name], file.sheet)
        low, high = usual_range(values[present := file.usable & np.isfinite(values)])
        far = np.flatnonzero(present & ((values < low) | (values > high))).tolist()
        for row in far:
            places.append(f"{column.name} is {cells[row]} on line {file.lines[row]}")
        if far:
            places[-1] += f" (the rest are {column.span(low, high)})"
    return [f"Check these numbers, far from the rest: {text.some(places, 4)}."] if places else []
