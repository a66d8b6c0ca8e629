"""What to tell of a model's answers on rows: its mistakes' cells, and values that are new."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from clfq.data.manifest import TableFile
from clfq.data.rows import their_names
from clfq.data.tables import LINE
from clfq.ml.tables.cells import Sheet, whole_numbers
from clfq.ml.tables.columns import Column, columns_of
from clfq.ml.tables.unseen import Told, Unseen, told
from clfq.reports.table import ColumnFacts, telling
from clfq.reports.training import Evidence, Pick, Slip
from clfq_worker.context import Context
from clfq_worker.tables import files


def unseen(outputs: Sequence[Mapping[str, Any]]) -> dict[str, Unseen]:
    found: dict[str, Unseen] = {}
    for output in outputs:
        for name, (rows, example, blanks, title) in output["unseen"].items():
            was = found.get(name, Unseen(0, "", 0, title))
            found[name] = Unseen(
                was.rows + rows, was.example or example, was.blanks + blanks, title
            )
    return found


def unseen_findings(context: Context, outputs: Sequence[Mapping[str, Any]]) -> Told:
    rows = sum(size for _, size in files.listing(context).files[0].shards)
    return told(columns_of(context.model_config()["columns"]), unseen(outputs), rows)


def evidence(
    context: Context,
    picks: Sequence[Pick],
    places: Sequence[tuple[TableFile, int]],
    columns: Sequence[Column],
    ranked: Sequence[ColumnFacts] = (),
) -> Evidence:
    """`places` has the file and the line of each pick."""
    shown, cells = telling(ranked or columns, 5 if ranked else 10), {}
    for name, file in {file.name: file for file, _ in places}.items():
        lines = [line for other, line in places if other.name == name]
        cells[name] = _cells(context, file, lines, columns, shown)
    slips = [
        Slip(
            f"{line} of {file.name}" if len(cells) > 1 else str(line),
            *pick[1:],
            cells=cells[file.name][line],
        )
        for pick, (file, line) in zip(picks, places, strict=True)
    ]
    return Evidence(slips, columns=ranked, files=list(cells))


def _cells(
    context: Context, file: TableFile, lines: list[int], columns: Sequence[Column], shown: list[str]
) -> dict[int, dict[str, str]]:
    """As they were written. A held-out file may lack a column of ids."""
    found = {}
    for digest, _ in file.shards:
        table = files.rows(context, digest)
        picked = Sheet(table.filter(np.isin(whole_numbers(table[LINE]), lines)))
        theirs = their_names(columns, picked)
        for row, line in enumerate(picked.numbers(LINE).tolist() if picked.rows else ()):
            found[line] = {n: picked.cells[theirs[n]][row] if n in theirs else "" for n in shown}
        if len(found) == len(lines):
            break
    return found
