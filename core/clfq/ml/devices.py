"""What the hardware is good at, and how it says that it is full."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import torch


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


@contextmanager
def one_thread() -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def fast_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware has it; elsewhere it would be emulated, and slower."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def is_out_of_memory(error: BaseException) -> bool:
    """Only CUDA's allocator raises a class of its own."""
    signs = (
        "out of memory",
        "can't allocate memory",
        "bad_alloc",
        "ALLOC_FAILED",
        "not create a primitive",
    )
    said = isinstance(error, RuntimeError) and any(sign in str(error) for sign in signs)
    return said or isinstance(error, MemoryError | torch.OutOfMemoryError)
