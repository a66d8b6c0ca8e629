"""A model of rows as one bundle. torch and LightGBM are imported only by a model that has a use."""

import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from .. import BUNDLE_TREES, BUNDLE_WEIGHTS
from ..answers import Calibration, Floats
from ..bundle import Predictions, dump_config, read_config
from . import features
from .cells import Sheet
from .columns import Column, columns_of

if TYPE_CHECKING:
    import torch

    from .network import Mlp
    from .trees import Trees

_VALUES_AT_ONCE = 2**20
_MOST_SHUFFLED = 60  # columns whose importance is measured


@dataclass
class TableBundle:
    classes: list[str]
    columns: list[Column]
    blend: dict[str, float]  # what the logits of the `network` and of the `trees` are multiplied by
    architecture: dict[str, Any] | None = None
    network: "Mlp | None" = None
    trees: "Trees | None" = None
    calibration: Calibration = field(default_factory=Calibration)
    threads: int = 0  # for the trees; 0 is one for each core

    @classmethod
    def load(cls, files: Mapping[str, bytes], device: "torch.device | str | None") -> Self:
        config = read_config(files)
        columns = columns_of(config["columns"])
        bundle = cls(config["classes"], columns, config["blend"], config["architecture"])
        bundle.calibration = Calibration(**config["calibration"])
        if bundle.architecture:
            import safetensors.torch

            from ..devices import chosen
            from .network import Mlp

            bundle.network = Mlp(len(bundle.classes), **bundle.architecture).to(chosen(device))
            bundle.network.load_state_dict(safetensors.torch.load(files[BUNDLE_WEIGHTS]))
        if "trees" in bundle.blend:
            from .trees import Trees

            bundle.trees = Trees(json.loads(files[BUNDLE_TREES]))
        return bundle

    def dump(self) -> dict[str, bytes]:
        files, libraries = {}, ["pyarrow"]
        if self.network:
            from .. import checkpoint

            files[BUNDLE_WEIGHTS] = checkpoint.dump(checkpoint.copied(self.network.state_dict()))
            libraries.append("torch")
        if self.trees:
            files[BUNDLE_TREES] = json.dumps(self.trees.texts).encode()
            libraries.append("lightgbm")
        columns = list(map(asdict, self.columns))
        shape = {"blend": self.blend, "architecture": self.architecture, "columns": columns}
        return files | dump_config(self.classes, self.calibration, libraries, **shape)

    def logits(self, inputs: Floats, tick: Callable[[], None] = lambda: None) -> Floats:
        found = np.zeros((len(inputs), len(self.classes)), np.float32)
        step = max(1, _VALUES_AT_ONCE // max(inputs.shape[1], len(self.classes)))
        for start in range(0, len(inputs), step):
            tick()
            part, total = inputs[start : start + step], found[start : start + step]
            if self.trees:
                total += self.blend["trees"] * self.trees.logits(part, self.threads)
            if self.network:
                total += self.blend["network"] * self.network.logits(part)
        return found

    def predict(
        self, sheet: Sheet, names: Mapping[str, str], tick: Callable[[], None] = lambda: None
    ) -> Predictions:
        """From cells as they were written to probabilities."""
        encoded = features.encode(self.columns, sheet, names)
        probabilities = self.calibration.probabilities(self.logits(encoded.features, tick))
        probabilities[list(encoded.errors)] = np.nan
        return Predictions(
            probabilities, list(map(encoded.errors.get, range(sheet.rows))), encoded.oddities
        )

    def importance(self, inputs: Floats) -> dict[str, float]:
        """For each column: how much probability moves, on average, when its cells are shuffled."""
        used = features.used(self.columns)
        ends = np.cumsum([len(column.levels) for column in used])
        spans = {c.name: slice(end - len(c.levels), end) for c, end in zip(used, ends, strict=True)}
        if len(spans) > _MOST_SHUFFLED:  # those that go most with the answers
            sample = np.nan_to_num(inputs[:1000]).astype(np.float64)
            sample, logits = sample - sample.mean(0), self.logits(inputs[:1000])
            ties = np.abs(sample.T @ logits).max(1) / (sample.std(0) + 1e-30)
            spans = dict(
                sorted(spans.items(), key=lambda entry: -ties[entry[1]].max())[:_MOST_SHUFFLED]
            )
        rows = inputs[: 2500 // len(spans)]
        before, found = self.calibration.probabilities(self.logits(rows)), {}
        for name, span in spans.items():
            changed = rows.copy()
            changed[:, span] = np.roll(rows[:, span], 1, 0)  # the rows are in random order
            after = self.calibration.probabilities(self.logits(changed))
            found[name] = float(np.abs(after - before).sum(1).mean() / 2)
        return found
