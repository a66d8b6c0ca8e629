"""From a model and a user's options to a plan: the network, and the recipes that train it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from .. import auto
from ..recipe import Recipe, epochs_for
from . import cnn
from .augment import PRESETS

_LEAST_FOR_A_HEAD = (
    3e-4  # a lower rate leaves a head undertrained; a much higher one wrecks a trunk
)


@dataclass(frozen=True)
class Plan:
    """A pretrained trunk has a `head` recipe; any network whose body may train has a `body` one."""

    architecture: dict[str, Any]
    head: Recipe | None
    body: Recipe | None
    tune: str = "all"  # how much of a pretrained trunk `body` trains
    probe: Recipe | None = None  # a quick head, which `body` starts from
    good_enough: float | None = None  # with a probe that scores this, `head` runs and not `body`

    @classmethod
    def load(cls, stored: Mapping[str, Any]) -> Self:
        recipes = {k: stored[k] and Recipe.load(stored[k]) for k in ("head", "body", "probe")}
        return cls(**{**stored, **recipes})


def _batch_size(images: int) -> int:
    return 32 if images < 1000 else 64 if images < 20_000 else 256


def for_cnn(size: int, images: int, classes: int, options: Mapping[str, Any]) -> Plan:
    effort = {"fast": 0.4, "best": 3}.get(options.get("effort", ""), 1)
    recipe = Recipe(
        epochs=round(effort * epochs_for(images, 30_000, 20, 60)),
        batch_size=_batch_size(images),
        lr=0.003,
        optimizer="muon",
        label_smoothing=0.1,
        augment=replace(PRESETS["light"], grow=True),
    )
    recipe, shape = recipe.under(options), cnn.suited_shape(size, images, classes)
    return Plan({"name": "cnn", **shape, "mirror": recipe.augment.flip}, None, recipe)


def for_layers(size: int, images: int, options: Mapping[str, Any]) -> Plan:
    architecture = {
        "name": "layers",
        "shape": [3, size, size],
        "layers": options["layers"],
        "init": options["init"],
    }
    recipe = Recipe(epochs_for(images, 30_000, 20, 60), _batch_size(images), lr=0.001)
    return Plan(architecture, None, recipe.under(options))


def for_backbone(
    architecture: dict[str, Any], pretrained: bool, images: int, options: Mapping[str, Any]
) -> Plan:
    light = PRESETS["light"]
    if not pretrained:
        recipe = Recipe(
            epochs_for(images, 60_000, 30, 100), _batch_size(images), 0.001, augment=light
        )
        recipe = replace(recipe, weight_decay=0.05, label_smoothing=0.1)
        return Plan(architecture, None, recipe.under(options))

    # SGD leaves the weights small, as a ridge penalty would; Adam scored lower on held-out images.
    epochs = epochs_for(images, 20_000, 8, 25)
    head = Recipe(epochs, max(64, _batch_size(images)), 0.03, "sgd", label_smoothing=0.02)
    body = Recipe(
        epochs=epochs_for(images, 3000, 3, 8),
        batch_size=32 if images < 20_000 else 64,
        lr=1e-4,
        weight_decay=0.01,
        label_smoothing=0.05,
        augment=light,
    ).under(options)
    probe = head.under({name: options[name] for name in ("balance", "metric", "seed")})
    if rate := options.get("lr"):  # on Adam's scale, as it is for every other network
        head = replace(head, optimizer="adam")
    head = replace(head.under(options), augment=PRESETS["none"])  # it sees features, not images

    tune = options["tune"]
    asks_for_views = body.augment != light or options["augment"] == "light"
    if tune is None and asks_for_views and body.augment != PRESETS["none"]:
        tune = "last"
    # Adapting the early layers too takes more images than most datasets have.
    depth = "all" if images >= 5000 else "last"
    if tune is None and rate:
        tune = depth if rate < _LEAST_FOR_A_HEAD and options["effort"] != "fast" else "head"
    if tune == "head":
        return Plan(architecture, head, None)
    if tune:
        return Plan(architecture, None, body, tune, probe)
    return Plan(architecture, head, body, depth, probe, auto.GOOD_ENOUGH[options["effort"]])
