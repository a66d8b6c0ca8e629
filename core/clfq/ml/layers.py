"""A network from a recipe's list of layers."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from . import BadInput


def _modules(layer: Mapping[str, Any], shape: torch.Size, classes: int) -> list[nn.Module]:
    """One layer's modules, for an input of this shape."""
    match layer["type"]:
        case "conv":
            kernel, stride = layer["kernel"], layer["stride"]
            convolution = nn.Conv2d(shape[1], layer["filters"], kernel, stride)
            if layer["padding"] == "valid":
                return [convolution]
            # "same" as Keras has it: an odd pixel goes right and below.
            total = max(0, (math.ceil(shape[2] / stride) - 1) * stride + kernel - shape[2])
            return [nn.ZeroPad2d((total // 2, total - total // 2) * 2), convolution]
        case "maxpool":
            return [nn.MaxPool2d(layer["size"])]
        case "globalpool":
            return [nn.AdaptiveAvgPool2d(1), nn.Flatten()]
        case "batchnorm":
            return [(nn.BatchNorm2d if len(shape) == 4 else nn.BatchNorm1d)(shape[1])]
        case "dropout":
            return [nn.Dropout(layer["rate"])]
        case "relu":
            return [nn.ReLU()]
    units = layer.get("units") or (1 if layer["activation"] == "sigmoid" else classes)
    return [nn.Flatten(), nn.Linear(shape[1:].numel(), units)]


class Layers(nn.Module):
    """Takes a vector as it is, or pixels from 0 to 255, which it scales to 0..1."""

    def __init__(
        self, classes: int, shape: Sequence[int], layers: Sequence[Mapping[str, Any]], init: str
    ) -> None:
        super().__init__()
        self._sigmoid = layers[-1].get("activation") == "sigmoid"
        if self._sigmoid and classes != 2:
            raise BadInput(f'A sigmoid output tells 2 classes apart, not {classes}. Use "softmax".')
        modules: list[nn.Module] = []
        probe = torch.zeros(1, *shape)
        for number, layer in enumerate(layers, 1):
            try:
                added = nn.Sequential(*_modules(layer, probe.shape, classes)).eval()
                probe = added(probe).detach()
            except (RuntimeError, IndexError, ValueError) as error:
                found = "x".join(map(str, probe.shape[1:]))
                cause = f" at --size {shape[-1]}" if shape[1:] else " numbers from a table"
                raise BadInput(
                    f"Layer {number} ({layer['type']}) cannot take its input, which is "
                    f"{found}{cause}."
                ) from error
            # Pooling before a ReLU gives the same numbers for a quarter of the work.
            if layer["type"] == "maxpool" and modules and isinstance(modules[-1], nn.ReLU):
                modules[-1:-1] = added
            else:
                modules += added
        self.layers = nn.Sequential(*modules)
        for module in modules if init != "torch" else []:
            if isinstance(module, nn.Conv2d | nn.Linear) and module.bias is not None:
                if init == "glorot":
                    nn.init.xavier_uniform_(module.weight)
                else:
                    nn.init.uniform_(module.weight, -0.05, 0.05)
                nn.init.zeros_(module.bias)

    def forward(self, inputs: Tensor, mirrored: Tensor | None = None) -> Tensor:
        if inputs.ndim == 4:
            inputs = (inputs / 255).contiguous(memory_format=torch.channels_last)
        logits: Tensor = self.layers(inputs)
        # Softmax over (0, z) is the sigmoid of z, and its cross-entropy the binary one.
        return functional.pad(logits, (1, 0)).float() if self._sigmoid else logits.float()
