"""CUDA graphs: a step's hundreds of small kernels, launched as one."""

import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

_WARM_UP = 2  # ordinary steps at each shape: one makes the optimiser's state, and one is watched

Step = Callable[..., None]


class Replayed:
    """Calls `step`, and then replays it for each size and shape of input that keeps coming.

    A replay repeats the kernels and none of the Python, so `step` is given its numbers as tensors,
    and must leave its results in tensors that outlive it.
    """

    def __init__(self, step: Step) -> None:
        self._step = step
        self._seen: Counter[tuple[int, ...]] = Counter()
        self._captured: dict[tuple[int, ...], tuple[torch.cuda.CUDAGraph, Sequence[Tensor]]] = {}
        self._stream = torch.cuda.Stream()
        self._pool = torch.cuda.graph_pool_handle()  # one step ends before the next begins
        self._waits = False

    def __call__(self, size: int, inputs: Tensor, *others: Tensor | float) -> None:
        if self._waits:
            return self._step(size, inputs, *others)
        key, number = (size, *inputs.shape), partial(torch.full, (), device=inputs.device)
        given = [inputs, *(v if isinstance(v, Tensor) else number(v) for v in others)]
        self._seen[key] += 1
        if self._seen[key] <= _WARM_UP:
            return self._warm_up(size, given, watched=self._seen[key] == _WARM_UP)
        if key not in self._captured:
            self._captured[key] = self._capture(size, given)
        graph, fixed = self._captured[key]
        for place, value in zip(fixed, given, strict=True):
            place.copy_(value)
        return graph.replay()

    def _warm_up(self, size: int, given: Sequence[Tensor], watched: bool) -> None:
        """On the stream of the capture. A network that waits for the card cannot be captured."""
        self._stream.wait_stream(torch.cuda.current_stream())
        try:
            with torch.cuda.stream(self._stream), warnings.catch_warnings(record=True) as said:
                warnings.simplefilter("always")
                torch.cuda.set_sync_debug_mode("warn" if watched else "default")
                self._step(size, *given)
        finally:
            torch.cuda.set_sync_debug_mode("default")
            torch.cuda.current_stream().wait_stream(self._stream)
        self._waits = any("called a synchronizing" in str(warning.message) for warning in said)

    def _capture(
        self, size: int, given: Sequence[Tensor]
    ) -> tuple[torch.cuda.CUDAGraph, Sequence[Tensor]]:
        graph, fixed = torch.cuda.CUDAGraph(), [value.clone() for value in given]
        # Another thread may be pinning the next batches meanwhile.
        with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
            self._step(size, *fixed)
        return graph, fixed
