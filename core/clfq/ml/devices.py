"""What the hardware is good at, and how it says that it is full."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor, nn


def chosen(device: torch.device | str | None) -> torch.device:
    """The GPU, if there is one and nothing else is asked for."""
    return torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))


def in_threads(work: Callable[[int], None], count: int, threads: int) -> None:
    """Call `work` with each number below `count`. torch uses only the thread that calls it."""
    numbers = iter(range(count))

    def worker(_: int) -> None:
        torch.set_num_threads(1)
        for number in numbers:
            work(number)

    with one_thread():
        if min(threads, count) <= 1:
            return worker(0)
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(worker, range(min(threads, count))))
    return None


def ahead[T, R](work: Callable[[T], R], items: Iterable[T], depth: int) -> Iterator[R]:
    """Each item's result in turn, while threads work on the next few."""
    if not depth:
        yield from map(work, items)
        return
    with ThreadPoolExecutor(depth) as pool:
        coming: deque[Future[R]] = deque()
        for item in items:
            coming.append(pool.submit(work, item))
            if len(coming) > depth:
                yield coming.popleft().result()
        while coming:
            yield coming.popleft().result()


_changing = threading.Lock()
_usual: list[int] = []  # the number of threads, once for each `one_thread` block under way


def usual_threads() -> int:
    """torch's setting is partly the whole process's, so another thread's block would hide it."""
    return (_usual[:1] or [torch.get_num_threads()])[0]


@contextmanager
def one_thread() -> Iterator[None]:
    with _changing:
        _usual.append(usual_threads())
        torch.set_num_threads(1)
    try:
        yield
    finally:
        with _changing:
            torch.set_num_threads(_usual.pop())


def fast_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware has it; elsewhere it would be emulated, and slower."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


@contextmanager
def quick_products() -> Iterator[None]:
    """TF32 for a GPU's matrix products, as its convolutions have by default."""
    matmul = torch.backends.cuda.matmul
    usual, matmul.fp32_precision = matmul.fp32_precision, "tf32"
    try:
        yield
    finally:
        matmul.fp32_precision = usual


@contextmanager
def sparing_depthwise(network: nn.Module) -> Iterator[None]:
    """On a CPU, oneDNN has quick bfloat16 gradients for only the plainest depthwise convolution.

    The others take up to 100 times as long as in float32, so within this block they run in that.
    """

    def in_float32(forward: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
        with torch.autocast("cpu", enabled=False):
            return forward(inputs.float()).to(inputs.dtype)

    slow = [
        layer
        for layer in network.modules()
        if isinstance(layer, nn.Conv2d)
        and layer.weight.is_cpu
        and 1 < layer.groups == layer.in_channels
        if (layer.kernel_size, layer.stride) != ((3, 3), (1, 1))
    ]
    for layer in slow:
        vars(layer)["forward"] = partial(in_float32, layer.forward)
    try:
        yield
    finally:
        for layer in slow:
            del layer.forward


def is_out_of_memory(error: BaseException) -> bool:
    """Only CUDA's allocator raises a class of its own."""
    signs = (
        "out of memory",
        "can't allocate memory",
        "bad_alloc",
        "ALLOC_FAILED",
        "not create a primitive",
        "unable to find an engine",  # cuDNN's, when none of them has room for its workspace
    )
    said = isinstance(error, RuntimeError) and any(sign in str(error) for sign in signs)
    return said or isinstance(error, MemoryError | torch.OutOfMemoryError)
