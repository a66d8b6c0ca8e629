"""A model of images as one bundle: weights, classes, preprocessing and calibration."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
import safetensors.torch
import torch
from torch import nn

from .. import BUNDLE_WEIGHTS, checkpoint, devices, inference, runtime
from ..answers import Calibration
from ..bundle import Predictions, dump_config, read_config
from ..layers import Layers
from .card import Decoder
from .cnn import Cnn
from .decode import Decoding, decode_all
from .transfer import Transfer

_NETWORKS: dict[str, type[nn.Module]] = {"cnn": Cnn, "layers": Layers, "transfer": Transfer}
_LIBRARIES = (
    "imagecodecs",
    "onnx",
    "onnxruntime",
    "pi-heif",
    "pillow",
    "simplejpeg",
    "tifffile",
    "torch",
)
_PIXELS_AT_ONCE = 2**25
_TURN = 8  # images that a thread decodes and then runs, so each task keeps the cache for a while
_WORTH_TRACING = 64  # images


def build(
    architecture: Mapping[str, Any],
    classes: int,
    device: torch.device,
    weights: bytes | None = None,
) -> nn.Module:
    """A new network. `weights` are a backbone's."""
    shape = {key: value for key, value in architecture.items() if key != "name"}
    network = _NETWORKS[architecture["name"]](
        classes, **shape, **{"weights": weights} if weights else {}
    )
    return network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload,no-any-return]


@dataclass
class ImageBundle:
    classes: list[str]
    decoding: Decoding
    architecture: dict[str, Any]
    network: nn.Module
    calibration: Calibration = field(default_factory=Calibration)
    _asked: int = 0

    @classmethod
    def load(cls, files: Mapping[str, bytes], device: torch.device | str | None) -> Self:
        config = read_config(files)
        classes, architecture = config["classes"], config["architecture"]
        network = build(architecture, len(classes), devices.chosen(device))
        network.load_state_dict(safetensors.torch.load(files[BUNDLE_WEIGHTS]))
        decoding = Decoding(**config["decoding"])
        return cls(classes, decoding, architecture, network, Calibration(**config["calibration"]))

    def dump(self) -> dict[str, bytes]:
        libraries = (*_LIBRARIES, *(("timm", "torchvision") * ("library" in self.architecture)))
        shape = {"decoding": asdict(self.decoding), "architecture": self.architecture}
        weights = checkpoint.dump(checkpoint.copied(self.network.state_dict()))
        return dump_config(self.classes, self.calibration, libraries, **shape) | {
            BUNDLE_WEIGHTS: weights
        }

    def predict(
        self,
        files: Sequence[bytes],
        tick: Callable[[], None] = lambda: None,
        frame: int | str | None = None,
    ) -> Predictions:
        """From image files' bytes to probabilities."""
        how, threads = self.decoding.at_frame(frame), devices.usual_threads()
        logits = np.zeros((len(files), len(self.classes)), np.float32)
        errors: list[str | None] = [None] * len(files)
        self._asked += len(files)
        if self._asked >= _WORTH_TRACING and (run := self._quick):

            def turn(number: int) -> None:
                part = slice(number * _TURN, (number + 1) * _TURN)
                decoded = decode_all(files[part], how, tick=tick, for_model=True)
                logits[part], errors[part] = (
                    [run(p[None])[0] for p in decoded.pixels],
                    decoded.errors,
                )

            devices.in_threads(turn, math.ceil(len(files) / _TURN), threads)
        else:
            step, decoder = max(1, _PIXELS_AT_ONCE // how.size**2), self._decoder
            parts = [slice(start, start + step) for start in range(0, len(files), step)]
            overlap = decoder.device.type == "cuda" and len(parts) > 1
            coming = devices.ahead(
                lambda part: decoder(list(files[part]), how, tick), parts, overlap
            )
            for part, (images, errors[part]) in zip(parts, coming, strict=True):
                logits[part] = inference.outputs(
                    self.network, images.__getitem__, len(images), tick
                ).numpy()
        probabilities = self.calibration.probabilities(logits)
        probabilities[[error is not None for error in errors]] = np.nan
        return Predictions(probabilities, errors)

    @cached_property
    def _decoder(self) -> Decoder:
        return Decoder(next(self.network.parameters()).device)

    @cached_property
    def _quick(self) -> runtime.Run | None:
        return runtime.for_pixels(self.network, self.network, self.decoding.size)
