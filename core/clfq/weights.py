"""A backbone's weights go through the store, so only one machine needs the model hub."""

import json
from contextlib import suppress
from pathlib import Path

from clfq.errors import BadInput, OutOfReach
from clfq.files import write_private
from clfq.reporter import Reporter
from clfq.settings import Settings
from clfq.specs import TrainSpec
from clfq.store.blobs import Store

_NAMES = "models.json"


def full_name(name: str, settings: Settings, reporter: Reporter) -> str:
    """A model's name with its weights' tag. Asking timm takes seconds, so the answer is kept."""
    memory = settings.home / _NAMES
    if memory.exists() and (found := json.loads(memory.read_text()).get(name)):
        return str(found)
    reporter.progress(f"Looking for the model {name}", 0, 0, "")
    from clfq.ml.images import backbones

    remember_names(settings)
    return backbones.find(name).model


def remember_names(settings: Settings) -> None:
    from clfq.ml.images import backbones

    write_private(settings.home / _NAMES, json.dumps(backbones.full_names()))


def read_file(spec: TrainSpec) -> bytes:
    """The user's --weights as safetensors, once they are known to fit the model."""
    from clfq.ml.images import backbones

    path = Path(str(spec.weights)).expanduser()
    if not path.is_file():
        raise BadInput(f"--weights {path}: there is no such file.")
    try:
        backbone, weights = backbones.find(spec.model), backbones.from_file(path.read_bytes())
        backbones.trunk(backbone.library, backbone.model, spec.size or backbone.size, weights)
    except BadInput as refusal:
        raise BadInput(f"{path}: {refusal}") from None
    return weights


def published(store: Store, name: str, reporter: Reporter) -> str | None:
    """The digest of a model's pretrained weights, downloaded if need be. None if it has none."""
    recipe = f"weights:{name}"
    if digest := store.recall([recipe]).get(recipe):
        return digest
    from clfq.ml.images import backbones

    backbone = backbones.find(name)
    if not backbone.pretrained:
        return None
    reporter.progress(f"Fetching {backbone.model}", 0, 0, "")
    try:
        digest = store.put(backbones.download(backbone), cache=True)
    except backbones.NoHub as error:
        raise OutOfReach(
            f"{error}\nSubmit once from a machine that reaches the model hub, or give --weights "
            "FILE. `--model cnn` needs no download."
        ) from None
    store.remember(recipe, digest)
    return digest


def offer(store: Store, name: str, reporter: Reporter) -> None:
    """Workers may have no way to the hub. If this machine has none either, they try."""
    with suppress(OutOfReach):
        published(store, name, reporter)
