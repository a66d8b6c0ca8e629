"""A trainer's state as one safetensors file, which holds no code."""

import json
from dataclasses import asdict
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from . import check_format
from .training import Position, Trainer

FORMAT = 1


def snapshot(trainer: Trainer, **notes: Any) -> dict[str, Tensor]:
    """A copy that training cannot change. This is the only part of saving that pauses it."""
    state = {"format": FORMAT, "position": asdict(trainer.position), "notes": notes}
    tensors = {
        "state": torch.frombuffer(bytearray(json.dumps(state).encode()), dtype=torch.uint8),
        "sums": trainer.sums,
        "belief": trainer.belief,
        **{f"network/{name}": value for name, value in trainer.network.state_dict().items()},
        **{f"best/{name}": value for name, value in trainer.best.items()},
    }
    for number, optimiser in enumerate(trainer.optimisers):
        for index, entries in optimiser.state_dict()["state"].items():
            tensors |= {f"optimiser/{number}/{index}/{k}": value for k, value in entries.items()}
    flat = torch.contiguous_format
    return {name: t.to("cpu", copy=True, memory_format=flat) for name, t in tensors.items()}


def dump(tensors: dict[str, Tensor]) -> bytes:
    return safetensors.torch.save(tensors)


def load(data: bytes) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """A snapshot, and the notes that were taken with it."""
    tensors = safetensors.torch.load(data)
    state = _state(tensors)
    check_format("The checkpoint", state["format"], FORMAT)
    return tensors, state["notes"]


def _state(tensors: dict[str, Tensor]) -> Any:
    return json.loads(tensors["state"].numpy().tobytes())


def restore(trainer: Trainer, tensors: dict[str, Tensor]) -> None:
    """Put the trainer where the snapshot was taken."""

    def under(prefix: str) -> dict[str, Tensor]:
        return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}

    trainer.position = Position(**_state(tensors)["position"])
    trainer.sums.copy_(tensors["sums"])
    trainer.belief.copy_(tensors["belief"])
    trainer.network.load_state_dict(under("network/"))
    trainer.best = under("best/")
    for number, optimiser in enumerate(trainer.optimisers):
        weights = [weight for group in optimiser.param_groups for weight in group["params"]]
        entries: dict[int, dict[str, Tensor]] = {}
        for name, value in under(f"optimiser/{number}/").items():
            index, key = name.split("/")
            weight = weights[int(index)]
            if value.shape == weight.shape:  # fused kernels need it laid out as the weight is
                value = torch.empty_like(weight).copy_(value)
            entries.setdefault(int(index), {})[key] = value
        optimiser.load_state_dict(optimiser.state_dict() | {"state": entries})
