"""A bundle as a classifier in this process. The MLflow model and `clfq.load_model` are this."""

import base64
import binascii
import io
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from . import BadInput, answers
from .bundle import Predictions, read_config, read_folder
from .tables import names

if TYPE_CHECKING:
    from .images.bundle import ImageBundle
    from .tables.bundle import TableBundle

_FILES_AT_ONCE = 512
_NEITHER = "neither an image file's path nor an image in base64"
_NO_PATHS = "not base64: send the image's content, since a served model does not open paths"


class _Found(NamedTuple):
    probabilities: answers.Floats
    errors: list[str | None]
    warnings: NDArray[np.object_] | None = None  # for a caller over HTTP, who sees no others


def load(files: Mapping[str, bytes], device: Any) -> "ImageBundle | TableBundle":
    if "columns" in read_config(files):
        from .tables.bundle import TableBundle

        return TableBundle.load(files, device)
    from .images.bundle import ImageBundle

    return ImageBundle.load(files, device)


def _load_pyfunc(folder: str) -> "Classifier":
    """MLflow imports this module from the model's own code, and calls this."""
    # `mlflow models serve` sets this. Its callers must not be able to read the server's files.
    if "__pyfunc_model_path__" in os.environ:
        return _ServedByMlflow(read_folder(folder), served=True)
    return Classifier(read_folder(folder))


class Classifier:
    def __init__(
        self, files: Mapping[str, bytes], device: str | None = None, served: bool = False
    ) -> None:
        self._bundle: Any = load(files, device)
        self._served = served
        self.classes: list[str] = self._bundle.classes

    def predict(
        self, inputs: Any, *, top_k: int = 1, min_confidence: float | None = None
    ) -> pd.DataFrame:
        """A row of answers for each input.

        Rows come as a DataFrame or as dicts. An image is a path, bytes, base64 or a Pillow image.
        """
        if hasattr(self._bundle, "columns"):
            inputs = pd.DataFrame([inputs] if _is_one_row(inputs) else inputs)
            found = self._rows(_titled(list(inputs.items())))
        elif isinstance(inputs, pd.DataFrame):
            found = self._images(inputs.iloc[:, 0].tolist())
        else:
            many = isinstance(inputs, Iterable) and not isinstance(inputs, str | bytes | bytearray)
            found = self._images(list(inputs) if many else [inputs])
        indexed = isinstance(inputs, pd.DataFrame | pd.Series) and not self._served
        columns = self._columns(found, top_k, min_confidence)
        frame = pd.DataFrame(columns, index=inputs.index if indexed else None)
        return (
            frame.astype(object).where(frame.notna(), None) if self._served else frame
        )  # for JSON

    def records(self, inputs: Sequence[Any]) -> list[dict[str, Any]]:
        """`predict` from a list to a list, with no DataFrame: for one input, those cost most."""
        if hasattr(self._bundle, "columns"):
            titles = dict.fromkeys(title for row in inputs for title in row)
            found = self._rows(_titled([(t, [row.get(t) for row in inputs]) for t in titles]))
        else:
            found = self._images(inputs)
        columns = self._columns(found)
        cells = ([None if v != v else v for v in c.tolist()] for c in columns.values())
        return [dict(zip(columns, row, strict=True)) for row in zip(*cells, strict=True)]

    def _columns(self, found: _Found, *options: Any) -> dict[str, NDArray[Any]]:
        ours = answers.columns(self.classes, self._bundle.calibration, *found[:2], *options)
        return ours if found.warnings is None else ours | {"warning": found.warnings}

    def _rows(self, given: Mapping[str, Any]) -> _Found:
        """From each column's cells, as a Series or a list."""
        import pyarrow as pa

        from .tables import unseen
        from .tables.cells import Sheet, plainly_typed

        def column(cells: Any) -> pa.Array:
            try:
                found = pa.array(cells, from_pandas=True)
            except (pa.ArrowException, OverflowError):  # of mixed types, or sparse
                gaps = pd.Series(cells, dtype=object).isna()
                texts = [None if gap else str(v) for v, gap in zip(cells, gaps, strict=True)]
                found = pa.array(texts, pa.string())
            return plainly_typed(found)

        matched = names.match(list(map(vars, self._bundle.columns)), list(given))
        sheet = Sheet(pa.table({title: column(given[title]) for title in matched.values()}))
        found: Predictions = self._bundle.predict(sheet, matched)
        columns = self._bundle.columns
        if self._served:
            said = unseen.by_row(columns, found.oddities, sheet, matched)
            return _Found(*found[:2], said if any(said) else None)
        odd = unseen.told(columns, unseen.tally(found.oddities, sheet, matched), sheet.rows)
        for note in (*odd.warnings, *odd.notes):
            warnings.warn(note, stacklevel=3)
        return _Found(*found[:2])

    def _images(self, images: Sequence[object]) -> _Found:
        found = _Found(np.empty((len(images), len(self.classes)), np.float32), [])
        for start in range(0, len(images), _FILES_AT_ONCE):
            files, problems = zip(
                *map(self._read, images[start : start + _FILES_AT_ONCE]), strict=True
            )
            part = self._bundle.predict(files)
            found.probabilities[start : start + len(files)] = part.probabilities
            found.errors.extend(
                ours or theirs for ours, theirs in zip(problems, part.errors, strict=True)
            )
        return found

    def _read(self, image: object) -> tuple[bytes, str | None]:
        if isinstance(image, bytes | bytearray):
            return bytes(image), None
        if hasattr(image, "getexif") and hasattr(image, "save"):
            image.save(file := io.BytesIO(), "TIFF", tiffinfo={274: image.getexif().get(274, 1)})
            return file.getvalue(), None
        if not isinstance(image, str | os.PathLike):
            return b"", _NEITHER
        try:
            if not self._served and os.path.isfile(image):  # noqa: PTH113 (Path raises on long text)
                return Path(image).read_bytes(), None
            encoded = str(image).rpartition(";base64,")[2]  # a browser sends a data: URI
            return base64.b64decode("".join(encoded.split()), validate=True), None
        except OSError as error:
            return b"", f"cannot be opened: {str(error.strerror).lower()}"
        except (binascii.Error, ValueError):
            return b"", _NO_PATHS if self._served else _NEITHER


class _ServedByMlflow(Classifier):
    def _rows(self, given: Mapping[str, Any]) -> _Found:
        """MLflow's server would keep the reason for a refusal from its caller."""
        try:
            return super()._rows(given)
        except BadInput as refusal:
            rows = len(next(iter(given.values()), ()))
            why = f"{refusal} MLflow passes on only the columns whose names match exactly."
            if not rows:  # which is also how MLflow passes on rows with none of them
                why = f"The request has no rows, or no column that is known. {why}"
            errors: list[str | None] = [why] * max(1, rows)
            return _Found(np.zeros((len(errors), len(self.classes)), np.float32), errors)


def _titled(columns: Sequence[tuple[Any, Any]]) -> dict[str, Any]:
    """Columns that are only numbered, from 0, have no header."""
    titles = [title for title, _ in columns]
    named = names.unnamed(len(titles)) if titles == list(range(len(titles))) else map(str, titles)
    return dict(zip(named, (cells for _, cells in columns), strict=True))


def _is_one_row(inputs: Any) -> bool:
    if isinstance(inputs, pd.Series):
        return True
    return isinstance(inputs, Mapping) and not any(map(pd.api.types.is_list_like, inputs.values()))
