"""Make the dataset: leave out what could not be read, find copies, split, and report."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import torch
from PIL import Image

from clfq.data import copies, layout, split
from clfq.data.findings import Findings
from clfq.data.manifest import Manifest, Sample
from clfq.data.tables.shards import dump
from clfq.errors import BadInput
from clfq.jobs.record import DATASET, DATASET_REPORT, ROWS, SPLIT_FROM, Outcome
from clfq.ml.images import decode, duplicates
from clfq.ml.images.decode import Decoding
from clfq.ml.rows import Rows
from clfq.reports.dataset import DatasetReport, resizing
from clfq_worker.context import Context
from clfq_worker.images import pixels
from clfq_worker.images.pixels import PixelShard

_LOGGED_FILES = 100


def run(context: Context) -> Outcome:
    job, store, decoding = context.job, context.store, pixels.planned(context, "scale")
    listing = Manifest.load(store.read(context.outputs("plan")[0]["source"]))
    shards = pixels.require(store, listing, decoding)
    if not job.sweep:
        return _dataset(context, listing, shards, decoding)
    # A sweep's trials share one dataset for each way of decoding.
    recipe = f"dataset:{context.needed(DATASET).uid}:{decoding}"
    if digest := store.recall([recipe]).get(recipe):
        outcome = Outcome.model_validate_json(store.read(digest))
        if not store.keep(list(outcome.files.values())):
            return outcome
    outcome = _dataset(context, listing, shards, decoding)
    store.remember(recipe, store.put(outcome.model_dump_json().encode(), cache=True))
    return outcome


def _dataset(
    context: Context, listing: Manifest, shards: Sequence[PixelShard], decoding: Decoding
) -> Outcome:
    job, store = context.job, context.store
    samples = [_as_decoded(sample, shards) for sample in listing.samples]
    classes = layout.training_classes(samples)
    samples = layout.matched(samples, classes)
    if len(classes) < 2:
        left = f"Only class {classes[0]} has images that" if classes else "No image"
        raise BadInput(f"{left} can be read. {' '.join(Findings(samples, []).notes())}")

    samples = copies.mark(samples, _near_copies(context, samples, shards))
    previous: list[Sample] = []
    if SPLIT_FROM in job.needs:
        previous = Manifest.load(store.read(context.needed(SPLIT_FROM).files[DATASET])).samples
    samples = split.assign(samples, job.spec["split"], job.spec["seed"], previous)
    for sample in [sample for sample in samples if sample.error][:_LOGGED_FILES]:
        context.log(f"skipped {sample.path}: {sample.error}")

    digests = [shard.pixels for shard in shards]
    dataset = Manifest(
        packs=listing.packs, samples=samples, classes=classes, size=decoding.size, pixels=digests
    )
    findings = Findings(samples, classes)
    split.check_held_out(job.spec, dataset.counts(), findings.skips())
    shapes = [shards[s.pack].shapes[s.row] for s in samples if s.split]
    pictures = _Pictures(context, dataset, decoding)
    report = DatasetReport(job.source, dataset, findings, decoding, shapes, pictures)
    files = {
        DATASET: dataset.dump(),
        DATASET_REPORT: report.render().encode(),
        ROWS: _manifest(samples),
    }
    stored = {name: store.put(data, cache=True) for name, data in files.items()}
    asked_to_keep = [] if job.needs.get(SPLIT_FROM) == job.needs.get(DATASET) else previous
    result = {
        "classes": classes,
        "counts": dataset.counts(),
        "size": decoding.size,
        "resizing": resizing(shapes, decoding),
        "decoded": sum(output["images"] for output in context.outputs("decode")),
        "duplicates": len(findings.copies),
        "label_conflicts": len(findings.conflicts),
        "warnings": findings.warnings(),
        "notes": findings.notes() + split.notes(samples, job.spec["split"], asked_to_keep),
    }
    return Outcome(
        output={"params": {"dataset_digest": stored[DATASET]}}, files=stored, result=result
    )


def _manifest(samples: Sequence[Sample]) -> bytes:
    firsts = {sample.picture: sample for sample in reversed(samples)}
    columns = {
        n: [getattr(s, n) for s in samples] for n in ("path", "label", "split", "error", "group")
    }
    columns["copy_of"] = [
        firsts[s.picture].path if s.picture and firsts[s.picture] is not s else None
        for s in samples
    ]
    return dump(pa.table({name: pa.array(values, pa.string()) for name, values in columns.items()}))


def _as_decoded(sample: Sample, shards: Sequence[PixelShard]) -> Sample:
    """The hash is taken from the bytes, since a bucket's listing has only ETags."""
    if sample.pack < 0:
        return sample
    shard = shards[sample.pack]
    return sample._replace(
        error=shard.errors[sample.row], content=shard.contents[sample.row], split=None
    )


def _near_copies(
    context: Context, samples: Sequence[Sample], shards: Sequence[PixelShard]
) -> list[tuple[str, str]]:
    places = {str(s.content): (s.pack, s.row) for s in samples if s.error is None}
    contents = sorted(places)
    thumbnails = [context.store.mapped(s.thumbnails, np.uint8, [duplicates.LENGTH]) for s in shards]
    pairs = duplicates.near_copies(Rows(thumbnails, [places[c] for c in contents]), context.tick)
    return [(contents[one], contents[other]) for one, other in pairs]


class _Pictures:
    def __init__(self, context: Context, dataset: Manifest, decoding: Decoding) -> None:
        self._context, self._dataset, self._decoding = context, dataset, decoding

    def originals(
        self, pack: int, rows: Sequence[int]
    ) -> list[tuple[Image.Image, tuple[int, int]]]:
        files = self._context.pack_files(self._dataset.packs[pack][0], rows)
        self._context.tick()
        with ThreadPoolExecutor(min(4, torch.get_num_threads())) as pool:
            return list(pool.map(lambda data: decode.preview(data, self._decoding), files))

    def resized(self, pack: int, rows: Sequence[int]) -> list[Image.Image]:
        size = self._decoding.size
        shard = self._context.store.mapped(self._dataset.pixels[pack], np.uint8, (size, size, 3))
        return [Image.fromarray(np.array(shard[row])) for row in rows]
