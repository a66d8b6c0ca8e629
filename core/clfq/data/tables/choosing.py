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
from clfq.ml.tables.spelling import MISSING, bare, folded
from clfq.specs import Spec

_TOP_ROWS = 30  # in which a column's title is looked for


class Sought(NamedTuple):
    """What tells the sheet from the others. The columns' names are bare."""

    columns: set[str]  # the model's, but for its label
    features: set[str]
    label: str
    to_predict: bool

    @classmethod
    def by(cls, spec: Spec, known: Known) -> Self:
        kinds = {bare(column["name"]): column["kind"] for column in known}
        own = next((name for name, kind in kinds.items() if kind == "label"), "")
        label = bare(getattr(spec, "label", None) or own)
        features = {name for name, kind in kinds.items() if kind in FEATURES}
        label = "" if label.isdecimal() else label  # which is a position
        return cls(set(kinds) - {own}, features, label, spec.kind == "predict")

    def among(self, name: str, sheets: Mapping[str, Any]) -> str:
        """The title of one of these python-calamine sheets."""
        left = [title for title, sheet in sheets.items() if sheet.height > 1 and sheet.width > 1]
        if len(left) > 1 and self.features:
            left = [title for title in left if self._has_features(sheets[title])] or left
        fitting, fits = [], self._awaits_labels if self.to_predict else self._has_labels
        if len(left) > 1 and self.label:
            if not self.features:
                self._check_label(name, {title: _top(sheets[title]) for title in left})
            fitting = [title for title in left if fits(sheets[title])]
        if len(left := fitting or left) > 1:
            why = " More than one has labels." * bool(fitting and not self.to_predict)
            raise BadInput(
                f"{name} has several sheets of data.{why} Choose one, as FILE#SHEET or with "
                f"--sheet: {_titles(left)}."
            )
        return max(left or sheets, key=lambda title: sheets[title].height)

    def _has_features(self, sheet: Any) -> bool:
        """One row has most of their names. A legend has them down a column."""
        found = (self.features.intersection(map(bare, row)) for row in _top(sheet))
        return 2 * max(map(len, found)) >= len(self.features)

    def _has_labels(self, sheet: Any) -> bool:
        """Under the label's name in a legend are other names, which do not repeat."""
        for line, row in enumerate(_top(sheet), 1):
            if self.label in (titles := list(map(bare, row))):
                place = titles.index(self.label)
                cells = (folded(str(below[place])) for below in sheet.to_python()[line:])
                labels = [cell for cell in cells if cell not in MISSING]
                if len(set(labels)) < len(labels) or (labels and self.features):
                    return True
        return False

    def _awaits_labels(self, sheet: Any) -> bool:
        """A sheet of statistics has no labels either, but it has a column of its own."""
        alike = any(set(map(bare, row)) - {self.label} == self.columns for row in _top(sheet))
        return alike and not self._has_labels(sheet)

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
