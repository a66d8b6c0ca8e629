"""Make the dataset: leave out what could not be read, and split the rest."""

from collections import defaultdict

from clfq import text
from clfq.data import split
from clfq.data.manifest import Manifest, Sample
from clfq.errors import BadInput
from clfq.jobs.record import DATASET, Outcome
from clfq.ml.images.decode import Decoding
from clfq_worker import pixels
from clfq_worker.context import Context

_LOGGED_FILES = 100


def run(context: Context) -> Outcome:
    job, plan = context.job, context.outputs("plan")[0]
    manifest = Manifest.load(context.store.read(plan["source"]))
    decoding = Decoding(**plan["decoding"])
    shards = pixels.require(context.store, manifest, decoding)

    samples = [s._replace(error=s.error or shards[s.pack].errors[s.row]) for s in manifest.samples]
    skipped = [sample for sample in samples if sample.error]
    for sample in skipped[:_LOGGED_FILES]:
        context.log(f"skipped {sample.path}: {sample.error}")
    if DATASET not in job.needs or job.spec["split"]:
        samples = split.assign(samples, job.spec["split"], job.spec["seed"])

    classes = sorted({str(s.label) for s in samples if s.split == "train"}, key=text.natural)
    if len(classes) < 2:
        left = f"Only class {classes[0]} has images that" if classes else "No image"
        raise BadInput(f"{left} can be read. {' '.join(_notes(samples, classes))}")
    dataset = Manifest(packs=manifest.packs, samples=samples, classes=classes)
    digest = context.store.put(dataset.dump(), cache=True)
    result = {
        "classes": classes,
        "counts": dataset.counts(),
        "size": decoding.size,
        "decoded": sum(output["images"] for output in context.outputs("decode")),
        "notes": _notes(samples, classes),
    }
    return Outcome(
        output={"params": {"dataset_digest": digest}}, files={DATASET: digest}, result=result
    )


def _notes(samples: list[Sample], classes: list[str]) -> list[str]:
    by_reason = defaultdict(list)
    for sample in samples:
        if sample.error:
            by_reason[sample.error].append(sample.path)
    notes = [
        f"Skipped {text.count(len(paths), 'file')} ({reason}): {text.some(paths)}."
        for reason, paths in sorted(by_reason.items(), key=lambda entry: -len(entry[1]))[:5]
    ]
    if unused := sum(not sample.error and not sample.split for sample in samples):
        notes.append(f"--split's counts leave {text.count(unused, 'image')} unused.")
    scored = {sample.label for sample in samples if sample.split in ("val", "test")}
    if scored and (unscored := [name for name in classes if name not in scored]):
        notes.append(f"No held-out images, so cannot be scored: {text.some(unscored)}.")
    return notes
