"""A job's files in its run, and its bundle as an MLflow model."""

import hashlib
import json
import tempfile
import zipfile
from collections.abc import Mapping
from pathlib import Path

from mlflow import MlflowClient, pyfunc
from mlflow.entities import LoggedModel, LoggedModelOutput, Metric, Run
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, Schema, TensorSpec
from mlflow.types.schema import AnyType

import clfq.ml
from clfq.cluster.join import Cluster
from clfq.jobs.record import DATASET_REPORT, ROWS, Job
from clfq.ml import BUNDLE_CONFIG, BUNDLE_FILES
from clfq.ml.tables.names import FEATURES
from clfq.outputs import write_files
from clfq.tracking import BUNDLE, JOB_TAG, TAKES_TAG, UID_TAG

_LOADER = """import pathlib, sys
sys.path.append(str(pathlib.Path(__file__).with_name("{0}.zip")))
from {0}.classifier import _load_pyfunc
"""


def publish(
    mlflow: MlflowClient, cluster: Cluster, job: Job, run: Run, params: Mapping[str, str]
) -> dict[str, str]:
    """Log a job's files and, if it has one, its model. Returns the links for its result."""
    links = {"run_id": run.info.run_id}
    with tempfile.TemporaryDirectory() as scratch:
        files = Path(scratch, "files")
        write_files(
            cluster.store, job, files, (DATASET_REPORT, ROWS) if job.sweep else ()
        )  # its sweep has them
        cluster.store.folder.trim()
        if BUNDLE_CONFIG in job.files:
            model = _logged_model(mlflow, cluster, job, run, params)
            links["model_uri"] = model.model_uri
            _save_model(Path(scratch), files, model)
            if str(model.status) != "READY":
                _log_model(mlflow, job, run, model, Path(scratch, "model"))
        elif scores := (job.result or {}).get("metrics"):
            mlflow.log_batch(
                run.info.run_id, [Metric(k, v, run.info.start_time, 0) for k, v in scores.items()]
            )
        if files.exists():
            mlflow.log_artifacts(run.info.run_id, str(files))
    return links


def _log_model(mlflow: MlflowClient, job: Job, run: Run, model: LoggedModel, folder: Path) -> None:
    run_id, result = run.info.run_id, job.result or {}
    mlflow.log_model_artifacts(model.model_id, str(folder))
    epoch, time = result["best_epoch"], run.info.start_time
    if not (run.outputs and run.outputs.model_outputs):
        mlflow.log_outputs(run_id, [LoggedModelOutput(model.model_id, epoch)])
    scores = [Metric(k, v, time, epoch, model.model_id) for k, v in result["metrics"].items()]
    mlflow.log_batch(run_id, metrics=scores)
    mlflow.finalize_logged_model(model.model_id, "READY")


def _logged_model(
    mlflow: MlflowClient, cluster: Cluster, job: Job, run: Run, params: Mapping[str, str]
) -> LoggedModel:
    if job.model_id:
        return mlflow.get_logged_model(job.model_id)
    experiment = run.info.experiment_id
    found = mlflow.search_logged_models([experiment], f"tags.`{UID_TAG}` = '{job.uid}'")
    model = next(iter(found), None) or mlflow.create_logged_model(
        experiment,
        name=f"model-{job.id}",
        source_run_id=run.info.run_id,
        tags={UID_TAG: job.uid, JOB_TAG: str(job.id), TAKES_TAG: job.noun},
        params=dict(params),
        model_type="classifier",
    )
    ours = cluster.ledger.link_model(job.id, model.model_id)
    if ours == model.model_id:
        return model
    mlflow.delete_logged_model(model.model_id)
    return mlflow.get_logged_model(ours)


def _write_code(folder: Path) -> str:
    """ml/ as a zip, since each file is an upload, and a module that imports from it.

    MLflow only adds the folder to sys.path. Named after its content, the copy is shadowed neither
    by clfq nor by a model from another release.
    """
    source = Path(clfq.ml.__file__).parent
    code = {path.relative_to(source): path.read_bytes() for path in sorted(source.rglob("*.py"))}
    package = f"clfq_model_{hashlib.sha256(b''.join(code.values())).hexdigest()[:12]}"
    folder.mkdir()
    with zipfile.ZipFile(folder / f"{package}.zip", "w") as archive:
        for path, text in code.items():
            archive.writestr(f"{package}/{path}", text)
    (folder / f"{package}_loader.py").write_text(_LOADER.format(package))
    return package


def _save_model(scratch: Path, files: Path, model: LoggedModel) -> None:
    """Move the bundle out of `files`, into a model that needs no clfq to load."""
    (scratch / BUNDLE).mkdir()
    for path in filter(Path.exists, (files / name for name in BUNDLE_FILES)):
        path.rename(scratch / BUNDLE / path.name)
    config = json.loads((scratch / BUNDLE / BUNDLE_CONFIG).read_bytes())

    package = _write_code(scratch / "code")

    scores = ["confidence", *(f"p_{name}" for name in config["classes"])]
    outputs: list[ColSpec | TensorSpec] = [
        ColSpec("string", "prediction", required=False),
        *(ColSpec("double", name, required=False) for name in scores),
        ColSpec("string", "error", required=False),
    ]
    # Any type is taken, so that neither a gap nor a number that came as text is refused.
    features = [
        column["name"] for column in config.get("columns", ()) if column["kind"] in FEATURES
    ]
    inputs: list[ColSpec | TensorSpec] = [
        ColSpec(AnyType(), name, required=False) for name in features
    ]
    pyfunc.save_model(
        scratch / "model",
        loader_module=f"{package}_loader",
        data_path=str(scratch / BUNDLE),
        code_paths=list(map(str, (scratch / "code").iterdir())),
        pip_requirements=[f"{name}=={version}" for name, version in config["libraries"].items()],
        signature=ModelSignature(Schema(inputs or [ColSpec(AnyType())]), Schema(outputs)),
        mlflow_model=Model(
            artifact_path=model.artifact_location,
            run_id=model.source_run_id,
            model_uuid=model.model_id,
            model_id=model.model_id,
        ),
    )
