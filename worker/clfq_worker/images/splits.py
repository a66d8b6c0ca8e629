"""A dataset's splits as the trainer's examples."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clfq.data.manifest import Manifest, Sample
from clfq.ml.examples import Examples
from clfq.ml.rows import Rows
from clfq_worker.context import Context


def members(dataset: Manifest, split: str) -> list[Sample]:
    """In the order of their content, so that renaming files changes nothing."""
    chosen = [sample for sample in dataset.samples if sample.split == split]
    return sorted(chosen, key=lambda sample: (sample.content, sample.label))


def pixel_shard(context: Context, digest: str, size: int) -> NDArray[Any]:
    context.tick()
    return context.store.mapped(digest, np.uint8, (size, size, 3))


def examples(
    context: Context, dataset: Manifest, shards: Sequence[NDArray[Any]]
) -> dict[str, Examples]:
    numbers = {name: number for number, name in enumerate(dataset.classes)}
    splits = {}
    for name in ("train", *context.scored):
        if chosen := members(dataset, name):
            rows = Rows(shards, [(sample.pack, sample.row) for sample in chosen])
            splits[name] = Examples(rows, [numbers[str(s.label)] for s in chosen], context.device)
    return splits
