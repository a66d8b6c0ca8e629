"""A model as one bundle: weights, classes, preprocessing and calibration."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from importlib.metadata import PackageNotFoundError, version
from typing import Any, NamedTuple, Self

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray
from torch import nn

from . import BUNDLE_CONFIG, BUNDLE_WEIGHTS, check_format, inference
from .answers import Calibration
from .images.cnn import Cnn
from .images.decode import Decoding, decode_all
from .images.layers import Layers
from .images.transfer import Transfer

FORMAT = 1
_NETWORKS: dict[str, type[nn.Module]] = {"cnn": Cnn, "layers": Layers, "transfer": Transfer}
_LIBRARIES = (
    "imagecodecs",
    "numpy",
    "pandas",
    "pi-heif",
    "pillow",
    "safetensors",
    "tifffile",
    "torch",
)
_PIXELS_AT_ONCE = 2**25


class Predictions(NamedTuple):
    probabilities: NDArray[np.float32]  # [input, class]; NaN where there is an error
    errors: list[str | None]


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


def _libraries(architecture: Mapping[str, Any]) -> dict[str, str]:
    """What inference needs, without local suffixes such as +cu128 that no index knows."""
    found = {}
    for name in (*_LIBRARIES, *(("timm", "torchvision") if "library" in architecture else ())):
        with suppress(PackageNotFoundError):
            found[name] = version(name).partition("+")[0]
    return found


@dataclass
class Bundle:
    classes: list[str]
    decoding: Decoding
    architecture: dict[str, Any]
    network: nn.Module
    calibration: Calibration = field(default_factory=Calibration)

    @classmethod
    def load(cls, files: Mapping[str, bytes], device: torch.device) -> Self:
        config = json.loads(files[BUNDLE_CONFIG])
        check_format("The model", config["format"], FORMAT)
        classes, architecture = config["classes"], config["architecture"]
        network = build(architecture, len(classes), device)
        network.load_state_dict(safetensors.torch.load(files[BUNDLE_WEIGHTS]))
        decoding = Decoding(**config["decoding"])
        return cls(classes, decoding, architecture, network, Calibration(**config["calibration"]))

    def dump(self) -> dict[str, bytes]:
        config = {
            "format": FORMAT,
            "classes": self.classes,
            "decoding": asdict(self.decoding),
            "architecture": self.architecture,
            "calibration": asdict(self.calibration),
            "libraries": _libraries(self.architecture),
        }
        weights = {
            k: v.to("cpu", copy=True, memory_format=torch.contiguous_format)
            for k, v in self.network.state_dict().items()
        }
        return {
            BUNDLE_CONFIG: json.dumps(config, indent=2, ensure_ascii=False).encode(),
            BUNDLE_WEIGHTS: safetensors.torch.save(weights),
        }

    def predict(
        self, files: Sequence[bytes], tick: Callable[[], None] = lambda: None
    ) -> Predictions:
        """From image files' bytes to probabilities."""
        found = Predictions(np.full((len(files), len(self.classes)), np.nan, np.float32), [])
        device = next(self.network.parameters()).device
        step = max(1, _PIXELS_AT_ONCE // self.decoding.size**2)
        for start in range(0, len(files), step):
            part = files[start : start + step]
            decoded = decode_all(part, self.decoding, torch.get_num_threads(), tick)
            images = torch.from_numpy(decoded.pixels).to(device).permute(0, 3, 1, 2)
            logits = inference.outputs(self.network, images.__getitem__, len(part), tick)
            found.probabilities[start : start + step] = self.calibration.probabilities(
                logits.numpy()
            )
            found.errors.extend(decoded.errors)
        found.probabilities[[error is not None for error in found.errors]] = np.nan
        return found
