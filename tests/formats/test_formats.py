"""What each release stored opens whole in this one. Never write an existing zip again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import clfq

HERE = Path(__file__).parent


def restore(machine, folder):
    redis = machine.client.cluster.redis
    shutil.copytree(folder / "blobs", machine.stack.artifacts / "clfq-blobs")
    write = {
        "string": redis.set,
        "hash": lambda key, value: redis.hset(key, mapping=value),
        "list": lambda key, value: redis.rpush(key, *value),
        "set": lambda key, value: redis.sadd(key, *value),
        "zset": redis.zadd,
    }
    for key, (kind, value) in json.loads((folder / "redis.json").read_text()).items():
        write[kind](key, value)


@pytest.mark.parametrize("name", [path.name for path in HERE.glob("v*.zip")])
def test_stored_jobs_datasets_checkpoints_and_models_open(machine, tmp_path, name):
    shutil.unpack_archive(HERE / name, tmp_path)
    (head := machine()).run("up")
    restore(head, tmp_path)
    client = head.client
    assert [job.state for job in client.jobs()] == ["succeeded", "succeeded", "cancelled"] * 2
    assert "accuracy" in head.run("status", 1).stdout

    for model, data in ((1, "photos"), (4, "rows.csv")):
        then = pd.read_csv(client.fetch(model + 1, tmp_path / f"then-{model}.csv"))
        client.wait(client.predict(model, tmp_path / data, tmp_path / f"now-{model}.csv"), 60)
        now = pd.read_csv(tmp_path / f"now-{model}.csv")
        assert now["prediction"].tolist() == then["prediction"].tolist()
        np.testing.assert_allclose(now["confidence"], then["confidence"], atol=1e-4)

        folder, stored = (
            client.fetch(model, tmp_path / f"model-{model}"),
            client.status(model).result,
        )
        assert clfq.load_model(folder).classes == stored["classes"]
        again = client.wait(client.train(f"job:{model}", recipe=folder / "recipe.toml"), 60)
        manifests = (
            pd.read_csv(path / "manifest.csv")
            for path in (folder, client.fetch(again, tmp_path / f"again-{model}"))
        )
        pd.testing.assert_frame_equal(*manifests)
        assert (
            client.wait(client.evaluate(model, tmp_path / data), 60).result["counts"]["trained_on"]
            == stored["counts"]["train"]
        )

        assert client.wait(client.retry(model + 2), 120).state == "succeeded"
        assert any("resumed at epoch" in line.text for line in client.logs(model + 2))


@pytest.mark.parametrize("name", [path.name for path in HERE.glob("backbones-v*.zip")])
def test_stored_backbones_give_the_same_answers(tmp_path, name):
    shutil.unpack_archive(HERE / name, tmp_path)
    stored = list(tmp_path.glob("*/answers.json"))
    assert stored
    for answers in stored:
        now = clfq.load_model(answers.parent).predict(sorted(tmp_path.glob("*.png")))
        np.testing.assert_allclose(
            now.filter(like="p_"), json.loads(answers.read_text()), atol=1e-3
        )
