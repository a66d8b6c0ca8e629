"""The MLflow model: MLflow imports this from the model's own code, and calls `_load_pyfunc`."""

import base64
import binascii
import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from . import BUNDLE_FILES, answers
from .bundle import Bundle

_FILES_AT_ONCE = 256
_NEITHER = "neither an image file's path nor an image in base64"


def _load_pyfunc(folder: str) -> "Classifier":
    files = {name: Path(folder, name).read_bytes() for name in BUNDLE_FILES}
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    # `mlflow models serve` sets this. Its callers must not be able to read the server's files.
    served = "__pyfunc_model_path__" in os.environ
    return Classifier(Bundle.load(files, device), read_paths=not served)


class Classifier:
    def __init__(self, bundle: Bundle, read_paths: bool) -> None:
        self._bundle = bundle
        self._read_paths = read_paths

    def predict(self, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        """One row for each image in the first column: a path, bytes, or bytes in base64."""
        images = model_input.iloc[:, 0].tolist()
        probabilities = np.empty((len(images), len(self._bundle.classes)), np.float32)
        errors: list[str | None] = []
        for start in range(0, len(images), _FILES_AT_ONCE):
            files, problems = zip(
                *map(self._read, images[start : start + _FILES_AT_ONCE]), strict=True
            )
            found = self._bundle.predict(files)
            probabilities[start : start + len(files)] = found.probabilities
            errors += [ours or theirs for ours, theirs in zip(problems, found.errors, strict=True)]
        columns = answers.columns(
            self._bundle.classes, self._bundle.calibration, probabilities, errors
        )
        return pd.DataFrame(columns, index=model_input.index)

    def _read(self, image: object) -> tuple[bytes, str | None]:
        if isinstance(image, bytes | bytearray):
            return bytes(image), None
        if not isinstance(image, str | os.PathLike):
            return b"", _NEITHER
        try:
            if self._read_paths and os.path.isfile(image):  # noqa: PTH113 (Path raises on long text)
                return Path(image).read_bytes(), None
            return base64.b64decode("".join(str(image).split()), validate=True), None
        except OSError as error:
            return b"", f"cannot be opened: {str(error.strerror).lower()}"
        except (binascii.Error, ValueError):
            return b"", _NEITHER if self._read_paths else "a served model takes images in base64"
