"""timm's and torchvision's classifiers by name, without their last layer, and their weights."""

import difflib
import io
import os
from functools import cache, partial
from typing import Any, NamedTuple

import safetensors.torch
import torch
from torch import Tensor, nn

from .. import BadInput


class NoHub(OSError):
    """The weights exist, but this machine cannot download them."""


class Backbone(NamedTuple):
    library: str
    model: str
    size: int  # that it was trained at
    mean: list[float]
    deviation: list[float]
    pretrained: bool

    def architecture(self, size: int) -> dict[str, Any]:
        """How a bundle describes this backbone with a new head."""
        fields = self._replace(size=size)._asdict()
        return {"name": "transfer"} | {k: v for k, v in fields.items() if k != "pretrained"}


@cache
def full_names() -> dict[str, str]:
    """Each name that --model takes, and that name with its weights' tag. timm's come first."""
    import timm
    from torchvision import models

    names = {name: name for name in (*models.list_models(models), *timm.list_pretrained())}
    for name in timm.list_models():
        tag = getattr(timm.models.get_pretrained_cfg(name), "tag", None)
        names[name] = f"{name}.{tag}" if tag else name
    return names | {full: full for full in names.values() if full not in names}


def find(name: str) -> Backbone:
    import timm
    from torchvision import models

    if (model := full_names().get(name)) and timm.is_model(name):
        config: Any = timm.models.get_pretrained_cfg(model) or timm.models.PretrainedCfg()
        size = 224 if "dinov2" in name else config.input_size[-1]  # its own 518 is very slow
        return Backbone("timm", model, size, [*config.mean], [*config.std], config.has_weights)
    if model:
        preset = models.get_model_weights(name).DEFAULT.transforms()
        return Backbone(
            "torchvision", name, preset.crop_size[0], [*preset.mean], [*preset.std], True
        )
    known = [other for other in full_names() if ("." in other) == ("." in name)]
    close = difflib.get_close_matches(name, ["auto", "cnn", *known], n=1, cutoff=0.5)
    hint = f" Did you mean {close[0]}?" if close else ""
    raise BadInput(
        f"--model {name}: there is no such model.{hint} "
        "Give auto, cnn, or the name of a timm or torchvision classifier."
    )


def _serialised(weights: dict[str, Tensor]) -> bytes:
    return safetensors.torch.save({k: v.detach().contiguous().clone() for k, v in weights.items()})


def download(backbone: Backbone) -> bytes:
    """The published weights, as safetensors."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    import timm
    from huggingface_hub import constants, errors
    from torchvision import models

    # A limit that is set to years, to mean none, overflows the poll that waits to connect.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, 86_400)
    try:
        if backbone.library == "timm":
            return _serialised(timm.create_model(backbone.model, pretrained=True).state_dict())
        published = models.get_model_weights(backbone.model).DEFAULT
        return _serialised(published.get_state_dict(progress=False, weights_only=True))
    except Exception as error:  # each hub and HTTP library has exceptions of its own
        reason = str(error).strip().split("\n")[0][:200].rstrip(".")
        if isinstance(error, errors.LocalEntryNotFoundError):
            reason = "the model hub cannot be reached"
        raise NoHub(f"{backbone.model}'s weights could not be downloaded: {reason}.") from error


def from_file(data: bytes) -> bytes:
    """A user's safetensors or PyTorch file as safetensors. No code in it is ever run."""
    try:
        if data[8:9] == b"{":
            found: Any = safetensors.torch.load(data)
        else:
            found = torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
        found = next((found[key] for key in ("state_dict", "model") if key in found), found)
        # DataParallel and clfq's own bundles put these before every name.
        weights = {k.removeprefix("module.").removeprefix("trunk."): v for k, v in found.items()}
        return _serialised({k: v for k, v in weights.items() if isinstance(v, Tensor)})
    except Exception:
        raise BadInput(
            "--weights must hold tensors alone. Save them with torch.save(model.state_dict(), ...) "
            "or as safetensors."
        ) from None


def trunk(library: str, model: str, size: int, weights: bytes | None = None) -> nn.Module:
    """The network from normalised pixels to one vector of features."""
    given = safetensors.torch.load(weights) if weights else None
    try:
        network = (_from_timm if library == "timm" else _from_torchvision)(model, size, given)
    except (RuntimeError, KeyError) as error:
        if given is None or "memory" in str(error):
            raise
        raise BadInput(f"The weights do not fit {model}.") from error
    if given:  # both libraries would leave what the file lacks at random, in silence
        sums = {
            (value.numel(), round(float(value.flatten()[0]), 3))
            for value in given.values()
            if value.numel()
        }
        own = [(p.numel(), round(float(p.detach().flatten()[0]), 3)) for p in network.parameters()]
        if sum(entry not in sums for entry in own) > 0.05 * len(own):
            raise BadInput(f"The weights do not fit {model}: many of its layers are missing.")
    return network


def _from_timm(model: str, size: int, weights: dict[str, Tensor] | None) -> nn.Module:
    import timm

    options: dict[str, Any] = {}
    if getattr(timm.models.get_pretrained_cfg(model), "fixed_input_size", False):
        options["img_size"] = size
    if weights:  # timm's own loader adapts position embeddings and older layouts
        options |= {
            "pretrained": True,
            "pretrained_cfg_overlay": {"state_dict": dict(weights), "custom_load": False},
        }
    return timm.create_model(model, num_classes=0, **options)


def _from_torchvision(model: str, size: int, weights: dict[str, Tensor] | None) -> nn.Module:
    from torchvision import models

    options: dict[str, bool] = {}
    if model in ("googlenet", "inception_v3"):
        options = {"aux_logits": False, "init_weights": True, "transform_input": True}
    network: nn.Module = models.get_model(model, **options)
    layers = [name for name, m in network.named_modules() if isinstance(m, nn.Linear | nn.Conv2d)]
    network.set_submodule(layers[-1], nn.Identity())
    if model.startswith("mnasnet"):  # its own loader wants a version, which only a pickle keeps
        vars(network)["_load_from_state_dict"] = partial(nn.Module._load_from_state_dict, network)
    if weights:
        network.load_state_dict(weights, strict=False)
    return network
