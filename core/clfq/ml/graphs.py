"""CUDA graphs: a step's hundreds of small kernels, launched as one."""

import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

_WARM_UP = 3  # ordinary steps at each shape, in which cuDNN picks its kernels

Passes = Callable[..., Tensor]  # forward and backward


class _Captured(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: Sequence[Tensor]
    output: Tensor
    gradients: Sequence[Tensor | None]


class Replayed:
    """Calls `passes`, and then replays it for each shape of input that keeps coming.

    The gradients must be None before each call: a replay overwrites them, and does not add.
    """

    def __init__(self, network: nn.Module, passes: Passes) -> None:
        self._weights, self._passes = list(network.parameters()), passes
        self._seen: Counter[torch.Size] = Counter()
        self._captured: dict[torch.Size, _Captured] = {}
        self._stream = torch.cuda.Stream()
        self._pool = torch.cuda.graph_pool_handle()  # one step ends before the next begins
        self._waits = False

    def __call__(self, *inputs: Tensor) -> Tensor:
        shape = inputs[0].shape
        self._seen[shape] += 1
        if self._waits:
            return self._passes(*inputs)
        if self._seen[shape] <= _WARM_UP:
            return self._warm_up(inputs, watched=self._seen[shape] == _WARM_UP)
        if shape not in self._captured:
            self._captured[shape] = self._capture(inputs)
        captured = self._captured[shape]
        for fixed, given in zip(captured.inputs, inputs, strict=True):
            fixed.copy_(given)
        captured.graph.replay()
        for weight, gradient in zip(self._weights, captured.gradients, strict=True):
            weight.grad = gradient
        return captured.output

    def _warm_up(self, inputs: Sequence[Tensor], watched: bool) -> Tensor:
        """On the stream of the capture. A network that waits for the card cannot be captured."""
        self._stream.wait_stream(torch.cuda.current_stream())
        try:
            with torch.cuda.stream(self._stream), warnings.catch_warnings(record=True) as said:
                warnings.simplefilter("always")
                torch.cuda.set_sync_debug_mode("warn" if watched else "default")
                output = self._passes(*inputs)
        finally:
            torch.cuda.set_sync_debug_mode("default")
            torch.cuda.current_stream().wait_stream(self._stream)
        self._waits = any("called a synchronizing" in str(warning.message) for warning in said)
        return output

    def _capture(self, inputs: Sequence[Tensor]) -> _Captured:
        graph, fixed = torch.cuda.CUDAGraph(), [given.clone() for given in inputs]
        # Another thread may be pinning the next batches meanwhile.
        with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
            output = self._passes(*fixed)
        return _Captured(graph, fixed, output, [weight.grad for weight in self._weights])
