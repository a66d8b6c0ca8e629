"""Running a network over many inputs, in batches that fit."""

from collections.abc import Callable
from contextlib import nullcontext

import torch
from torch import Tensor, nn

from .devices import is_out_of_memory, quick_products

_CPU_VALUES = 2**19  # a batch whose activations stay in the processor's cache
_GPU_VALUES = 2**25


@torch.inference_mode()
def outputs(
    network: Callable[[Tensor], Tensor],
    inputs: Callable[[Tensor], Tensor],
    count: int,
    tick: Callable[[], None] = lambda: None,
) -> Tensor:
    """The outputs, on the CPU, for `inputs(index)` of each index below `count`."""
    if isinstance(network, nn.Module):
        network.eval()
    first = inputs(torch.arange(1))
    batch_size = max(1, (_CPU_VALUES if first.is_cpu else _GPU_VALUES) // max(first.numel(), 128))
    found, done = torch.empty(0), 0
    while done < count:
        tick()
        try:
            with quick_products() if first.is_cuda and first.ndim == 4 else nullcontext():
                part = network(inputs(torch.arange(done, min(count, done + batch_size))))
        except (RuntimeError, MemoryError) as error:
            if batch_size == 1 or not is_out_of_memory(error):
                raise
            batch_size //= 2
        else:
            # Were each small part kept, it would stop the heap from reusing its batch's memory.
            found = found if done else part.new_empty((count, *part.shape[1:]))
            found[done : done + batch_size] = part
            done += batch_size
    return found.cpu()
