"""A table's columns for the reports, and its dataset report."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from clfq.ml.tables.columns import Column
from clfq.ml.tables.names import FEATURES
from clfq.reports.page import class_rows, render

MISTAKES = 20  # that a report lists


class ColumnFacts(NamedTuple):
    name: str
    kind: str
    missing: float | None
    values: str
    importance: float | None


def _values(column: Column) -> str:
    if column.kind in ("category", "number"):
        return column.listed()
    if column.kind == "date":
        first, last = (
            datetime(1970, 1, 1) + timedelta(seconds=s) for s in (column.low, column.high)
        )
        return f"{first:%Y-%m-%d} to {last:%Y-%m-%d}"
    return "" if column.kind == "label" else "not used"


def column_facts(columns: Sequence[Column], importance: Mapping[str, float]) -> list[ColumnFacts]:
    facts = [
        ColumnFacts(
            c.name,
            c.kind,
            c.missing if c.kind in FEATURES else None,
            _values(c),
            importance.get(c.name),
        )
        for c in columns
    ]
    return sorted(facts, key=lambda column: -importance.get(column.name, -1))


def telling(columns: Sequence[Column | ColumnFacts], most: int) -> list[str]:
    """The columns to show of a row: one that names it, and the first few features."""
    named = [column.name for column in columns if column.kind in ("id", "text")]
    return [*named[:1], *[column.name for column in columns if column.kind in FEATURES][:most]]


def dataset_report(
    name: str,
    how: str,
    counts: Mapping[str, int],
    notes: Sequence[str],
    classes: Sequence[str],
    sizes: Mapping[tuple[str, str], int],
    columns: Sequence[Column],
) -> str:
    facts = {"columns": column_facts(columns, {}), **class_rows(classes, sizes)}
    return render("table.html", name=name, how=how, counts=counts, notes=notes, **facts)
