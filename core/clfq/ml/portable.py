"""A network as an ONNX file for other programs, with what they need to know beside it."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from . import BadInput, classifier, runtime
from .bundle import read_config
from .tables import features
from .tables.bundle import TableBundle

_PIXELS = (
    "uint8 [count, size, size, 3]: RGB, upright, on white where transparent, resized as `decoding` "
    "says. The graph does its own scaling."
)
_FEATURES = (
    "float32 [count, feature], from `columns` in their order. A number is itself, or NaN; one "
    "whose `unit` is h:mm is in seconds. "
    "A category is 0 if missing, its place in `categories` from 1 if that is at most `common`, and "
    "otherwise `common` + 1; compare in lower case. A date gives days since 1970, those days "
    "modulo 365.2425, the weekday from Monday as 0 and, unless `whole`, the hour. If `bounded`, "
    "the first is clipped to `low` and `high`, which are in seconds. Where those are under a year "
    "apart, move the date by whole years towards their middle and then clip it: that day gives the "
    "second, and the first too if the date was more than 31 days outside them."
)


def onnx_files(files: Mapping[str, bytes]) -> tuple[dict[str, bytes], float]:
    """Also how far its probabilities are from the original's, on generated inputs."""
    config, bundle = read_config(files), classifier.load(files, "cpu")
    draw = np.random.default_rng(0)
    inputs: NDArray[Any]
    if isinstance(bundle, TableBundle):
        if bundle.trees or not bundle.network:
            raise BadInput(
                "--format onnx is for networks, and this model has trees. Train with --model mlp."
            )
        used = features.used(bundle.columns)
        columns = [
            draw.integers(0, level, 66) if level else draw.uniform(column.low, column.high, 66)
            for column in used
            for level in column.levels
        ]
        inputs, scale = np.stack(columns, 1).astype(np.float32), bundle.blend["network"]
        inputs[-1, np.array(features.levels(used)) == 0] = np.nan
        about = {"features": _FEATURES, "columns": list(map(vars, used))}
    else:
        coarse = torch.tensor(draw.uniform(0, 255, (7, 3, 6, 6)))
        smooth = torch.nn.functional.interpolate(
            coarse, (bundle.decoding.size,) * 2, mode="bilinear"
        )
        inputs, scale = smooth.permute(0, 2, 3, 1).to(torch.uint8).contiguous().numpy(), 1.0
        about = {"pixels": _PIXELS, "decoding": config["decoding"]}
    network, calibration = bundle.network, bundle.calibration
    assert network

    def logits(batch: Tensor) -> Tensor:
        found: Tensor = network(batch.permute(0, 3, 1, 2) if batch.ndim == 4 else batch) * scale
        return found

    prior = torch.tensor(calibration.prior or 0.0)
    module = runtime.Wrapped(
        network, lambda batch: (logits(batch) / calibration.temperature + prior).softmax(1)
    )
    with torch.no_grad():
        expected = calibration.probabilities(logits(torch.tensor(inputs[2:])).numpy())
    try:
        graph = runtime.traced(
            module, torch.tensor(inputs[:2]), (next(iter(about)), "probabilities"), any_count=True
        )
        gap = float(np.abs(runtime.session(graph)(inputs[2:]) - expected).max())
    except Exception as error:  # the exporter and the runtime have exceptions of their own
        raise BadInput(
            f"This network cannot be exported: {str(error).splitlines()[0][:200]}"
        ) from None
    if not gap <= runtime.TOLERANCE:
        raise BadInput(
            f"The exported network's answers differ by {gap:.1g}, so it was not written."
        )
    rule = {"rarity": calibration.rarity, "thresholds": calibration.thresholds}
    described = json.dumps(
        {"classes": bundle.classes, **about, **rule}, indent=2, ensure_ascii=False
    )
    return {"model.onnx": graph, "model.json": described.encode()}, gap
