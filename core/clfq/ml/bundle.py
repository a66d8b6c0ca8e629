"""What every model's bundle has, whether it takes images or rows. Nothing here imports torch."""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from . import BUNDLE_CONFIG, BUNDLE_FILES, BUNDLE_SEEN, check_format
from .answers import Calibration

if TYPE_CHECKING:
    from .tables.columns import Oddities

FORMAT = 1


class Predictions(NamedTuple):
    probabilities: NDArray[np.float32]  # [input, class]; NaN where there is an error
    errors: list[str | None]
    oddities: "dict[str, Oddities]" = {}  # by column


def read_folder(folder: str) -> dict[str, bytes]:
    paths = (Path(folder, name) for name in BUNDLE_FILES)
    return {path.name: path.read_bytes() for path in paths if path.exists()}


def read_config(files: Mapping[str, bytes]) -> dict[str, Any]:
    config: dict[str, Any] = json.loads(files[BUNDLE_CONFIG])
    check_format("The model", config["format"], FORMAT)
    return config


def dump_config(
    classes: Sequence[str], calibration: Calibration, libraries: Iterable[str], **more: Any
) -> dict[str, bytes]:
    versions = {}
    for name in sorted({"numpy", "pandas", "safetensors", *libraries}):
        with suppress(PackageNotFoundError):  # no index knows a local suffix such as +cu128
            versions[name] = version(name).partition("+")[0]
    config = {"format": FORMAT, "classes": classes, **more}
    config |= {"calibration": asdict(calibration), "libraries": versions}
    return {BUNDLE_CONFIG: json.dumps(config, indent=2, ensure_ascii=False).encode()}


def dump_seen(hashes: Mapping[str, NDArray[np.uint64]]) -> dict[str, bytes]:
    """The inputs of train and val, by which an evaluation knows them."""
    return {BUNDLE_SEEN: safetensors.numpy.save({k: np.unique(v) for k, v in hashes.items()})}


def read_seen(files: Mapping[str, bytes]) -> dict[str, NDArray[np.uint64]]:
    return safetensors.numpy.load(files[BUNDLE_SEEN]) if BUNDLE_SEEN in files else {}
