"""Finding a model's columns in a table that may order, case or extend them otherwise."""

import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from .. import BadInput
from ..wording import some
from .spelling import bare, folded

FEATURES = ("number", "date", "category")  # the kinds of column that a model reads
RENAMED = "_input"  # in predictions, follows the name of a column that clashes with one of ours
_OURS = re.compile(r"(prediction|confidence)(_[0-9]+)?|p_.+|unsure|error|warning")


def unnamed(count: int) -> list[str]:
    return [f"column_{position}" for position in range(1, count + 1)]


def find(wanted: str, names: Sequence[str]) -> str | None:
    if wanted in names:
        return wanted
    for form in (folded, bare):
        if len(found := [name for name in names if form(name) == form(wanted)]) == 1:
            return found[0]
    return None


def label(columns: Sequence[Mapping[str, Any]], matched: Mapping[str, str]) -> str:
    """The table's name for the model's label column."""
    ours = next(column["name"] for column in columns if column["kind"] == "label")
    if ours not in matched:
        raise BadInput(
            f"The table has no column {ours}. Say which holds its labels with --label or, if it "
            "has none, use predict."
        )
    return matched[ours]


def match(columns: Sequence[Mapping[str, Any]], names: Sequence[str]) -> dict[str, str]:
    """The table's name for each of the model's columns that it has. No feature may be absent.

    Where either has no header, the columns go by position, with or without the label.
    """
    ours = [column["name"] for column in columns]
    unlabelled = [column["name"] for column in columns if column["kind"] != "label"]
    bare_table, bare_model = (listed == unnamed(len(listed)) for listed in (list(names), ours))
    if names and (bare_table or (bare_model and not set(ours) & {*names})):
        for layout in (ours, unlabelled):
            if len(layout) == len(names):
                return dict(zip(layout, names, strict=True))
        lacking = "The model's training data" if bare_model else "The table"
        raise BadInput(
            f"{lacking} had no header, so columns go by position. The table has {len(names)}, but "
            f"the model was trained on {len(unlabelled)} and the label."
            + " If there is a header, add --header."
            * (not bare_model)
        )
    exact = set(ours) & set(names)
    rest = [name for name in names if name not in exact]
    found = {name: name if name in exact else find(name, rest) for name in ours}
    for name, theirs in found.items() if "prediction" in names else ():  # a file that we wrote
        if theirs and _OURS.fullmatch(theirs) and theirs + RENAMED in rest:
            found[name] = theirs + RENAMED
    if absent := [c["name"] for c in columns if c["kind"] in FEATURES and not found[c["name"]]]:
        noun = "columns" if len(absent) > 1 else "column"
        said = f"The model needs the {noun} {some(absent, 12)}, which the data lacks."
        spare = [name for name in names if name not in found.values()]
        if spare and 2 * len(absent) > sum(c["kind"] in FEATURES for c in columns):
            said += f" Is this the right table for this model? It has {some(names, 20)}."
        elif spare:
            said += f" If it is among these, by another name, rename it: {some(spare, 20)}."
        if len(names) in (len(ours), len(unlabelled)) and not any(found.values()):
            said += " If the first row is data, add --no-header."
        elif len(absent) <= 3 and any(found[c["name"]] for c in columns if c["kind"] in FEATURES):
            said += (
                f" To do without, train again with --ignore {shlex.quote(','.join(absent))}. "
                "To keep the same test rows, add --split-from and the number of this model's job."
            )
        raise BadInput(said)
    return {name: theirs for name, theirs in found.items() if theirs}
