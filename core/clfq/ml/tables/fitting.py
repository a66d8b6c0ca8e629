"""From a table's splits and a user's options to a network, to trees, and to their blend."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from .. import calibrate
from ..answers import Calibration
from ..auto import TABLE_MODELS
from ..examples import Examples
from ..recipe import Recipe, epochs_for
from ..training import Trainer
from . import features
from .boosting import Boosting, Split, folds_of
from .bundle import TableBundle
from .columns import Column
from .network import Mlp

_SMALL = 10_000  # a table with fewer training rows is cross-validated
_MANY_CLASSES = 50  # a round of boosting grows a tree for each class
_HIDDEN = [{"type": "dense", "units": 128}, {"type": "relu"}, {"type": "dropout", "rate": 0.2}]
_FEWEST_FAVOURED = 5  # training rows; a smaller class is likely a mistyped label


@dataclass
class Fitting:
    classes: list[str]
    columns: Sequence[Column]
    splits: Mapping[str, Split]
    options: Mapping[str, Any]

    def __post_init__(self) -> None:
        model, self._rows = self.options["model"], len(self.splits["train"].labels)
        parts = TABLE_MODELS[model]
        self.has_trees = parts.trees and not (parts.network and len(self.classes) > _MANY_CLASSES)
        rivals = parts.network and "val" in self.splits and self.options["effort"] != "fast"
        self.has_network = rivals or not self.has_trees
        self._effort = {"fast": 0.5, "normal": 1, "best": 3}[self.options["effort"]]
        gaps = np.isnan(self.splits["train"].features).any(0)
        self.architecture = {
            "levels": features.levels(self.columns),
            "gaps": np.flatnonzero(gaps).tolist(),
            "layers": self.options["layers"]
            or [*_HIDDEN, *_HIDDEN, {"type": "output", "activation": "softmax"}],
            "init": self.options["init"],
        }

    def network(self) -> Mlp:
        torch.manual_seed(self.options["seed"])
        return Mlp(len(self.classes), **self.architecture)

    def trainer(self, device: torch.device) -> Trainer:
        """As the trees' rival, it keeps its own settings: --epochs and --lr are then the trees'."""
        batch_size = int(np.clip(2 ** round(np.log2(self._rows / 8 + 1)), 16, 512))
        steps = 250 * self._effort * (1 if self.has_trees else 4)
        epochs = epochs_for(self._rows, round(steps * batch_size), 5 if self.has_trees else 20, 200)
        recipe = Recipe(epochs, batch_size, 0.001 if self.options["layers"] else 0.005)
        ours = {name: self.options[name] for name in ("seed", "metric")}
        recipe = replace(recipe.under(ours if self.has_trees else self.options), balance=False)
        network = self.network()
        network.standardise(self.splits["train"].features)
        train, val = (
            Examples(split.features, split.labels, device) if split else None
            for split in map(self.splits.get, ("train", "val"))
        )
        assert train
        return Trainer(network.to(device), recipe, train, val)

    def boosting(self) -> Boosting:
        small, train = self._rows < _SMALL, self.splits["train"]
        folds = min(5, len(np.unique(train.groups))) if small or "val" not in self.splits else 1
        if "val" not in self.splits and (folds_of(train, folds) < 0).all():
            # No group can be spared, and with nothing held out the trees would never stop.
            train, folds = train._replace(groups=np.arange(self._rows)), min(5, self._rows)
        levels = features.levels(self.columns)
        parameters = {
            "extra_trees": small,  # random thresholds overfit less
            "num_leaves": 63 if small else int(np.clip(self._rows // 1000, 20, 255)),
            "min_data_in_leaf": int(np.clip(self._rows // 200, 1, 20)),
            "min_data_in_bin": 1 if small else 3,
            "feature_fraction_bynode" if small or len(levels) < 10 else "feature_fraction": 0.6,
            "max_bin": 255 if len(levels) < 200 else 31,
            "histogram_pool_size": 1024 // folds**2,  # MB; a wide table would take gigabytes
            "lambda_l2": 1.5,
            "min_data_per_group": int(np.clip(self._rows // 200, 1, 50)),
            "max_cat_to_onehot": 8,
        }
        given = {
            "num_leaves": self.options.get("leaves"),
            "min_data_in_leaf": self.options.get("min_leaf"),
        }
        parameters |= {name: value for name, value in given.items() if value}
        # Random thresholds blur a sharp rule, such as a limit on a price.
        exact = {"extra_trees": False, "num_leaves": given["num_leaves"] or 12} if small else {}
        recipe = Recipe(
            500,
            1,
            0.08 / self._effort,
            patience=None if self.options["epochs"] else round(4 * self._effort),
        )
        val = self.splits.get("val")
        return Boosting(recipe.under(self.options), parameters, folds, levels, train, val, exact)

    def finish(
        self, network: Any, boosting: Boosting | None, recalls: Mapping[int, float]
    ) -> tuple[TableBundle, float]:
        """The model, calibrated and blended on what was held out, and the network's share in it."""
        val, trees = self.splits.get("val"), boosting.trees() if boosting else None
        blend, threads = {"trees": 1.0, "network": 1.0}, torch.get_num_threads()
        if boosting and boosting.held_out:
            blend["trees"] /= calibrate.best_temperature(*boosting.held_out)[0]
        share = 0.0 if trees else 1.0
        if network and val:
            labels, ours = torch.tensor(val.labels), torch.tensor(network.logits(val.features))
            blend["network"] /= calibrate.best_temperature(ours, labels)[0]
            if trees:
                theirs = torch.tensor(trees.logits(val.features, threads))
                share = calibrate.best_share(
                    blend["network"] * ours, blend["trees"] * theirs, labels
                )
        blend = {"trees": (1 - share) * blend["trees"], "network": share * blend["network"]}
        bundle = TableBundle(
            self.classes, list(self.columns), {k: v for k, v in blend.items() if v}
        )
        bundle.trees, bundle.threads = trees if share < 1 else None, threads
        if share:
            bundle.architecture, bundle.network = self.architecture, network

        sizes = np.bincount(self.splits["train"].labels)
        shares = np.where(sizes < _FEWEST_FAVOURED, 1, sizes / sizes.max())
        rarity = np.log(shares).tolist() if self.options["balance"] else []
        bundle.calibration = Calibration(rarity=rarity)
        if val and recalls:
            logits = bundle.logits(val.features)
            bundle.calibration = calibrate.with_recalls(
                bundle.calibration, logits, val.labels, recalls
            )
        return bundle, share
