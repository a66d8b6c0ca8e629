"""Pretrained models, recipes and reports through the whole stack."""

import csv
import os
import re
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image

from support.pictures import class_folders

SMALL = {"model": "mobilenetv3_large_100", "size": 64}


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return class_folders(tmp_path_factory.mktemp("photos"), 24, seed=3000, side=48)


def succeeded(machine, job):
    job = machine.client.wait(job, 240)
    assert job.state == "succeeded", job.error
    return job


def embedded(machine, job):
    return any(
        line.text.startswith("extracting features starts") for line in machine.client.logs(job)
    )


def test_auto_picks_a_backbone_explains_itself_and_serves_the_same_answers(local, photos, tmp_path):
    summary = local.run("submit", "train", photos, "--recall", "red=1").stdout
    job = local.client.jobs(1)[0]
    assert "frozen, with a new head" in summary
    assert re.search(r"red +100\.0% +[\d.]+% +\d", summary)
    assert job.result["per_class"]["red"]["support"] > 0
    assert job.result["metrics"]["val_accuracy"] > 0.85
    with local.mlflow() as mlflow:
        params = mlflow.get_run(job.run_id).data.params
        artifacts = {file.path for file in mlflow.list_artifacts(job.run_id)}
    assert (params["model"], params["tune"], params["network"] in summary) == ("auto", "head", True)
    assert artifacts >= {"report.html", "loss.svg", "accuracy.svg", "confusion.svg"}
    fetched = local.client.fetch(job, tmp_path / "model")
    assert all(
        ElementTree.parse(plot).getroot().tag.endswith("svg") for plot in fetched.glob("*.svg")
    )
    assert "95% interval" in (fetched / "report.html").read_text()

    local.run("submit", "predict", job.id, photos / "red", "-o", tmp_path / "p.csv", "--preview")
    assert (tmp_path / "p-preview.html").read_text().count("<img") == 24
    code = "import sys, mlflow.pyfunc as p\n"
    code += "print(p.load_model(sys.argv[1]).predict(sys.argv[2:]).to_csv())"
    command = [sys.executable, "-c", code, job.result["model_uri"], *sorted(photos.glob("red/*"))]
    offline = os.environ | local.client.env() | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path)}
    served = csv.DictReader(subprocess.check_output(command, env=offline, text=True).splitlines())
    for one, other in zip(served, csv.DictReader((tmp_path / "p.csv").open()), strict=True):
        assert one["prediction"] == other["prediction"]
        assert float(one["p_red"]) == pytest.approx(float(other["p_red"]), abs=1e-4)


def test_each_depth_of_tuning_changes_only_its_layers_and_features_are_cached(
    local, photos, tmp_path
):
    jobs = [
        succeeded(local, local.client.train(photos, **SMALL, tune=tune, epochs=2))
        for tune in ("head", "last", "all", "all")
    ]
    assert [embedded(local, job) for job in jobs] == [True, False, False, False]
    assert {job.result["epochs"] for job in jobs} == {2}
    assert jobs[2].files["weights.safetensors"] == jobs[3].files["weights.safetensors"]
    head, last, whole = (
        safetensors.torch.load(local.client.cluster.store.read(job.files["weights.safetensors"]))
        for job in jobs[:3]
    )
    changed = [
        [
            not torch.equal(head[name], other[name])
            for name in ("trunk.conv_stem.weight", "trunk.conv_head.weight")
        ]
        for other in (last, whole)
    ]
    assert changed == [[False, True], [True, True]]

    own = local.client.fetch(jobs[2], tmp_path / "tuned") / "weights.safetensors"
    assert embedded(local, succeeded(local, local.client.train(photos, **SMALL, weights=own)))
    refused = local.run(
        "submit", "train", photos, "--model", "resnet18", "--weights", own, expect=2
    )
    assert "do not fit" in refused.stderr


def test_fine_tuning_is_tried_when_a_frozen_trunk_falls_short(local, tmp_path):
    random = np.random.default_rng(0)
    for number in range(80):
        (tmp_path / "ab"[number % 2]).mkdir(exist_ok=True)
        noise = random.integers(0, 256, (40, 40, 3), dtype=np.uint8)
        Image.fromarray(noise).save(tmp_path / "ab"[number % 2] / f"{number}.png")
    job = succeeded(local, local.client.train(tmp_path, **SMALL, epochs=2, split="50/50/0"))
    assert "Fine-tuning was tried" in " ".join(job.result["notes"])


def test_fine_tuning_that_loses_is_not_said_to_be_the_model(local, tmp_path):
    data = class_folders(tmp_path / "photos", 100, seed=5000, side=48)
    for name, other in (("red", "blue"), ("blue", "red")):  # too many wrong labels to score 0.85
        for number in range(5000, 5025):
            (data / name / f"{number}.png").rename(data / other / f"wrong-{number}.png")
    ruinous = {"weight_decay": 9000, "epochs": 1}
    job = succeeded(local, local.client.train(data, **SMALL, **ruinous, split="50/50/0"))
    summary = local.run("status", job.id).stdout
    assert "frozen, with a new head" in summary and "kept epoch" not in summary
    folder = local.client.fetch(job, tmp_path / "model")
    with local.mlflow() as mlflow:
        description = mlflow.get_run(job.run_id).data.tags["mlflow.note.content"]
    for page in (description, *((folder / n).read_text() for n in ("report.html", "loss.svg"))):
        assert "tried, and not kept" in page
    assert re.search("kept: .* frozen, with a new head", local.run("logs", job.id).stdout)
    again = succeeded(local, local.client.train(job, recipe=folder / "recipe.toml"))
    assert again.result["metrics"] == pytest.approx(job.result["metrics"], abs=1e-3)


@pytest.mark.slow
def test_only_the_client_needs_the_model_hub(farm, photos, tmp_path):
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": tmp_path}
    farm.workers(1, **offline)
    train = ["submit", "train", photos, "--model", "mobilenetv3_large_100", "--size", 64]
    assert "--model cnn" in farm.machine(**offline).json(*train, expect=1)["error"]["message"]
    assert farm.user.json(*train)["state"] == "succeeded"
    assert farm.machine(**offline).json(*train)["state"] == "succeeded"


def test_a_recipe_can_be_printed_edited_and_run(local, photos, tmp_path):
    assert len(local.json("recipes")) == 5
    edited = local.run("recipes", "catdog-cnn").stdout.replace("size = 150", "size = 32")
    (tmp_path / "mine.toml").write_text(edited)
    job = local.json("submit", "train", photos, "--recipe", tmp_path / "mine.toml", "--epochs", 12)
    assert job["result"]["counts"] == {"train": 32, "val": 16, "test": 0, "skipped": 0}
    assert (job["result"]["size"], job["result"]["epochs"]) == (32, 12)
    assert job["result"]["metrics"]["val_accuracy"] > 0.9

    scratch = local.client.train(
        photos, model="squeezenet1_1", from_scratch=True, size=48, epochs=1
    )
    assert "from scratch" in succeeded(local, scratch).result["model"]
