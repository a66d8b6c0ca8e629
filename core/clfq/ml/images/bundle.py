"""A model of images as one bundle: weights, classes, preprocessing and calibration."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import numpy as np
import safetensors.torch
import torch
from torch import nn

from .. import BUNDLE_WEIGHTS, checkpoint, devices, inference
from ..answers import Calibration
from ..bundle import Predictions, dump_config, read_config
from ..layers import Layers
from .cnn import Cnn
from .decode import Decoding, decode_all
from .transfer import Transfer

_NETWORKS: dict[str, type[nn.Module]] = {"cnn": Cnn, "layers": Layers, "transfer": Transfer}
_LIBRARIES = ("imagecodecs", "pi-heif", "pillow", "tifffile", "torch")
_PIXELS_AT_ONCE = 2**25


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
        found = Predictions(np.full((len(files), len(self.classes)), np.nan, np.float32), [])
        device = next(self.network.parameters()).device
        step = max(1, _PIXELS_AT_ONCE // self.decoding.size**2)
        for start in range(0, len(files), step):
            part = files[start : start + step]
            decoded = decode_all(part, self.decoding.at_frame(frame), torch.get_num_threads(), tick)
            images = torch.from_numpy(decoded.pixels).to(device).permute(0, 3, 1, 2)
            logits = inference.outputs(self.network, images.__getitem__, len(part), tick)
            found.probabilities[start : start + step] = self.calibration.probabilities(
                logits.numpy()
            )
            found.errors.extend(decoded.errors)
        found.probabilities[[error is not None for error in found.errors]] = np.nan
        return found
