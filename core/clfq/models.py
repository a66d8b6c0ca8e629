"""What MODEL stands for: a job, a name in the registry, or an MLflow URI."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

from clfq import text, values
from clfq.cluster.join import Cluster
from clfq.errors import BadInput
from clfq.jobs.record import Job
from clfq.ml import BUNDLE_CONFIG, BUNDLE_FILES
from clfq.reporter import Reporter
from clfq.specs import DATASET_KINDS, MODEL_KINDS
from clfq.store.blobs import Store
from clfq.tracking.versions import Version

if TYPE_CHECKING:
    from clfq.tracking.registry import Registry

_URIS = ("models:/", "runs:/")
_NAME = re.compile(r"(?P<name>[^\W\d][\w.-]{0,199})(@(?P<alias>[\w-]{1,200}))?")


class Model(NamedTuple):
    """Either the job that makes it, which need not have ended, or its bundle from MLflow."""

    name: str  # for good: an alias is resolved
    job: Job | None = None
    files: dict[str, bytes] = {}
    store: Store | None = None  # which holds the job's files

    def bundle(self, names: tuple[str, ...] = BUNDLE_FILES) -> dict[str, bytes]:
        if not (self.job and self.store):
            return self.files
        return {n: self.store.read(self.job.files[n]) for n in names if n in self.job.files}

    def config(self) -> dict[str, Any]:
        """Empty until the job has made the model."""
        from clfq.ml.bundle import read_config

        files = self.bundle((BUNDLE_CONFIG,))
        return read_config(files) if files else {}


def name_and_alias(written: str) -> tuple[str, str | None]:
    if not (found := _NAME.fullmatch(written)):
        raise BadInput(
            f"{written} cannot name a model. Write NAME or NAME@ALIAS, with letters, digits, - and "
            "_, and a letter first."
        )
    return found["name"], found["alias"]


def is_plainly_one(written: str) -> bool:
    """Written as a model is, and as a file or a folder seldom is."""
    aliased = "@" in written and bool(_NAME.fullmatch(written))
    return aliased or values.is_job(written) or written.startswith(_URIS)


def check_written(model: str) -> None:
    """What can be refused with no cluster."""
    if not (is_plainly_one(model) or _NAME.fullmatch(model)):
        raise BadInput(
            f"{model} is not a model. Give a train or sweep job's number (`clfq jobs` lists them), "
            "NAME@ALIAS (`clfq models`), a fetched model's folder, or an MLflow URI."
        )


@contextmanager
def registry(cluster: Cluster) -> Iterator[Registry]:
    from clfq.tracking.session import session

    cluster.mlflow.check()
    with session(cluster) as mlflow:
        from clfq.tracking.registry import Registry, answering

        with answering(mlflow):
            yield Registry(mlflow)


def in_folder(model: str) -> Model | None:
    """One that `fetch` wrote."""
    if values.is_job(model) or not os.path.isfile(f"{model}/{BUNDLE_CONFIG}"):  # noqa: PTH113
        return None
    from clfq.ml.bundle import read_folder

    return Model(model, files=read_folder(model))


def find(cluster: Cluster, model: str, reporter: Reporter) -> Model:
    check_written(model)
    if values.is_job(model):
        job = model_job(cluster, model)
        note_if_beaten(cluster, model, reporter)
        return Model(f"job:{job.id}", job, store=cluster.store)
    with registry(cluster) as models:
        uri, uid = models.resolve(uri_of(cluster, model))
        if not is_plainly_one(model):
            _note_other_aliases(models.versions(model), reporter)
        for job in cluster.ledger.jobs(cluster.ledger.ids([uid] if uid else [])):
            if job.state == "succeeded" and not job.collected:
                return Model(uri, job, store=cluster.store)
        return Model(uri, files=models.download(uri))


def uri_of(cluster: Cluster, model: str) -> str:
    """How MLflow names it."""
    check_written(model)
    if not values.is_job(model):
        return model if ":/" in model else f"models:/{model}"
    job = usable(cluster.ledger.job(values.parsed(values.job_id, model)))
    result = job.result or {}
    sweep = (job.sweep and cluster.ledger.job(job.sweep).result) or {}
    if sweep.get("best_trial") == job.id and "model_uri" in sweep:
        result = sweep  # the same model, with its test scores
    if uri := result.get("model_uri"):
        return str(uri)
    model_job(cluster, model)  # which refuses a job that will never have one
    raise BadInput(f"Job {job.id} has not finished. First: clfq wait {job.id}")


def _note_other_aliases(versions: Sequence[Version], reporter: Reporter) -> None:
    """A name by itself is easily taken for the version that is in use."""
    latest, *older = versions
    if others := [f"{v.name}@{alias} is version {v.version}" for v in older for alias in v.aliases]:
        reporter.note(
            f"{latest.name} by itself is its latest version, {latest.version}; {text.some(others)}."
        )


def note_if_beaten(cluster: Cluster, model: str, reporter: Reporter) -> None:
    """A trial's number is easily taken for its sweep's."""
    if not values.is_job(model):
        return
    job = cluster.ledger.job(values.parsed(values.job_id, model))
    winner = job.sweep and (cluster.ledger.job(job.sweep).result or {}).get("best_trial")
    if winner and winner != job.id:
        reporter.note(
            f"This uses job {job.id}, a trial of sweep {job.sweep} that did not win. "
            f"If you meant the winner, give {job.sweep} in its place."
        )


def usable(job: Job) -> Job:
    if job.state in ("failed", "cancelled"):
        hopeless = job.error and job.error.cause == "bad_input"
        advice = f"status {job.id}` says why" if hopeless else f"retry {job.id}` runs it again"
        raise BadInput(
            f"Job {job.id} {'failed' if job.state == 'failed' else 'was cancelled'}, so nothing "
            f"can follow it. `clfq {advice}."
        )
    return job


def model_job(cluster: Cluster, name: str) -> Job:
    """The job that makes a model. It need not have finished."""
    job = _source(cluster, name, "a model", MODEL_KINDS)
    result = job.result or {}
    if result.get("stopped"):
        raise BadInput(f"Job {job.id} is a trial that was stopped early, so it has no model.")
    if job.collected:
        instead = (
            f" Its model is still in MLflow: use {uri}" if (uri := result.get("model_uri")) else ""
        )
        raise BadInput(f"`clfq gc` has removed job {job.id}'s files.{instead}")
    return job


def dataset_job(cluster: Cluster, name: str) -> Job:
    """The job that makes a dataset. It need not have finished."""
    job = _source(cluster, name, "a dataset", DATASET_KINDS)
    if job.collected:
        raise BadInput(f"`clfq gc` has removed job {job.id}'s files.")
    return job


def _source(cluster: Cluster, name: str, what: str, kinds: list[str]) -> Job:
    job = cluster.ledger.job(values.parsed(values.job_id, name))
    if job.kind not in kinds:
        raise BadInput(
            f"Job {job.id} ({job.kind} {job.source}) does not make {what}. "
            f"Give the number of a {' or '.join(kinds)} job: `clfq jobs` lists them."
        )
    return usable(job)
