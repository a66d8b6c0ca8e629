"""From a spec to a job that is ready to queue. Whatever can be refused is refused in here."""

import statistics
import uuid
from collections.abc import Callable, Sequence
from dataclasses import replace

from clfq import text, values, weights
from clfq.cluster.home import LOOPBACK
from clfq.cluster.join import Cluster
from clfq.data import layout, split
from clfq.errors import BadInput
from clfq.jobs.ledger import Draft
from clfq.jobs.record import DATASET, LISTING, PUBLISH, SPLIT_FROM, WEIGHTS, Job, Shard, Step
from clfq.listing import Lister
from clfq.ml import auto
from clfq.reporter import Reporter
from clfq.settings import Settings, current_user
from clfq.specs import DECODING, OWN_MODELS, PredictSpec, PreprocessSpec, Spec, TrainSpec
from clfq.store.blobs import Store
from clfq.store.packs import Part, pack_parts

# Options that decide which files are read, and so are settled once a job has made its dataset.
_LISTING = (
    "images",
    "label",
    "label_pattern",
    "group_by",
    "group_pattern",
    "val_data",
    "test_data",
)


def steps(spec: Spec) -> list[Step]:
    if isinstance(spec, PredictSpec):
        return [Step("predict", spec.device, sharded=True), Step("merge")]
    preprocess = [
        Step("decode", sharded=True),
        Step("scale"),
        Step("rescale", sharded=True),
        Step("split"),
    ]
    if isinstance(spec, TrainSpec):
        # The plan suits the device, so it is made where the training will run.
        learn = [
            Step("prepare"),
            Step("embed", spec.device, sharded=True),
            Step("train", spec.device),
        ]
        return [Step("plan", spec.device), *preprocess, *learn, PUBLISH]
    return [Step("plan"), *preprocess, PUBLISH]


def draft(spec: Spec, settings: Settings, join: Callable[[], Cluster], reporter: Reporter) -> Draft:
    """Check the data, and only then `join` the cluster, check the rest and upload."""
    from_job = spec.data.startswith("job:")
    if from_job and isinstance(spec, PredictSpec):
        raise BadInput(f"predict reads images from a folder, not from {spec.data}.")
    parts = [] if from_job else Lister(spec, settings, reporter).parts()
    model_uri = _model_uri(spec.model) if isinstance(spec, PredictSpec) else None
    own_weights = _check_training(spec, parts, settings) if isinstance(spec, TrainSpec) else None

    cluster = join()
    store = replace(cluster.store, owner=uuid.uuid4().hex)
    inputs: dict[str, str] = {}
    needs: dict[str, int] = {}
    for other in spec.after:
        _usable(cluster.ledger.job(other))
    if model_uri:
        inputs |= _bundle_from_mlflow(cluster, store, model_uri)
    elif isinstance(spec, PredictSpec):
        needs["model"] = _needed(cluster, spec.model, "a model", ("train",)).id
    elif isinstance(spec, PreprocessSpec):
        spec, needs = _with_earlier_datasets(cluster, spec, from_job)

    if own_weights:
        inputs[WEIGHTS] = store.put(own_weights)
    elif isinstance(spec, TrainSpec) and (name := _likely_backbone(cluster, spec, parts)):
        weights.offer(store, name, reporter)

    shards = []
    if parts:
        manifest = pack_parts(store, parts, spec.in_place, reporter)
        inputs[LISTING] = store.put(manifest.dump())
        if isinstance(spec, PredictSpec):
            shards = [Shard(*pack) for pack in manifest.packs]
    return Draft(store.owner, current_user(), spec, steps(spec), inputs, needs, shards)


def _check_training(spec: TrainSpec, parts: Sequence[Part], settings: Settings) -> bytes | None:
    """Returns the user's own weights, if any."""
    samples = [sample for part in parts for sample in part.samples]
    classes = layout.training_classes(samples)
    if parts and (unknown := spec.recall.keys() - set(classes)):
        known = text.some(classes, 10)
        raise BadInput(f"--recall: there is no class {text.some(unknown)}. There are: {known}.")
    if parts and (spec.patience or spec.recall):
        own = any(sample.given_split == "val" for sample in samples)
        if not own and "val" not in split.shares(samples, spec.split):
            raise BadInput("--patience and --recall need a validation set, but --split gives none.")
    if spec.model not in ("auto", *OWN_MODELS):
        weights.full_name(spec.model, settings)
    return weights.read_file(spec) if spec.weights else None


def _likely_backbone(cluster: Cluster, spec: TrainSpec, parts: Sequence[Part]) -> str | None:
    """The pretrained model to offer other machines' workers, which may not reach its hub."""
    config = cluster.stack.config() if cluster.stack else None
    all_here = config and config.listen == LOOPBACK and config.workers != 0
    if all_here or spec.model in OWN_MODELS or spec.from_scratch:
        return None
    if spec.model != "auto":
        return weights.full_name(spec.model, cluster.settings)
    sizes = [file.size for part in parts for file in part.files if file]
    if statistics.median(sizes or [0]) < 1500:  # so small that auto will train from scratch
        return None
    gpu = spec.device != "cpu" and any(worker.gpu for worker in cluster.roster.workers())
    return auto.backbone(spec.effort, gpu).model


def _with_earlier_datasets(
    cluster: Cluster, spec: PreprocessSpec, from_job: bool
) -> tuple[PreprocessSpec, dict[str, int]]:
    """`job:N` is resized and split as job N was, except where the options say otherwise."""
    needs, inherited, kinds = {}, {}, ("preprocess", "train")
    if from_job:
        if fixed := [name for name in _LISTING if getattr(spec, name)]:
            flag = fixed[0].replace("_", "-")
            raise BadInput(f"--{flag} cannot change {spec.data}. Give the original data instead.")
        earlier = _needed(cluster, spec.data, "a dataset", kinds)
        needs[DATASET] = earlier.id
        inherited = {k: earlier.spec[k] for k in DECODING if k not in spec.model_fields_set}
        if spec.split is None and spec.split_from is None:
            inherited["split_from"] = earlier.id
    if split_from := inherited.get("split_from", spec.split_from):
        earlier = _needed(cluster, str(split_from), "a split", kinds)
        needs[SPLIT_FROM] = earlier.id
        inherited["split"] = spec.split or earlier.spec["split"]
    return spec.model_copy(update=inherited), needs


def _model_uri(model: str) -> str | None:
    """MODEL as an MLflow URI, or None if it names a job."""
    if model.startswith(("models:/", "runs:/")):
        return model
    if "@" in model:
        return f"models:/{model}"
    try:
        values.job_id(model)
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


def _needed(cluster: Cluster, name: str, what: str, kinds: tuple[str, ...]) -> Job:
    """The job whose files this one reads. It need not have finished."""
    try:
        job = cluster.ledger.job(values.job_id(name))
    except ValueError as error:
        raise BadInput(f"{name}: {error}.") from None
    if job.kind not in kinds:
        raise BadInput(f"Job {job.id} is a {job.kind} job; {what} comes from a {kinds[0]} job.")
    _usable(job)
    if job.collected:
        uri = (job.result or {}).get("model_uri") if what == "a model" else None
        instead = f" Its model is still in MLflow: use {uri}" if uri else ""
        raise BadInput(f"`clfq gc` has removed job {job.id}'s files.{instead}")
    return job
