"""From a spec to a job that is ready to queue. Whatever can be refused is refused in here."""

import uuid
from collections.abc import Callable
from dataclasses import replace

from clfq import specs
from clfq.cluster.join import Cluster
from clfq.errors import BadInput
from clfq.jobs.ledger import Draft
from clfq.jobs.record import DATASET, LISTING, PUBLISH, SPLIT_FROM, Job, Shard, Step
from clfq.listing import Lister
from clfq.reporter import Reporter
from clfq.settings import Settings, current_user
from clfq.specs import DECODING, PredictSpec, PreprocessSpec, Spec, TrainSpec
from clfq.store.blobs import Store
from clfq.store.packs import pack_parts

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
        # A job that needs a GPU does not start until the cluster has one.
        plan = Step("plan", "gpu" if spec.device == "gpu" else "cpu")
        return [plan, *preprocess, Step("train", spec.device), PUBLISH]
    return [Step("plan"), *preprocess, PUBLISH]


def draft(spec: Spec, settings: Settings, join: Callable[[], Cluster], reporter: Reporter) -> Draft:
    """Check the data, and only then `join` the cluster, check the rest and upload."""
    from_job = spec.data.startswith("job:")
    if from_job and isinstance(spec, PredictSpec):
        raise BadInput(f"predict reads images from a folder, not from {spec.data}.")
    parts = [] if from_job else Lister(spec, settings, reporter).parts()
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
        needs["model"] = _needed(cluster, spec.model, "a model", ("train",)).id
    elif isinstance(spec, PreprocessSpec):
        spec, needs = _with_earlier_datasets(cluster, spec, from_job)

    shards = []
    if parts:
        manifest = pack_parts(store, parts, spec.in_place, reporter)
        inputs[LISTING] = store.put(manifest.dump())
        if isinstance(spec, PredictSpec):
            shards = [Shard(*pack) for pack in manifest.packs]
    return Draft(store.owner, current_user(), spec, steps(spec), inputs, needs, shards)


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


def _needed(cluster: Cluster, name: str, what: str, kinds: tuple[str, ...]) -> Job:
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
    return job
