"""A frozen trunk's features in the store: one shard for each shard of pixels, made once."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from clfq.data.manifest import Manifest
from clfq.jobs.record import Shard
from clfq.ml import inference, runtime
from clfq.ml.devices import in_threads
from clfq.ml.images.bundle import build
from clfq.ml.images.plan import Plan
from clfq.store.sources import fingerprint
from clfq_worker.context import Context

_built: dict[str, nn.Module] = {}  # the last network, kept for the job's next unit
_traced: dict[str, runtime.Run | None] = {}


class Trunk:
    def __init__(self, context: Context, architecture: dict[str, Any], weights: str | None) -> None:
        self._context, self._architecture, self._weights = context, architecture, weights
        self._key = fingerprint(json.dumps([architecture, weights], sort_keys=True).encode())

    @classmethod
    def of_job(cls, context: Context) -> Trunk:
        plan = Plan.load(context.outputs("prepare")[0]["plan"])
        return cls(context, plan.architecture, context.outputs("plan")[0]["weights"])

    def network(self, classes: int, *, to_train: bool = False) -> Any:
        """One that is `to_train` leaves the cache, since training changes it."""
        key = f"{self._key}:{classes}:{self._context.device}"
        if key not in _built:
            _built.clear()
            weights = self._context.store.read(self._weights) if self._weights else None
            torch.manual_seed(self._context.job.spec["seed"])
            _built[key] = build(self._architecture, classes, self._context.device, weights)
        return _built.pop(key) if to_train else _built[key]

    def embed(self, classes: int, pixels: NDArray[np.uint8]) -> torch.Tensor:
        context, network = self._context, self.network(classes).eval()
        if self._key not in _traced:
            _traced.clear()
            _traced[self._key] = runtime.for_pixels(network, network.features, pixels.shape[1])
        if run := _traced[self._key]:
            found: list[Any] = [None] * len(pixels)

            def one(row: int) -> None:
                context.tick()
                found[row] = run(np.asarray(pixels[row : row + 1]))

            in_threads(one, len(pixels), torch.get_num_threads())
            return torch.from_numpy(np.concatenate(found))

        def images(index: torch.Tensor) -> torch.Tensor:
            return torch.from_numpy(pixels[index.numpy()]).to(context.device).permute(0, 3, 1, 2)

        return inference.outputs(network.features, images, len(pixels), context.tick)

    def _recipe(self, pixels: str) -> str:
        return f"features:{self._key}:{pixels}"

    def save(self, pixels: str, features: torch.Tensor) -> None:
        store = self._context.store
        store.remember(self._recipe(pixels), store.put(features.numpy().tobytes(), cache=True))

    def stored(self, pixels: Sequence[str]) -> list[str | None]:
        found = self._context.store.recall(list(map(self._recipe, pixels)))
        return [found.get(self._recipe(shard)) for shard in pixels]

    def lacking(self, dataset: Manifest) -> list[Shard]:
        shards = zip(dataset.pixels, dataset.uses(), self.stored(dataset.pixels), strict=True)
        return [Shard(pixels, images) for pixels, (_, images), found in shards if not found]
