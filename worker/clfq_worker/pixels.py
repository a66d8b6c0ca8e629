"""Decoded pixels in the store: one shard for each pack and way of decoding, made once."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clfq.data.manifest import Manifest
from clfq.errors import BadInput
from clfq.ml.images import decode
from clfq.ml.images.decode import Decoded, Decoding
from clfq.store.blobs import LostBlob, Store


class PixelShard(NamedTuple):
    pixels: str  # the digest of the raw uint8 array
    errors: list[str | None]
    shapes: list[tuple[int, int]]


def _recipe(pack: str, decoding: Decoding) -> str:
    return f"pixels:{decode.VERSION}:{pack}:{json.dumps(asdict(decoding), sort_keys=True)}"


def save(store: Store, pack: str, decoding: Decoding, decoded: Decoded) -> None:
    shard = PixelShard(store.put(decoded.pixels.tobytes(), cache=True), *decoded[1:])
    store.remember(_recipe(pack, decoding), store.put(json.dumps(shard).encode(), cache=True))


def find(store: Store, manifest: Manifest, decoding: Decoding) -> dict[str, PixelShard]:
    """The shards that the store has of the manifest's packs, pinned for this job."""
    packs = {_recipe(pack, decoding): pack for pack, _ in manifest.packs}
    shards = {}
    for recipe, digest in store.recall(list(packs)).items():
        with suppress(LostBlob):
            shards[packs[recipe]] = PixelShard(*json.loads(store.read(digest)))
    missing = store.keep([shard.pixels for shard in shards.values()])
    return {pack: shard for pack, shard in shards.items() if shard.pixels not in missing}


def require(store: Store, manifest: Manifest, decoding: Decoding) -> list[PixelShard]:
    shards = find(store, manifest, decoding)
    if len(shards) < len(manifest.packs):
        raise BadInput("The store has lost some of the decoded images. Submit the job again.")
    return [shards[pack] for pack, _ in manifest.packs]


def mapped(store: Store, digest: str, dtype: type[np.generic], row: Sequence[int]) -> NDArray[Any]:
    """A blob as an array of rows of this shape. It stays readable if the cache drops the file."""
    with store.open(digest) as file:
        return np.memmap(file, dtype, "r").reshape(-1, *row)
