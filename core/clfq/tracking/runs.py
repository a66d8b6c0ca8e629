"""MLflow is a copy of the record: `sync` brings a job's run up to date, and is safe to repeat."""

import json
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from importlib.metadata import version
from pathlib import PurePath
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, Metric, Param, Run, RunTag, ViewType
from mlflow.exceptions import RestException

from clfq import text
from clfq.cluster.join import Cluster
from clfq.jobs.record import LISTING, PUBLISH, Job, Point
from clfq.specs import DATASET_KINDS, MODEL_KINDS
from clfq.specs.base import QUEUEING, foreign
from clfq.tracking import JOB_TAG, UID_TAG
from clfq.tracking.models import publish

_STATUS = {
    "waiting": "SCHEDULED",
    "queued": "SCHEDULED",
    "running": "RUNNING",
    "succeeded": "FINISHED",
    "failed": "FAILED",
    "cancelled": "KILLED",
}
_NOTE = "mlflow.note.content"
_DESCRIPTION = """\
`test_…` and `val_…` are the model's scores. `val/…` are curves, shown at their last epoch.

**Artifacts** has `report.html`, which explains the model's mistakes, and `dataset.html`."""
_ADDED = {  # to the description of a run that has the parameter
    "best_trial": "The winner is trial-{}. Its options are the parameters named `best_…`.",
    "curves_of": "The curves show the epochs of {}.",
}


def sync(mlflow: MlflowClient, cluster: Cluster, job_id: int) -> None:
    job = cluster.ledger.job(job_id)
    try:
        _sync(mlflow, cluster, job)
    except RestException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST" or not job.run_id:
            raise
        cluster.ledger.unlink(job.id)


def _sync(mlflow: MlflowClient, cluster: Cluster, job: Job) -> None:
    ledger = cluster.ledger
    if not (job.run_id or job.started_at or job.finished):  # a run's start cannot be changed later
        return ledger.tracked(job, 0)
    points = ledger.points(job.id)
    run = mlflow.get_run(job.run_id or _new_run(mlflow, cluster, job))
    publishing = job.state == "running" and job.step == PUBLISH.name
    if run.info.lifecycle_stage == "deleted":
        if not publishing:  # the user threw the run away
            return ledger.tracked(job, job.tracked_points)
        _restore(mlflow, run)

    done = publishing or job.state == "succeeded"
    params = _params(cluster, job, done)
    error = {"clfq.error": job.error.message[:5000]} if job.error else {}
    tags = {"clfq.attempts": str(job.attempts), "clfq.worker": job.worker or ""} | error
    if done and run.data.tags.get(_NOTE) == _DESCRIPTION:
        more = [words.format(params[name]) for name, words in _ADDED.items() if name in params]
        scores, files = _DESCRIPTION.split("\n\n")  # MLflow folds away all but the first lines
        tags[_NOTE] = "\n\n".join([" ".join([*_headline(job), scores]), *more, files])
    mlflow.log_batch(
        run.info.run_id,
        metrics=_curves(points[job.tracked_points :]),
        params=[Param(k, v) for k, v in params.items() if k not in run.data.params],
        tags=[RunTag(k, v) for k, v in tags.items() if run.data.tags.get(k) != v],
    )
    digest = params.get("dataset_digest") if job.kind in DATASET_KINDS else job.inputs[LISTING]
    if digest and not (run.inputs and run.inputs.dataset_inputs):
        source = json.dumps({"uri": job.source})
        name = PurePath(job.source).name[:200] or "data"
        dataset = Dataset(name, digest[:12], "local", source)
        mlflow.log_inputs(run.info.run_id, [DatasetInput(dataset)])
    if not error and "clfq.error" in run.data.tags:
        mlflow.delete_tag(run.info.run_id, "clfq.error")

    links = publish(mlflow, cluster, job, run, params) if publishing else None
    status = _STATUS["succeeded" if done else job.state]
    if job.error and job.error.cause in ("timed_out", "worker_lost"):
        status = "KILLED"
    if run.info.status != status:
        if done or job.finished:
            mlflow.set_terminated(run.info.run_id, status, _milliseconds(job.finished_at))
        else:
            mlflow.update_run(run.info.run_id, status)
    if links:
        ledger.published(job.id, links | (job.result or {}))
    return ledger.tracked(job, len(points))


def _headline(job: Job) -> list[str]:
    """MLflow's page has this score below a screenful of curves."""
    accuracy = (job.result or {}).get("metrics", {}).get("test_accuracy")
    return [] if accuracy is None else [f"**Test accuracy: {accuracy:.1%}.**"]


def _milliseconds(time: datetime | None) -> int | None:
    return round(time.timestamp() * 1000) if time else None


def _curves(points: Sequence[Point]) -> list[Metric]:
    return [
        Metric(text.curve(name), value, point.time_ms, point.epoch)
        for point in points
        for name, value in point.values.items()
    ]


def _params(cluster: Cluster, job: Job, done: bool) -> dict[str, str]:
    """A parameter cannot change, so an option left to clfq is logged once a step has settled it."""
    unused = {*foreign(job.noun), *job.spec.get("tries", ())}
    params: dict[str, Any] = {k: v for k, v in job.spec.items() if k not in unused}
    if job.kind not in DATASET_KINDS:  # for the column that the list of runs opens with
        params["chosen_model"] = text.model(job.spec["model"])
    for step in job.steps:
        for output in [] if step.sharded else cluster.ledger.outputs(job.id, step.name):
            params |= output.get("params", {})
    # MLflow's page lists them as they were logged, so those of least interest wait for the end.
    dull = {k: params.pop(k) for k in list(params) if k in QUEUEING or not params[k]}
    params |= dull if done or job.finished else {}
    return {name: str(value) for name, value in params.items() if value is not None or done}


def _new_run(mlflow: MlflowClient, cluster: Cluster, job: Job) -> str:
    """Look before creating: a worker may have died between creating the run and linking it."""
    experiment = _experiment(mlflow, job.spec["experiment"])
    found = mlflow.search_runs([experiment], f"tags.`{UID_TAG}` = '{job.uid}'", ViewType.ALL)
    tags = {
        UID_TAG: job.uid,
        JOB_TAG: str(job.id),
        "clfq.kind": job.kind,
        "clfq.version": version("clfq"),
        "mlflow.user": job.user,
        "mlflow.source.name": f"clfq submit {job.kind}",
    }
    if job.kind in MODEL_KINDS and not job.sweep:
        tags[_NOTE] = _DESCRIPTION
    if job.sweep:
        sweep = cluster.ledger.job(job.sweep)
        tags["mlflow.parentRunId"] = sweep.run_id or _new_run(mlflow, cluster, sweep)
    start = _milliseconds(job.started_at or job.finished_at or job.submitted_at)
    name = f"{'trial' if job.sweep else job.kind}-{job.id}"
    run = found[0] if found else mlflow.create_run(experiment, start, tags, name)
    ours = cluster.ledger.link_run(job.id, experiment, run.info.run_id)
    if ours != run.info.run_id:
        mlflow.delete_run(run.info.run_id)
    return ours


def _experiment(mlflow: MlflowClient, wanted: str) -> str:
    """A deleted experiment keeps its name in MLflow, so the next free number is added to it."""
    tags = {"mlflow.experimentKind": "custom_model_development"}
    names = text.numbered(wanted, "-")
    while experiment := mlflow.get_experiment_by_name(name := next(names)):
        if experiment.lifecycle_stage == "active":
            return str(experiment.experiment_id)
    return mlflow.create_experiment(name, tags=tags)


def _restore(mlflow: MlflowClient, run: Run) -> None:
    with suppress(RestException):  # it was not the whole experiment that was deleted
        mlflow.restore_experiment(run.info.experiment_id)
    mlflow.restore_run(run.info.run_id)
