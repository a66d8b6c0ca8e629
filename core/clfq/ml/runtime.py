"""ONNX Runtime, which on a CPU runs most networks two or three times as fast as PyTorch does.

The graph is always traced here, from weights: none that came from elsewhere is ever run.
"""

import io
import os
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

TOLERANCE = 1e-4

Run = Callable[[NDArray[Any]], NDArray[np.float32]]


class Wrapped(nn.Module):
    """A function of a network, as a module that can be traced."""

    def __init__(self, network: nn.Module, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.network, self._function = network, function
        self.eval()

    def forward(self, inputs: Tensor) -> Tensor:
        return self._function(inputs)


def traced(module: nn.Module, example: Tensor, names: tuple[str, str], any_count: bool) -> bytes:
    """By TorchScript, in a fraction of a second, where the newer exporter takes several."""
    axes = {name: {0: "count"} for name in names} if any_count else None
    file: Any = io.BytesIO()
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module,
            (example,),
            file,
            input_names=names[:1],
            output_names=names[1:],
            dynamic_axes=axes,
            dynamo=False,
        )
    return bytes(file.getbuffer())


def session(graph: bytes) -> Run:
    """It uses only the thread that calls it. A thread for each core beats splitting each input."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    loaded = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
    name = loaded.get_inputs()[0].name
    return lambda inputs: loaded.run(None, {name: inputs})[0]


def for_pixels(network: nn.Module, function: Callable[[Tensor], Tensor], size: int) -> Run | None:
    """For one image at a time, on a CPU. None unless it gives the answers that PyTorch does."""
    if not next(network.parameters()).is_cpu:
        return None
    module = Wrapped(network, lambda pixels: function(pixels.permute(0, 3, 1, 2)))
    draw = torch.Generator().manual_seed(0)
    example, other = torch.randint(0, 256, (2, 1, size, size, 3), generator=draw, dtype=torch.uint8)
    try:
        run = session(traced(module, example, ("input", "output"), any_count=False))
        found = run(other.numpy())
    except MemoryError:
        raise
    except Exception:  # an operator that ONNX lacks, a graph over 2 GB, or no ONNX Runtime here
        return None
    with torch.no_grad():
        expected = module(other).numpy()
    return (
        run
        if np.abs(found - expected).max() <= TOLERANCE * max(1, np.abs(expected).max())
        else None
    )


def warm_up() -> None:
    """Do the imports that the first model would wait for."""
    network = nn.Conv2d(3, 1, 1)
    for_pixels(network, lambda images: network(images.float()), 1)
