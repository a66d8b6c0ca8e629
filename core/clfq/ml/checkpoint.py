"""A learner's state as one safetensors file, which holds no code."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from . import check_format
from .learner import Learner, Position

FORMAT = 1


def from_json(value: Any) -> Tensor:
    return torch.frombuffer(bytearray(json.dumps(value).encode()), dtype=torch.uint8)


def to_json(tensor: Tensor) -> Any:
    return json.loads(tensor.numpy().tobytes())


def copied(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """As safetensors needs them, and out of training's reach."""
    flat = torch.contiguous_format
    return {name: t.to("cpu", copy=True, memory_format=flat) for name, t in tensors.items()}


def snapshot(learner: Learner, **notes: Any) -> dict[str, Tensor]:
    """This is the only part of saving that pauses training."""
    state = {"format": FORMAT, "position": asdict(learner.position), "notes": notes}
    return copied(learner.state() | {"state": from_json(state)})


def dump(tensors: dict[str, Tensor]) -> bytes:
    return safetensors.torch.save(tensors)


def load(data: bytes) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """A snapshot, and the notes that were taken with it."""
    tensors = safetensors.torch.load(data)
    state = to_json(tensors["state"])
    check_format("The checkpoint", state["format"], FORMAT)
    return tensors, state["notes"]


def restore(learner: Learner, tensors: dict[str, Tensor]) -> None:
    """Put the learner where the snapshot was taken."""
    learner.position = Position(**to_json(tensors["state"])["position"])
    learner.restore(tensors)
