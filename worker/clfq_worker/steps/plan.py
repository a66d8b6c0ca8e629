"""Settle how the images are decoded, and find the packs whose pixels the store lacks."""

import statistics
from contextlib import suppress
from dataclasses import asdict, replace

from clfq import text
from clfq.data.manifest import Manifest
from clfq.jobs.record import DATASET, LISTING, Outcome
from clfq.ml.images import cnn
from clfq.ml.images.decode import Decoding
from clfq.ml.images.formats import open_image
from clfq.specs import DECODING
from clfq.store.packs import Pack
from clfq_worker import pixels
from clfq_worker.context import Context


def run(context: Context) -> Outcome:
    job, store = context.job, context.store
    source = job.inputs.get(LISTING) or context.needed(DATASET).files[DATASET]
    manifest = Manifest.load(store.read(source))
    if DATASET in job.needs:  # this job's data must outlive that job
        packs = [pack for pack, _ in manifest.packs]
        store.keep([source, *packs, *filter(None, (Pack.load(store, p).data for p in packs))])

    size = job.spec["size"] or manifest.size or _suited_size(context, manifest)
    decoding = replace(Decoding(**{name: job.spec[name] for name in DECODING}), size=size)
    shards = pixels.lacking(store, manifest, decoding)
    images = sum(shard.images for shard in shards)
    context.log(
        f"{text.count(images, 'image')} to decode at {size}x{size}; "
        f"{sum(count for _, count in manifest.packs) - images:,} already cached"
    )
    output = {"source": source, "decoding": asdict(decoding), "params": {"size": size}}
    return Outcome(output=output, shards=shards)


def _suited_size(context: Context, manifest: Manifest) -> int:
    """Packs follow their files' hashes, so the start of a large one is a fair sample."""
    pack, _ = max(manifest.packs, key=lambda entry: entry[1])
    sides = []
    for data in context.pack_files(pack, range(64)):
        with suppress(Exception):  # decoding names the files that cannot be read
            width, height = open_image(data).size
            sides.append((width * height) ** 0.5)
    return cnn.suited_size(statistics.median(sides or [256]), len(manifest.samples))
