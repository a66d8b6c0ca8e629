"""A team's day: a sweep, the registry, and then predictions and an evaluation by name."""

import json
import re
import shutil
import signal
import statistics

import numpy as np
import pytest
from PIL import Image

import clfq
from support.machines import until
from support.pictures import class_folders
from support.tables import as_csv, customers, read_csv

RATES = "lr=0.003,0.002,1e-7,2e-7,3e-7,4e-7,5e-7"


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """Some labels are wrong, so that accuracies are not all 1."""
    root = tmp_path_factory.mktemp("photos")
    for split, each, seed in (("train", 30, 0), ("val", 10, 100), ("test", 10, 200)):
        class_folders(root / split, each, seed=seed)
    (root / "test/red/200.png").rename(root / "test/blue/wrong.png")
    return root


@pytest.fixture(scope="module")
def sweep(local, photos):
    return local.json("submit", "sweep", photos, "--model", "cnn", "--epochs", 9, "--try", RATES)


def agree(machine, sweep, photos, name, folder):
    machine.run("promote", sweep["id"], name)
    machine.run("submit", "predict", name, photos / "test", "-o", folder / "out.csv")
    right = [row["path"].startswith(row["prediction"]) for row in read_csv(folder / "out.csv")]
    scored = machine.json("submit", "evaluate", name, photos / "test")["result"]["metrics"]
    assert (
        sweep["result"]["metrics"]["test_accuracy"]
        == statistics.mean(right)
        == scored["accuracy"]
        == 0.95
    )
    assert scored["log_loss"] == pytest.approx(
        sweep["result"]["metrics"]["test_log_loss"], abs=1e-4
    )


def test_a_sweep_its_promoted_model_and_an_evaluation_agree(local, sweep, photos, tmp_path):
    agree(local, sweep, photos, "colours@prod", tmp_path)


def test_a_sweep_and_its_winner_are_one_version(local, sweep):
    versions = [
        local.client.promote(job, "same").model
        for job in (sweep["id"], sweep["result"]["best_trial"])
    ]
    assert [version.version for version in versions] == [1, 1]


def test_promoting_a_beaten_trial_names_its_sweep(local, sweep):
    winner, beaten = (trial["id"] for trial in sweep["result"]["trials"][:2])
    assert f"give {sweep['id']} in" in local.run("promote", beaten, "beaten").stderr
    assert not local.run("promote", winner, "beaten").stderr


def test_a_sweeps_report_lists_its_trials(local, sweep, tmp_path):
    report = (local.client.fetch(sweep["id"], tmp_path / "model") / "report.html").read_text()
    assert f"7 trials, job {sweep['result']['best_trial']}." in report and "5e-07" in report


def test_weak_trials_stop_and_only_the_winner_is_scored_on_test(local, sweep):
    result = sweep["result"]
    trials = [local.client.status(trial["id"]) for trial in result["trials"]]
    assert sorted(job.spec["lr"] for job in trials) == sorted(map(float, RATES[3:].split(",")))
    assert result["best_trial"] == trials[0].id
    assert result["metrics"]["val_log_loss"] == pytest.approx(
        trials[0].result["metrics"]["val_log_loss"]
    )
    assert not any(name.startswith("test") for job in trials for name in job.result["metrics"])
    assert len({job.files["dataset"] for job in trials}) == 1
    stopped = [job for job in trials if job.result.get("stopped")]
    assert stopped and all(job.result["epochs"] < 9 for job in stopped)
    said = local.run("status", stopped[0].id).stdout
    assert not re.search("log loss [0-9]", said)  # its curve's is softened
    assert "stopped early" in local.run("submit", "predict", stopped[0].id, ".", expect=2).stderr
    with local.mlflow() as mlflow:
        query = f"tags.mlflow.parentRunId = '{result['run_id']}'"
        runs = mlflow.search_runs([sweep["experiment_id"]], query)
    assert sorted(run.info.run_id for run in runs) == sorted(job.run_id for job in trials)


def test_a_sweep_is_one_row_of_the_jobs_and_its_status_lists_the_trials(local, sweep):
    trials = {trial["id"] for trial in sweep["result"]["trials"]}
    every = local.client.jobs(trials=False)
    assert local.client.jobs(2, trials=False) == every[-2:]
    listed = local.run("jobs", "-n", 1000).stdout.splitlines()[1:]
    assert sweep["id"] in (ids := {int(line.split()[0]) for line in listed}) and not ids & trials
    assert trials <= {job["id"] for job in local.json("jobs")}
    first = local.run("status", sweep["id"]).stdout.split("OPTIONS")[1].split()
    log = [line.text for line in local.client.logs(sweep["id"])]
    assert sum("a trial is queued with lr=" in line for line in log) == 7
    assert f"winner is job {first[0]}" in str(log) and "scoring the winner starts" in str(log)
    assert first[:2] == [str(sweep["result"]["best_trial"]), "winner"]


def test_a_search_over_a_range_outlives_failed_trials(local, tmp_path):
    (tmp_path / "a.csv").write_text(as_csv(customers()))
    tries = {"lr": [0.01, 1e30], "batch_size": "8..32"}
    job = local.client.wait(
        local.client.sweep(tmp_path / "a.csv", tries, trials=7, model="mlp", epochs=3), 120
    )
    states = {
        (trial["options"]["lr"], trial["state"] == "failed") for trial in job.result["trials"]
    }
    assert job.state == "succeeded" and states == {(0.01, False), (1e30, True)}
    assert all(8 <= trial.options["batch_size"] <= 32 for trial in local.client.trials(job))
    assert "test_accuracy" in job.result["metrics"] and "diverged" in job.result["notes"][-1]


def test_promote_says_what_it_replaces_and_an_alias_is_resolved_at_submit(
    local, sweep, trained, colours
):
    assert "replaces" not in local.run("promote", trained.id, "paint@prod").stdout
    job = local.client.predict("paint@prod", colours, queue="nobody")
    said = local.run("promote", sweep["id"], "paint@prod").stdout
    assert "is version 2" in said and f"replaces version 1 (job {trained.id}" in said
    assert local.client.cancel(job).spec["model"] == "models:/paint/1" and job.needs == {
        "model": trained.id
    }
    assert local.client.promote("models:/paint/1", "paint@old").model.version == 1
    listed = [(v["version"], v["aliases"], v["job"]) for v in local.json("models", "paint")]
    assert listed == [(2, ["prod"], sweep["id"]), (1, ["old"], trained.id)]
    bare = local.run("submit", "predict", "paint", colours, "--dry-run")
    assert "version 2 of paint" in bare.stdout and "paint@old is version 1" in bare.stderr
    assert (
        "it has @prod, @old"
        in local.run("submit", "predict", "paint@new", colours, expect=2).stderr
    )


def test_evaluation_leaves_out_what_was_trained_on(local, sweep, photos, tmp_path):
    job = local.client.wait(local.client.evaluate(sweep["id"], photos), 60)
    assert job.result["counts"] == {"scored": 40, "trained_on": 60, "skipped": 0}
    report = (local.client.fetch(job, tmp_path / "report") / "report.html").read_text()
    assert "test/blue/wrong.png" in report and 'alt="heatmap"' in report
    job = local.client.wait(local.client.evaluate(sweep["id"], photos / "train"), 60)
    assert "trained on them all" in job.error.message


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl", "out.parquet"])
def test_append_predicts_only_what_the_file_lacks(local, trained, colours, tmp_path, name):
    import pandas as pd

    (folder := tmp_path / "in").mkdir()
    read = {"csv": pd.read_csv, "parquet": pd.read_parquet}.get(
        name[4:], lambda p: pd.read_json(p, lines=True)
    )

    def append(**options):
        options = {"append": True, "top_k": 2, "min_confidence": 0.999999} | options
        job = local.client.predict(trained, folder, tmp_path / name, **options)
        return local.client.wait(job, 60).result["counts"]

    shutil.copy(colours / "red/1.png", folder / "=b.png")
    assert append() == {"predicted": 1, "errors": 0}
    shutil.copy(colours / "blue/1.png", folder / "a.png")
    assert append() == {"predicted": 1, "errors": 0}
    (folder / "empty.png").touch()
    assert append() == {"predicted": 0, "errors": 1}
    before = (tmp_path / name).read_bytes()
    assert append() == {"predicted": 0, "errors": 0}
    assert (tmp_path / name).read_bytes() == before
    found = read(tmp_path / name)
    assert found["prediction"].tolist()[:2] == ["red", "blue"] and len(found) == 3
    assert (found["confidence_2"] < found["confidence"])[:2].all() and found["unsure"].all()
    with pytest.raises(clfq.BadInput, match=r"has the column prediction_2.*same --top-k"):
        append(top_k=1)
    with pytest.raises(clfq.BadInput, match=r"--min-confidence between 0[.\d]* and (0\.\d+|1)\."):
        append(min_confidence=0.2)


def test_append_says_that_it_does_not_try_an_error_again(local, trained, tmp_path):
    (tmp_path / "a.png").write_text("not a picture")
    command = ("submit", "predict", trained.id, tmp_path, "-o", tmp_path / "o.csv", "--append")
    assert "Could not read 1 file" in local.run(*command).stdout
    assert "has an error for 1 image" in local.run(*command).stderr
    assert "--append" in local.run(*command[:-1], expect=2).stderr
    (tmp_path / "o.csv").write_text("age,prediction\n3,yes\n")
    assert "--append" not in local.run(*command[:-1], expect=2).stderr


def test_the_onnx_file_and_load_model_agree_with_batch_prediction(
    local, trained, colours, tmp_path
):
    import onnxruntime

    local.client.wait(local.client.predict(trained, colours, tmp_path / "out.csv"), 60)
    rows = read_csv(tmp_path / "out.csv")
    folder = local.client.fetch(trained, tmp_path / "onnx", format="onnx")
    names = [f"p_{name}" for name in json.loads((folder / "model.json").read_text())["classes"]]
    expected = [[float(row[name]) for name in names] for row in rows]
    images = [Image.open(colours / row["path"]) for row in rows]
    (found,) = onnxruntime.InferenceSession(folder / "model.onnx").run(
        None, {"pixels": np.stack(images)}
    )
    np.testing.assert_allclose(found, expected, atol=1e-4)
    model = clfq.load_model(local.client.fetch(trained, tmp_path / "model"))
    np.testing.assert_allclose(model.predict(images[0])[names], expected[:1], atol=1e-4)
    np.testing.assert_allclose(
        model.predict([colours / row["path"] for row in rows])[names], expected, atol=1e-4
    )

    again = local.client.wait(
        local.client.train(trained, recipe=tmp_path / "model/recipe.toml"), 60
    )
    assert again.result["metrics"] == trained.result["metrics"]


def test_jobs_filters_top_and_a_dry_run(local, sweep, photos):
    assert sweep["id"] in [
        job["id"] for job in local.json("jobs", "--kind", "sweep", "--state", "succeeded")
    ]
    assert local.json("jobs", "--kind", "sweep", "--user", "nobody") == []
    assert "give one of" in local.run("jobs", "--state", "done", expect=2).stderr
    waiting = local.client.train(photos, queue="nobody", experiment="idle")
    assert [job.id for job in local.client.jobs(experiment="idle")] == [waiting.id]
    screen = local.run("top").stdout
    assert "LOAD" in screen and "1 queued" in screen
    assert re.search(r"^nobody +0 +0 +1 +0$", screen, re.MULTILINE)  # no worker, and one queued
    local.client.cancel(waiting)
    said = local.run("submit", "train", photos, "--dry-run").stdout
    assert "60 train, 20 test, 20 val" in said and local.client.jobs(1)[0].id == waiting.id


def long_sweep(farm, photos, epochs):
    job = farm.client.sweep(
        photos, {"lr": [0.001, 0.002, 0.003, 0.004]}, model="cnn", epochs=epochs, early_stop=False
    )

    def under_way():
        return [
            trial
            for trial in farm.client.jobs(state="running")
            if trial.sweep == job.id and trial.checkpoint
        ]

    return job, until(under_way, what="a trial's checkpoint")[0]


@pytest.mark.slow
def test_a_sweep_on_two_workers_loses_no_trial_when_one_is_killed(farm, photos, tmp_path):
    workers = farm.workers(2)
    job, trial = long_sweep(farm, photos, 120)
    next(worker for worker in workers if worker.name == trial.worker).signal(signal.SIGKILL)
    job = farm.client.wait(job, 180)
    assert [trial["state"] for trial in job.result["trials"]] == ["succeeded"] * 4
    assert farm.client.status(trial).attempts == 2
    agree(farm.user, job.model_dump(), photos, "farm@prod", tmp_path)

    job, _ = long_sweep(farm, photos, 10_000)
    farm.client.cancel(job)
    assert {trial.state for trial in farm.client.trials(job)} == {"cancelled"}
    until(lambda: not any(worker.job for worker in farm.client.workers()))
