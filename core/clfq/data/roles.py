"""Which of a table's columns hold its labels, splits and groups, and what they say of each row."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from clfq import text
from clfq.data import giveaways
from clfq.data.layout import one_spelling, split_named
from clfq.data.manifest import SPLITS
from clfq.data.split import FEW_GROUPS
from clfq.data.tables import LINE
from clfq.data.tables.heading import LABEL_NAME
from clfq.errors import BadInput
from clfq.ml.tables import spelling
from clfq.ml.tables.cells import Cells, Sheet
from clfq.ml.tables.columns import PANDAS_INDEX, SUBJECTS

SPLIT_NAME = re.compile(
    r"split|set|subset|partition|is[ _-]?(?P<flag>train|val|valid|test)", re.IGNORECASE
)
_SUBJECT = re.compile(rf"({SUBJECTS})[\W_]?(id|no|nr|num|number|code)?|id", re.IGNORECASE)
_AN_ID = re.compile(r"(?i:.*[\W_](id|uuid|guid))|.*[a-z](Id|ID)")


class Labels(NamedTuple):
    names: list[str]
    numbers: NDArray[np.int64]  # each row's place among the names; -1 where it has no label
    notes: list[str]


def labels(cells: Cells) -> Labels:
    """Labels are text, so `01`, `1` and `NA` are three classes. Among numbers alone, NA is none.

    Among words, so are `?` and a spreadsheet's errors.
    """
    written, index = cells.distinct
    values = [unicodedata.normalize("NFC", value.strip()) for value in written]
    keys = set(map(spelling.folded, values))
    if len(known := keys - spelling.MISSING) > 1 and all(map(spelling.number, known)):
        unknown = spelling.MISSING
    elif known and all(any(map(str.isalnum, key)) for key in known):
        unknown = frozenset(key for key in spelling.MISSING if key.startswith(("?", "#")))
    else:
        unknown = frozenset()
    values = ["" if spelling.folded(value) in unknown else value for value in values]
    counts: Counter[str] = Counter()
    for value, count in zip(values, np.bincount(index).tolist(), strict=True):
        counts[value] += count
    spelt = one_spelling(counts)
    answers = spelling.yes_and_no(sorted(counts, key=lambda label: (-counts[label], label)))
    spelt |= {label: answers[label.lower()] for label in counts if label.lower() in answers}
    names = sorted(set(spelt.values()) - {""}, key=text.natural)
    numbers = {name: number for number, name in enumerate(names)}
    forms = Counter(spelt[value] for value, _ in set(zip(values, written, strict=True)))
    merged = text.some([name for name in names if forms[name] > 1])
    notes = [f"Spelt in several ways, and read as one class each: {merged}."] if merged else []
    return Labels(
        names, np.array([numbers.get(spelt[value], -1) for value in values])[index], notes
    )


def given_splits(
    name: str, sheet: Sheet, taken: Collection[str | None]
) -> tuple[str | None, NDArray[np.int64]]:
    """The user's own split column, if any, and each row's place in SPLITS, or -1."""
    for title, cells in sheet.cells.items():
        if title in taken or not (named := SPLIT_NAME.fullmatch(title)):
            continue
        values = [value.strip() for value in cells.distinct[0]]
        splits = list(map(split_named, values))
        if flagged := named["flag"] and split_named(named["flag"]):
            meaning = dict.fromkeys(("true", "yes", "1"), flagged)
            meaning |= dict.fromkeys(
                ("false", "no", "0"), "test" if flagged == "train" else "train"
            )
            splits = [meaning.get(value.lower()) for value in values]
        if not any(splits):  # a set, or a split, of something else
            continue
        for number, (value, split) in enumerate(zip(values, splits, strict=True)):
            if value and not split:
                line = sheet.cells[LINE][int(np.argmax(cells.distinct[1] == number))]
                raise BadInput(
                    f"Line {line} of {name} has {text.quoted(value)} in column {title}, where "
                    f"{'true or false' if flagged else 'train, val or test'} is expected. "
                    "To have clfq split the data, rename the column."
                )
        return title, np.array([SPLITS.index(s) if s else -1 for s in splits])[cells.distinct[1]]
    return None, np.full(sheet.rows, -1)


def group_column(sheet: Sheet, names: Iterable[str], labels: Labels) -> str | None:
    """An id that several rows share, where a model would be scored on those whom it knows."""
    rows = np.flatnonzero(labels.numbers >= 0)
    found = []
    for title in names:
        subject, cells = _SUBJECT.fullmatch(title), sheet.cells[title]
        if not (subject or _AN_ID.fullmatch(title)):
            continue
        sizes = cells.tally(rows)
        del sizes[""]
        many = max(FEW_GROUPS, 5 * len(labels.names)) <= len(sizes) <= 0.9 * sizes.total()
        if not (many and 5 * max(sizes.values()) <= len(rows) and _are_ids(sizes)):
            continue
        filled = rows[np.array(list(map(bool, cells.keys)))[cells.distinct[1][rows]]]
        # A shop's or a product's id may be a fair feature, unless it only names a few alike rows.
        if subject or (
            len(filled) <= 20 * len(sizes)
            and giveaways.follow(cells.distinct[1][filled], labels.numbers[filled])
        ):
            found.append((not subject, len(sizes), title))  # a patient's, before a visit's
    return min(found)[-1] if found else None


def _are_ids(keys: Collection[str]) -> bool:
    """Not words, as a mail's subject is, nor fractions, as an inner diameter is."""
    coded = (re.search("[0-9]", key) and not re.fullmatch(r"-?\d*[.,]\d+", key) for key in keys)
    return 2 * sum(map(bool, coded)) > len(keys)


def why_no_label(cells: Cells) -> str | None:
    """What a column holds, if that cannot be classes."""
    keys = {spelling.folded(value) for value in cells.distinct[0]} - spelling.MISSING
    units = {key: found.unit for key in keys if (found := spelling.number(key))}
    numbers = [key for key, unit in units.items() if not (unit.isalpha() or unit == spelling.CLOCK)]
    if len(keys) > 10 and len(numbers) > 0.9 * len(keys):
        forms = (spelling.category(key.removeprefix("-")) for key in numbers)
        whole = sorted(int(form) for form in forms if form.isdecimal() and len(form) < 20)
        numbered = whole and whole[0] <= 1 and whole[-1] <= 1.1 * len(whole)
        # Codes are all of one length, and do not fill a range as ages or sizes do.
        codes = len(set(map(len, keys))) == 1 and whole and whole[-1] - whole[0] > 3 * len(whole)
        most = len(cells) / 3 if numbered else len(cells) / 20 if codes else 0
        if len(whole) < 0.9 * len(keys) or len(keys) > max(most, min(20, len(cells) / 2)):
            return "measurements"
    return "a different value in most rows" if len(keys) > max(20, _filled(cells) / 2) else None


def _filled(cells: Cells) -> int:
    values, index = cells.distinct
    return int(np.array([bool(value.strip()) for value in values])[index].sum())


def label_column(name: str, sheet: Sheet, names: Sequence[str]) -> str:
    """Of these: the only one named like a label, or else the last if it looks like one."""

    def could_be(title: str) -> bool:
        cells = sheet.cells[title]
        return len(cells.distinct[0]) > 1 and not why_no_label(cells)

    def looks_so(title: str) -> bool:
        cells = sheet.cells[title]
        few = len(cells.distinct[0]) <= max(2, min(100, (filled := _filled(cells)) / 2))
        return (
            few and len(cells.distinct[0]) < filled and 2 * filled >= len(cells) and could_be(title)
        )

    names = [name for name in names if not PANDAS_INDEX.fullmatch(name)]
    has_x = "x" in map(str.lower, names[:-1]) and names[-1].lower() != "y"
    named = [n for n in names if LABEL_NAME.fullmatch(n) and not (has_x and n.lower() == "y")]
    named = [title for title in named if could_be(title)] or named
    if len(named) == 1:
        return named[0]
    if not named and names and looks_so(names[-1]):
        return names[-1]
    if listed := named or [title for title in names[:300] if looks_so(title)]:
        raise BadInput(f"Choose the label column of {name} with --label: {text.some(listed, 12)}.")
    raise BadInput(
        f"No column of {name} looks like a label, with a few values that repeat. If one is, name "
        f"it with --label: {text.some(names, 12)}. clfq does not do regression."
    )
