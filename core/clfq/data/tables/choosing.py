"""Which of a workbook's sheets a job means."""

import shlex
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple, Self

from clfq import text
from clfq.data.tables import closest
from clfq.data.tables.heading import Known
from clfq.errors import BadInput
from clfq.ml.tables.names import FEATURES
from clfq.ml.tables.spelling import bare
from clfq.specs import Spec

_TOP_ROWS = 30  # in which a column's title is looked for


class Sought(NamedTuple):
    """What tells the sheet from the others. The columns' names are bare."""

    features: set[str]
    label: str
    labelled: bool  # rows to predict have no labels, though they often have that column

    @classmethod
    def by(cls, spec: Spec, known: Known) -> Self:
        own = next((column["name"] for column in known if column["kind"] == "label"), "")
        label = bare(getattr(spec, "label", None) or own)
        features = {bare(column["name"]) for column in known if column["kind"] in FEATURES}
        return cls(features, "" if label.isdecimal() else label, spec.kind != "predict")

    def among(self, name: str, sheets: Mapping[str, Any]) -> str:
        """The title of one of these python-calamine sheets."""
        left = [title for title, sheet in sheets.items() if sheet.height > 1 and sheet.width > 1]
        if len(left) > 1 and self.features:
            left = [title for title in left if self._heads(sheets[title])] or left
        fitting = []
        if len(left) > 1 and self.label:
            if not self.features:
                self._check_label(name, {title: _top(sheets[title]) for title in left})
            fitting = [title for title in left if self._has_labels(sheets[title]) == self.labelled]
        if len(left := fitting or left) > 1:
            why = " More than one has labels." * bool(fitting and self.labelled)
            raise BadInput(
                f"{name} has several sheets of data.{why} Choose one, as FILE#SHEET or with "
                f"--sheet: {_titles(left)}."
            )
        return max(left or sheets, key=lambda title: sheets[title].height)

    def _heads(self, sheet: Any) -> bool:
        """One row has most of the features' names. A legend has them down a column."""
        found = (self.features.intersection(map(bare, row)) for row in _top(sheet))
        return 2 * max(map(len, found)) >= len(self.features)

    def _has_labels(self, sheet: Any) -> bool:
        columns = ([c for c in cells if c != ""] for cells in zip(*sheet.to_python(), strict=True))
        return any(self.label == bare(str(c)) for cells in columns for c in cells[:-1][:_TOP_ROWS])

    def _check_label(self, name: str, tops: Mapping[str, list[list[str]]]) -> None:
        cells = list(chain.from_iterable(chain(*tops.values())))
        if self.label not in map(bare, cells):
            raise BadInput(
                f"No sheet of {name} has a column {self.label} near its top."
                f"{closest(self.label, cells)} "
                f"To see one's columns, choose it with --sheet: {_titles(list(tops))}."
            )


def _top(sheet: Any) -> list[list[str]]:
    return [list(map(str, row)) for row in sheet.to_python(nrows=_TOP_ROWS)]


def _titles(sheets: Sequence[str]) -> str:
    return text.some(list(map(shlex.quote, sheets)), 12)
