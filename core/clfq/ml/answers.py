"""The columns of a prediction, the same from a batch job and from the MLflow model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray


def columns(
    classes: Sequence[str], probabilities: NDArray[np.float32], errors: Sequence[str | None]
) -> dict[str, NDArray[Any]]:
    """A row with an error has None for its prediction, and NaN for its numbers."""
    failed = np.array([error is not None for error in errors], bool)
    rounded = np.where(failed[:, None], np.nan, probabilities.astype(np.float64).round(6))
    names = np.array(classes, object)[probabilities.argmax(1)]
    names[failed] = None
    return {
        "prediction": names,
        "confidence": rounded.max(1),
        **{f"p_{name}": rounded[:, number] for number, name in enumerate(classes)},
        "error": np.array(errors, object),
    }
