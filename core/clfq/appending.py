"""--append: what a file of predictions already has, and adding to it."""

import csv
import json
import shutil
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from clfq.data.writers import WRITERS, as_cells, write_csv
from clfq.errors import BadInput
from clfq.files import replacing
from clfq.ml import answers
from clfq.ml.tables.cells import strings
from clfq.specs import PredictSpec

_CAUSES = {"unsure": "--min-confidence", "prediction": "--top-k", "p": "classes"}  # of a column


class Earlier:
    """The file as it is now. One that is absent or empty has no columns."""

    def __init__(self, path: Path) -> None:
        self._path, self._suffix = path, path.suffix.lower()
        if self._suffix not in (".csv", ".parquet", ".jsonl"):
            raise BadInput("--append adds to a .csv, .parquet or .jsonl file, and no other.")
        self._columns: list[str] = []
        self._paths: set[str] = set()
        self.errors = 0
        self._most_unsure, self._least_sure = 0.0, 1.0  # its --min-confidence lay between these
        if path.exists() and path.stat().st_size:
            try:
                for row in self._rows():
                    self._note(row)
            except ValueError, LookupError, TypeError, csv.Error, pa.ArrowException:
                raise BadInput(
                    f"--append: {path} does not hold predictions of images. Choose another name."
                ) from None

    def _rows(self) -> Iterator[Mapping[str, Any]]:
        if self._suffix == ".parquet":
            import pyarrow.parquet as pq

            self._columns = pq.read_schema(self._path).names
            wanted = {"path", *{"confidence", "unsure", "error"}.intersection(self._columns)}
            yield from pq.read_table(self._path, columns=list(wanted)).to_pylist()
            return
        with self._path.open(encoding="utf-8-sig", newline="") as file:
            if self._suffix == ".csv":
                rows = csv.DictReader(file)
                self._columns = list(rows.fieldnames or ())
                yield from rows
                return
            for row in map(json.loads, filter(str.strip, file)):
                self._columns = list(row)
                yield row

    def _note(self, row: Mapping[str, Any]) -> None:
        self._paths.add(row["path"])
        self.errors += bool(row.get("error"))
        if "unsure" in row and row["confidence"]:
            if str(row["unsure"]).lower() == "true":
                self._most_unsure = max(self._most_unsure, float(row["confidence"]))
            else:
                self._least_sure = min(self._least_sure, float(row["confidence"]))

    def lacks(self, paths: list[str]) -> list[bool]:
        written = as_cells(strings(paths)).to_pylist() if self._suffix == ".csv" else paths
        return [path not in self._paths for path in written]

    def check(self, classes: list[str], spec: PredictSpec) -> None:
        low, high, given = self._most_unsure, self._least_sure, spec.min_confidence
        fits = given is not None and low - 1e-6 <= given <= high + 1e-6
        if "unsure" in self._columns and low <= high and not fits:  # else marks have been edited
            raise BadInput(
                f"--append: {self._path} was made with a --min-confidence between {low:.4g} and "
                f"{high:.4g}. Give the same value again, or write to a new file."
            )
        nothing = np.zeros((0, len(classes)), np.float32)
        found = answers.columns(
            classes, answers.Calibration(), nothing, [], spec.top_k, spec.min_confidence
        )
        self._check(["path", *found])

    def _check(self, columns: list[str]) -> None:
        if not self._columns or columns == self._columns:
            return
        odd = [c for c in (*self._columns, *columns) if (c in columns) != (c in self._columns)]
        odd.sort(key=lambda name: not name.startswith("p_"))
        if not odd:
            raise BadInput(f"--append: {self._path} has its columns in another order than clfq's.")
        has, gives = ("has", "not give") if odd[0] in self._columns else ("lacks", "give")
        cause = _CAUSES.get(odd[0].partition("_")[0])
        remedy = f"Keep the same {cause} as before, or write" if cause else "Write"
        raise BadInput(
            f"--append: {self._path} {has} the column {odd[0]}, which this job would {gives}. "
            f"{remedy} to a new file."
        )

    def extend(self, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
        """Another job may have added some of these rows since this one was submitted."""
        self._check(schema.names)
        new = (batch.filter(self.lacks(batch["path"].to_pylist())) for batch in batches)
        with replacing(self._path) as file:
            if not self._columns:
                WRITERS[self._suffix](file, schema, new)
            elif self._suffix == ".parquet":
                import pyarrow.parquet as pq

                old = (batch.cast(schema) for batch in pq.ParquetFile(self._path).iter_batches())
                WRITERS[self._suffix](file, schema, chain(old, new))
            else:
                with self._path.open("rb") as earlier:
                    shutil.copyfileobj(earlier, file)
                    earlier.seek(-1, 2)
                    file.write(b"" if earlier.read() == b"\n" else b"\n")
                if self._suffix == ".csv":
                    write_csv(file, schema, new, header=False)
                else:
                    WRITERS[self._suffix](file, schema, new)
