"""From a spec to a job that is ready to queue. Whatever can be refused is refused in here."""

import uuid
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from clfq import specs, text
from clfq.cluster.join import Cluster
from clfq.data import layout, samples, split
from clfq.data.manifest import Sample
from clfq.errors import BadInput
from clfq.jobs.ledger import Draft
from clfq.jobs.record import DATASET, LISTING, PUBLISH, Job, Shard, Step
from clfq.reporter import Reporter
from clfq.settings import Settings, current_user
from clfq.specs import PredictSpec, PreprocessSpec, Spec, TrainSpec
from clfq.store.blobs import Store
from clfq.store.packs import pack_samples
from clfq.store.sources import Bucket, File, Folder, Source


class Listing(NamedTuple):
    source: Source
    files: list[File]
    samples: list[Sample]


def steps(spec: Spec) -> list[Step]:
    if isinstance(spec, PredictSpec):
        return [Step("predict", spec.device, sharded=True), Step("merge")]
    preprocess = [Step("decode", sharded=True), Step("split")]
    if isinstance(spec, TrainSpec):
        # A job that needs a GPU does not start until the cluster has one.
        plan = Step("plan", "gpu" if spec.device == "gpu" else "cpu")
        return [plan, *preprocess, Step("train", spec.device), PUBLISH]
    return [Step("plan"), *preprocess]


def draft(spec: Spec, settings: Settings, join: Callable[[], Cluster], reporter: Reporter) -> Draft:
    """Check the data, and only then `join` the cluster, check the rest and upload."""
    from_job = spec.data.startswith("job:")
    if from_job and isinstance(spec, PredictSpec):
        raise BadInput(f"predict reads images from a folder, not from {spec.data}.")
    listing = None if from_job else _list(spec, settings, reporter)
    model_uri = _model_uri(spec.model) if isinstance(spec, PredictSpec) else None

    cluster = join()
    store = replace(cluster.store, owner=uuid.uuid4().hex)
    inputs: dict[str, str] = {}
    needs: dict[str, int] = {}
    for other in spec.after:
        _usable(cluster.ledger.job(other))
    if model_uri:
        inputs |= _bundle_from_mlflow(cluster, store, model_uri)
    elif isinstance(spec, PredictSpec):
        needs["model"] = _needed(cluster, spec.model, "a model", ("train",))

    shards = []
    if listing is None:
        needs[DATASET] = _needed(cluster, spec.data, "a dataset", ("preprocess", "train"))
    else:
        manifest = pack_samples(store, *listing, spec.in_place, reporter)
        inputs[LISTING] = store.put(manifest.dump())
        if isinstance(spec, PredictSpec):
            shards = [Shard(*pack) for pack in manifest.packs]
    return Draft(store.owner, current_user(), spec, steps(spec), inputs, needs, shards)


def _source(spec: Spec, settings: Settings) -> Source:
    if spec.data.startswith("s3://"):
        return Bucket(spec.data)
    if spec.data.startswith(samples.PREFIX):
        folder = samples.sample_folder(spec.data, settings.folder("samples"))
    else:
        folder = Path(spec.data).expanduser()
    if not spec.data or not folder.exists():
        hint = f" For that job's dataset, write job:{spec.data}." if spec.data.isdigit() else ""
        raise BadInput(f"There is no folder {spec.data}.{hint}")
    if not folder.is_dir() and not isinstance(spec, PredictSpec):
        raise BadInput(f"{spec.data} is a file. Give the folder that holds the images.")
    return Folder(folder, settings.folder("hashes"))


def _list(spec: Spec, settings: Settings, reporter: Reporter) -> Listing:
    source = _source(spec, settings)
    files = source.images(reporter)
    found = f"Found {text.count(len(files), 'image')}"
    if not isinstance(spec, PreprocessSpec):
        reporter.note(f"{found}.")
        return Listing(source, files, [Sample(file.path) for file in files])

    labelled = layout.find_labels([file.path for file in files])
    split.shares(labelled, spec.split)
    classes = sorted({str(s.label) for s in labelled if s.error is None}, key=text.natural)
    reporter.note(f"{found} in {text.count(len(classes), 'class')}: {text.some(classes, 10)}.")
    return Listing(source, files, labelled)


def _model_uri(model: str) -> str | None:
    """MODEL as an MLflow URI, or None if it names a job."""
    if model.startswith(("models:/", "runs:/")):
        return model
    if "@" in model:
        return f"models:/{model}"
    try:
        specs.job_id(model)
    except ValueError:
        raise BadInput(
            f"{model} is not a model. Give a train job's number (`clfq jobs` lists them), "
            "NAME@ALIAS, or an MLflow URI such as models:/NAME/1."
        ) from None
    return None


def _bundle_from_mlflow(cluster: Cluster, store: Store, uri: str) -> dict[str, str]:
    from clfq.tracking.session import session

    with session(cluster) as mlflow:
        from clfq.tracking.models import download_bundle

        return {name: store.put(data) for name, data in download_bundle(mlflow, uri).items()}


def _usable(job: Job) -> None:
    if job.state in ("failed", "cancelled"):
        raise BadInput(
            f"Job {job.id} {'failed' if job.state == 'failed' else 'was cancelled'}, so nothing "
            f"can follow it. `clfq retry {job.id}` runs it again."
        )


def _needed(cluster: Cluster, name: str, what: str, kinds: tuple[str, ...]) -> int:
    """The job whose files this one reads. It need not have finished."""
    try:
        job = cluster.ledger.job(specs.job_id(name))
    except ValueError as error:
        raise BadInput(f"{name}: {error}.") from None
    if job.kind not in kinds:
        raise BadInput(f"Job {job.id} is a {job.kind} job; {what} comes from a {kinds[0]} job.")
    _usable(job)
    if job.collected:
        uri = (job.result or {}).get("model_uri") if what == "a model" else None
        instead = f" Its model is still in MLflow: use {uri}" if uri else ""
        raise BadInput(f"`clfq gc` has removed job {job.id}'s files.{instead}")
    return job.id
