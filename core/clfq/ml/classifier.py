"""A bundle as a classifier in this process. The MLflow model and `clfq.load_model` are this."""

import base64
import binascii
import io
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from . import BadInput, answers
from .bundle import Predictions, read_config, read_folder

if TYPE_CHECKING:
    from .images.bundle import ImageBundle
    from .tables.bundle import TableBundle

_FILES_AT_ONCE = 512
_NEITHER = "neither an image file's path nor an image in base64"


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
        more: dict[str, NDArray[Any]] = {}
        if hasattr(self._bundle, "columns"):
            inputs = pd.DataFrame([inputs] if _is_one_row(inputs) else inputs)
            found, more = self._rows(inputs)
        elif isinstance(inputs, pd.DataFrame):
            found = self._images(inputs.iloc[:, 0].tolist())
        else:
            many = isinstance(inputs, Iterable) and not isinstance(inputs, str | bytes | bytearray)
            found = self._images(list(inputs) if many else [inputs])
        columns = answers.columns(
            self.classes, self._bundle.calibration, *found[:2], top_k, min_confidence
        )
        columns |= more
        indexed = isinstance(inputs, pd.DataFrame | pd.Series) and not self._served
        frame = pd.DataFrame(columns, index=inputs.index if indexed else None)
        return (
            frame.astype(object).where(frame.notna(), None) if self._served else frame
        )  # for JSON

    def _rows(self, frame: pd.DataFrame) -> tuple[Predictions, dict[str, NDArray[Any]]]:
        """Also a column of warnings, if a caller over HTTP would see them no other way."""
        import pyarrow as pa

        from .tables import names, unseen
        from .tables.cells import Sheet, plainly_typed

        def column(series: pd.Series) -> pa.Array:
            try:
                found = pa.array(series, from_pandas=True)
            except (pa.ArrowException, OverflowError):  # of mixed types, or sparse
                found = pa.array(
                    [None if gap else str(v) for v, gap in zip(series, series.isna(), strict=True)],
                    pa.string(),
                )
            return plainly_typed(found)

        numbered = frame.columns.equals(pd.RangeIndex(frame.shape[1]))
        titles = names.unnamed(frame.shape[1]) if numbered else list(map(str, frame.columns))
        matched = names.match(list(map(vars, self._bundle.columns)), titles)
        series = dict(zip(titles, (series for _, series in frame.items()), strict=True))
        sheet = Sheet(pa.table({title: column(series[title]) for title in matched.values()}))
        found: Predictions = self._bundle.predict(sheet, matched)
        columns = self._bundle.columns
        if self._served:
            said = unseen.by_row(columns, found.oddities, sheet, matched)
            return found, {"warning": said} if any(said) else {}
        odd = unseen.told(columns, unseen.tally(found.oddities, sheet, matched), sheet.rows)
        for note in (*odd.warnings, *odd.notes):
            warnings.warn(note, stacklevel=3)
        return found, {}

    def _images(self, images: Sequence[object]) -> Predictions:
        found = Predictions(np.empty((len(images), len(self.classes)), np.float32), [])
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
            return b"", "a served model takes images in base64" if self._served else _NEITHER


class _ServedByMlflow(Classifier):
    def _rows(self, frame: pd.DataFrame) -> tuple[Predictions, dict[str, NDArray[Any]]]:
        """MLflow's server would keep the reason for a refusal from its caller."""
        try:
            return super()._rows(frame)
        except BadInput as refusal:
            rows = max(1, len(frame))
            why = f"{refusal} MLflow passes on only the columns whose names match exactly."
            if frame.empty:  # which is also how MLflow passes on rows with none of them
                why = f"The request has no rows, or no column that is known. {why}"
            return Predictions(np.zeros((rows, len(self.classes)), np.float32), [why] * rows), {}


def _is_one_row(inputs: Any) -> bool:
    if isinstance(inputs, pd.Series):
        return True
    return isinstance(inputs, Mapping) and not any(map(pd.api.types.is_list_like, inputs.values()))
