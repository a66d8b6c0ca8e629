"""Preprocess, train and predict through the local stack."""

import csv
import json
import os
import pty
import re
import shutil
import signal
import subprocess
import sys
from unittest.mock import Mock

import psutil
import pyarrow.parquet as pq
import pytest

import clfq
from clfq.specs.base import FOR_ROWS
from support.machines import until
from support.pictures import class_folders, encoded, photo


def rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def test_the_record_has_the_promised_shape(local, trained):
    record = local.json("status", trained.id)
    assert record == local.json("wait", f"job:{trained.id}")
    assert record in local.json("jobs")
    assert (record["kind"], record["state"], record["attempts"]) == ("train", "succeeded", 1)
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT[\d:]{8}\.\d{3}Z", record["finished_at"])
    assert record["progress"].items() >= {"done": 8, "total": 8, "unit": "epoch"}.items()
    result = record["result"]
    assert result["classes"] == ["blue", "green", "red"]
    assert result["counts"] == {"train": 62, "val": 14, "test": 14, "skipped": 0}
    assert result["metrics"]["test_accuracy"] > 0.9
    assert "epoch 8/8" in local.run("logs", trained.id).stdout


def test_the_run_holds_parameters_curves_scores_and_one_model(local, trained):
    with local.mlflow() as mlflow:
        run = mlflow.get_run(trained.result["run_id"])
        for curve in ("train/loss", "train/accuracy", "val/loss", "val/accuracy"):
            steps = [point.step for point in mlflow.get_metric_history(run.info.run_id, curve)]
            assert steps == list(range(1, 9))
    assert run.info.status == "FINISHED"
    assert trained.spec.keys() - run.data.params.keys() == set(FOR_ROWS)
    assert run.data.params.keys() >= {"dataset_digest", "weights_digest"}
    assert (run.data.params["epochs"], run.data.params["size"]) == ("8", "16")
    accuracy = trained.result["metrics"]["test_accuracy"]
    assert run.data.tags["mlflow.note.content"].startswith(f"**Test accuracy: {accuracy:.1%}")
    assert run.info.start_time == round(trained.started_at.timestamp() * 1000)
    assert run.data.metrics.items() >= trained.result["metrics"].items()
    assert [f"models:/{m.model_id}" for m in run.outputs.model_outputs] == [
        trained.result["model_uri"]
    ]


def test_with_no_data_it_trains_on_the_digits(local):
    ran = local.run("submit", "train", "--model", "cnn", "--json")
    assert "sample:digits" in ran.stderr.splitlines()[0]
    assert re.search(r"^Training: \d+/\d+ epochs", ran.stderr, re.MULTILINE)
    assert "\x1b" not in ran.stderr
    assert json.loads(ran.stdout)["result"]["metrics"]["test_accuracy"] >= 0.98


def test_a_second_job_decodes_and_uploads_nothing(local, tmp_path):
    folder = class_folders(tmp_path, 10, seed=7000)

    def work(seed):
        client = clfq.Client(home=local.home, reporter=(reporter := Mock()))
        job = client.wait(client.preprocess(folder, seed=seed), 60)
        doings = {call.args[0] for call in reporter.progress.call_args_list}
        return job.result["decoded"], "Packing" in doings

    assert (work(1), work(2)) == ((20, True), (0, False))


def test_train_takes_a_preprocess_jobs_split_even_before_it_ends(local, tmp_path):
    folder = class_folders(tmp_path / "data", 10, seed=100)
    (folder / "red" / "broken.jpg").write_text("<html>")
    dataset = local.client.preprocess(folder, split="50/50/0", seed=3)
    job = local.client.train(dataset, epochs=1, seed=4)
    shutil.rmtree(folder)
    result = local.client.wait(job).result
    assert result["counts"] == {"train": 10, "val": 10, "test": 0, "skipped": 1}
    assert "red/broken.jpg" in " ".join(result["notes"])
    assert {name[:4] for name in result["metrics"]} == {"val_"}

    local.run("fetch", dataset.id, "-o", tmp_path / "dataset")
    local.run("fetch", job.id, "-o", tmp_path / "model")
    assert rows(tmp_path / "dataset/manifest.csv") == rows(tmp_path / "model/manifest.csv")
    assert (tmp_path / "model/weights.safetensors").exists()
    assert "--force" in local.run("fetch", job.id, "-o", tmp_path / "model", expect=2).stderr


def test_predictions_have_a_row_for_each_input_in_order(local, trained, tmp_path):
    folder = class_folders(tmp_path / "new", 300, seed=1000)  # two shards
    shutil.copy(folder / "red/1000.png", folder / "=copy.png")
    (folder / "empty.jpg").touch()
    (folder / "gone.jpg").symlink_to("nowhere")
    output = tmp_path / "out/predictions.csv"
    job = local.json("submit", "predict", trained.id, folder, "-o", output)

    found = rows(output)
    inputs = [f"{name}/{n}.png" for name in ("blue", "red") for n in range(1000, 1300)]
    paths = ["'=copy.png", *inputs[:300], "empty.jpg", "gone.jpg", *inputs[300:]]
    assert [row["path"] for row in found] == paths
    assert list(found[0]) == [
        *["path", "prediction", "confidence", "p_blue", "p_green", "p_red", "error"]
    ]
    failed = [row for row in found if row["error"]]
    assert [(row["prediction"], row["p_red"]) for row in failed] == [("", "")] * 2
    assert sum(row["path"].startswith(f"{row['prediction']}/") for row in found) > 570
    assert job["result"]["counts"] == {"predicted": 601, "errors": 2}

    local.run("fetch", job["id"], "-o", tmp_path / "p.parquet")
    local.run("fetch", job["id"], "-o", tmp_path / "p.jsonl")
    lines = [json.loads(line) for line in (tmp_path / "p.jsonl").read_text().splitlines()]
    assert lines == pq.read_table(tmp_path / "p.parquet").to_pylist()
    assert lines[0]["path"] == "=copy.png"

    with local.mlflow() as mlflow:
        run = until(lambda: local.client.status(job["id"]).run_id)
        (used,) = until(lambda: mlflow.get_run(run).inputs.dataset_inputs)
    assert used.dataset.name == "new"


def test_a_detached_prediction_is_written_by_wait(local, trained, colours, tmp_path):
    uri, output = trained.result["model_uri"], tmp_path / "later.csv"
    job = local.run("submit", "predict", uri, colours / "red/0.png", "-o", output, "-d").stdout
    local.run("wait", int(job))
    assert [(row["path"], row["prediction"]) for row in rows(output)] == [("0.png", "red")]


def test_a_job_that_can_read_no_input_fails_at_its_first_attempt(local, trained, tmp_path):
    (tmp_path / "a.jpg").write_bytes(encoded(photo(0), "JPEG")[:900])
    job = local.json("submit", "predict", trained.id, tmp_path, "-o", tmp_path / "p.csv", expect=1)
    assert (job["error"]["cause"], job["attempts"]) == ("bad_input", 1)
    assert not (tmp_path / "p.csv").exists()


_WITHOUT_CLFQ = """
import sys, base64, pathlib
sys.modules["clfq"] = None
import mlflow.pyfunc
model = mlflow.pyfunc.load_model(sys.argv[1])
paths = sys.argv[2:]
raw = [pathlib.Path(path).read_bytes() for path in paths]
uris = ["data:image/png;base64," + base64.b64encode(data).decode() for data in raw]
for images in (paths, raw, uris, ["none.jpg"]):
    print(model.predict(images).to_json(orient="records"))
"""


def test_the_mlflow_model_needs_no_clfq_and_agrees_with_the_batch(local, trained, tmp_path):
    folder = tmp_path / "photos"
    folder.mkdir()
    for number in range(8):
        photo(number).save(folder / f"{number}.jpg")
    local.client.wait(local.client.predict(trained, folder, tmp_path / "batch.parquet"))
    batch = pq.read_table(tmp_path / "batch.parquet").drop(["path"]).to_pylist()

    command = [sys.executable, "-c", _WITHOUT_CLFQ, trained.result["model_uri"]]
    command += sorted(folder.iterdir())
    printed = subprocess.check_output(command, env=os.environ | local.json("env"), cwd=tmp_path)
    *answers, missing = map(json.loads, printed.splitlines())
    assert answers == [[pytest.approx(row, abs=1e-4) for row in batch]] * 3
    assert missing[0]["prediction"] is None
    assert "path" in missing[0]["error"]


def test_bad_input_is_refused_before_anything_is_queued(local, trained, colours, tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "taken.csv").write_text("mine")
    before = len(local.client.jobs())
    for arguments, words in [
        (["train", tmp_path / "missing"], "no folder or file"),
        (["train", tmp_path / "empty"], "no images"),
        (["train", colours / "red"], "one class"),
        (["train", colours, "--model", "cnm"], "Did you mean cnn?"),
        (["train", colours, "--epochs", "-1"], "--epochs -1"),
        (["train", colours, "--split", "500/50/50"], "there are 90"),
        (["train", colours, "--after", "9999"], "no job 9999"),
        (["predict", trained.id, colours, "-o", tmp_path / "taken.csv"], "--force"),
        (["predict", trained.id, colours, "-o", tmp_path / "p.txt"], ".parquet"),
        (["predict", "best", colours], "no registered model"),
        (["predict", "nobody@champion", colours], "no registered model nobody"),
    ]:
        assert words in local.run("submit", *arguments, expect=2).stderr
    assert len(local.client.jobs()) == before
    assert (tmp_path / "taken.csv").read_text() == "mine"


def test_ctrl_c_ends_a_starting_worker_quietly(local):
    process = local.start("worker")
    until(psutil.Process(process.pid).children, what="its runner")
    process.send_signal(signal.SIGINT)
    said = process.communicate(timeout=60)[1]
    assert "Starting 1 worker" in said and "Traceback" not in said


def test_a_terminal_gets_a_live_bar_and_ctrl_c_only_detaches(local, colours):
    ours, theirs = pty.openpty()
    process = local.start("submit", "train", colours, "--epochs", 5000, stderr=theirs)
    screen = bytearray()

    def shows(words):
        screen.extend(os.read(ours, 4096))
        return words in screen

    until(lambda: shows(b"/5,000 epochs"))
    process.send_signal(signal.SIGINT)
    until(lambda: shows(b"clfq cancel"))
    assert process.wait() == 130
    assert b"\x1b[" in screen
    job = local.client.jobs(1)[0]
    assert job.state == "running"
    local.run("cancel", job.id)
    assert local.json("wait", job.id, expect=1)["state"] == "cancelled"


@pytest.mark.slow
def test_a_deleted_experiment_does_not_hold_jobs_up(local, colours):
    with local.mlflow() as mlflow:
        mlflow.delete_experiment(mlflow.create_experiment("binned"))
    job = local.client.wait(local.client.train(colours, epochs=1, experiment="binned"), 120)
    with local.mlflow() as mlflow:
        assert mlflow.get_experiment(job.experiment_id).name == "binned-2"
