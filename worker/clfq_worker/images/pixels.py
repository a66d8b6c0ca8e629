"""Decoded pixels in the store: one shard for each pack and way of decoding, made once."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from typing import NamedTuple

import torch

from clfq.data.manifest import Manifest
from clfq.errors import BadInput
from clfq.jobs.record import Outcome, Shard
from clfq.ml.images import decode
from clfq.ml.images.decode import Decoding
from clfq.store.blobs import LostBlob, Store
from clfq_worker.context import Context

_BYTES_AT_ONCE = 10**7


class PixelShard(NamedTuple):
    """Two blobs of raw uint8 rows, and a fact for each row."""

    pixels: str
    thumbnails: str
    contents: list[str]
    errors: list[str | None]
    shapes: list[tuple[int, int]]
    extremes: list[Sequence[float] | None]


def _recipe(pack: str, decoding: Decoding) -> str:
    return f"pixels:{decode.VERSION}:{pack}:{json.dumps(asdict(decoding), sort_keys=True)}"


def planned(context: Context, step: str) -> Decoding:
    return Decoding(**context.outputs(step)[0]["decoding"])


def decode_pack(context: Context, decoding: Decoding) -> Outcome:
    store, files = context.store, context.pack_files(context.pack)
    shard, thumbnails = PixelShard("", "", context.fingerprints(files), [], [], []), []

    def parts() -> Iterator[memoryview]:
        step = max(4 * torch.get_num_threads(), _BYTES_AT_ONCE // (3 * decoding.size**2))
        for start in range(0, len(files), step):
            part = files[start : start + step]
            found = decode.decode_all(
                part, decoding, torch.get_num_threads(), context.tick, thumbnails=True
            )
            thumbnails.append(found.thumbnails.tobytes())
            shard.errors.extend(found.errors)
            shard.shapes.extend(found.shapes)
            shard.extremes.extend(found.extremes)
            yield found.pixels.ravel().data

    pixels = store.put_parts(parts(), cache=True)
    shard = shard._replace(pixels=pixels, thumbnails=store.put(b"".join(thumbnails), cache=True))
    store.remember(
        _recipe(context.pack, decoding), store.put(json.dumps(shard).encode(), cache=True)
    )
    return Outcome(output={"images": len(files)})


def _stored(store: Store, packs: Sequence[str], decoding: Decoding) -> dict[str, PixelShard]:
    recipes = {_recipe(pack, decoding): pack for pack in packs}
    shards = {}
    for recipe, digest in store.recall(list(recipes)).items():
        with suppress(LostBlob):
            shards[recipes[recipe]] = PixelShard(*json.loads(store.read(digest)))
    missing = store.keep([digest for shard in shards.values() for digest in shard[:2]])
    return {pack: shard for pack, shard in shards.items() if missing.isdisjoint(shard[:2])}


def _find(store: Store, manifest: Manifest, decoding: Decoding) -> dict[str, PixelShard]:
    """The shards that the store has of the manifest's packs, pinned for this job."""
    packs = [pack for pack, _ in manifest.packs]
    shards = _stored(store, packs, replace(decoding, levels=None))
    if decoding.levels:  # which changes nothing in a pack with no deep image
        shards = {pack: shard for pack, shard in shards.items() if not any(shard.extremes)}
        shards |= _stored(store, [pack for pack in packs if pack not in shards], decoding)
    return shards


def lacking(store: Store, manifest: Manifest, decoding: Decoding) -> list[Shard]:
    cached = _find(store, manifest, decoding)
    return [Shard(pack, images) for pack, images in manifest.uses() if pack not in cached]


def require(store: Store, manifest: Manifest, decoding: Decoding) -> list[PixelShard]:
    shards = _find(store, manifest, decoding)
    if len(shards) < len(manifest.packs):
        raise BadInput("The store has lost some of the decoded images. Submit the job again.")
    return [shards[pack] for pack, _ in manifest.packs]
