"""What the hardware is good at, and how it says that it is full."""

import torch


def chosen(device: torch.device | str | None) -> torch.device:
    """The GPU, if there is one and nothing else is asked for."""
    return torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))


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
