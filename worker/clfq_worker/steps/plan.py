"""Settle the model and the decoding, and find the packs whose pixels the store lacks."""

import statistics
from contextlib import suppress
from dataclasses import asdict, replace

from clfq import text, weights
from clfq.data.manifest import Manifest
from clfq.jobs.record import DATASET, LISTING, WEIGHTS, Outcome, Progress
from clfq.ml import auto
from clfq.ml.auto import IMAGE_MODELS, OWN_MODELS
from clfq.ml.images import backbones, cnn
from clfq.ml.images.decode import Decoding
from clfq.ml.images.formats import open_image
from clfq.reporter import Reporter
from clfq.specs import DECODING, SPECS, SweepSpec
from clfq.store.packs import Pack
from clfq_worker.context import Context
from clfq_worker.images import pixels
from clfq_worker.messages import Report
from clfq_worker.proposals import proposals


class _Fetching(Reporter):
    """A download can take minutes, or a minute to give up."""

    def __init__(self, context: Context) -> None:
        self._context = context

    def progress(self, label: str, done: int, total: int, unit: str, detail: str = "") -> None:
        at = Progress(done=done, total=total, unit="download", detail=label.lower())
        self._context.report(Report(progress=at))


def run(context: Context) -> Outcome:
    job, store = context.job, context.store
    SPECS[job.kind](**job.spec).check(job.noun)  # a sweep's trial has not been checked yet
    source = job.inputs.get(LISTING) or context.needed(DATASET).files[DATASET]
    manifest = Manifest.load(store.read(source))
    if DATASET in job.needs:  # this job's data must outlive that job
        packs = [pack for pack, _ in manifest.packs]
        store.keep([source, *packs, *filter(None, (Pack.load(store, p).data for p in packs))])

    model, size = _choose(context, manifest)
    digest = job.inputs.get(WEIGHTS)
    if job.kind == "train" and model not in OWN_MODELS and not (digest or job.spec["from_scratch"]):
        digest = weights.published(store, model, _Fetching(context))
    decoding = replace(Decoding(**{name: job.spec[name] for name in DECODING}), size=size)
    shards = pixels.lacking(store, manifest, decoding)
    images = sum(shard.size for shard in shards)
    context.log(
        f"{text.count(images, 'image')} to decode at {size}x{size}; "
        f"{sum(count for _, count in manifest.uses()) - images:,} already cached"
    )
    output = {"source": source, "decoding": asdict(decoding), "model": model, "weights": digest}
    params = {"size": size} | ({"network": model} if job.kind == "train" else {})
    return Outcome(output=output | {"params": params}, shards=shards)


def _choose(context: Context, manifest: Manifest) -> tuple[str, int]:
    """The model and the size. A preprocess job takes the size that a default training would."""
    spec = context.job.spec
    if context.job.kind == "sweep":  # so that its first trial finds the pixels made
        sweep = SweepSpec(**spec)
        spec = sweep.trial(next(proposals(sweep, []))).model_dump()
    model, size = spec.get("model", "auto"), spec["size"]
    if model not in IMAGE_MODELS:
        backbone = backbones.find(model)
        return backbone.model, size or backbone.size
    side = _typical_side(context, manifest)
    if (
        model == "auto"
        and not spec.get("from_scratch")
        and (side > auto.TINY_SIDE or spec.get("tune"))
    ):
        choice = auto.backbone(spec.get("effort", "normal"), context.device.type != "cpu")
        return choice.model, size or choice.size
    return "cnn" if model == "auto" else model, size or cnn.suited_size(side, len(manifest.samples))


def _typical_side(context: Context, manifest: Manifest) -> float:
    """Packs follow their files' hashes, so the start of a large one is a fair sample."""
    pack, _ = max(manifest.packs, key=lambda entry: entry[1])
    sides: list[float] = []
    for data in context.pack_files(pack, range(64)):
        with suppress(Exception):  # decoding names the files that cannot be read
            width, height = open_image(data).size
            sides.append((width * height) ** 0.5)
    return statistics.median(sides or [256])
