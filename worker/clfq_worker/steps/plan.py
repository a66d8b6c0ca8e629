"""Settle how the images are decoded, and find the packs whose pixels the store lacks."""

import statistics
from contextlib import suppress
from dataclasses import asdict

from clfq import text
from clfq.data.manifest import Manifest
from clfq.jobs.record import DATASET, LISTING, Outcome, Shard
from clfq.ml.images import cnn
from clfq.ml.images.decode import Decoding, open_image
from clfq.store.packs import Pack
from clfq_worker import pixels
from clfq_worker.context import Context


def run(context: Context) -> Outcome:
    job, store = context.job, context.store
    if DATASET in job.needs:
        earlier = context.needed(DATASET)
        source = earlier.files[DATASET]
        size = job.spec["size"] or (earlier.result or {})["size"]
    else:
        source, size = job.inputs[LISTING], job.spec["size"]
    manifest = Manifest.load(store.read(source))
    if DATASET in job.needs:  # this job's data must outlive that job
        packs = [pack for pack, _ in manifest.packs]
        store.keep([source, *packs, *filter(None, (Pack.load(store, p).data for p in packs))])

    decoding = Decoding(size or _suited_size(context, manifest))
    cached = pixels.find(store, manifest, decoding)
    shards = [Shard(*pack) for pack in manifest.packs if pack[0] not in cached]
    images = sum(shard.images for shard in shards)
    context.log(
        f"{text.count(images, 'image')} to decode at {decoding.size}x{decoding.size}; "
        f"{sum(count for _, count in manifest.packs) - images:,} already cached"
    )
    output = {"source": source, "decoding": asdict(decoding), "params": asdict(decoding)}
    return Outcome(output=output, shards=shards)


def _suited_size(context: Context, manifest: Manifest) -> int:
    """Packs are in the order of their files' hashes, so the first one is a fair sample."""
    sides = []
    for data in context.pack_files(manifest.packs[0][0])[:64]:
        with suppress(Exception):  # decoding names the files that cannot be read
            width, height = open_image(data).size
            sides.append((width * height) ** 0.5)
    return cnn.suited_size(statistics.median(sides or [256]), len(manifest.samples))
