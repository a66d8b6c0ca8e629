"""A table's way through the same commands as images."""

import json
import random
import re
import statistics
import subprocess
import sys
import tomllib

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import clfq
from clfq.data.tables import grids
from clfq.ml.bundle import read_folder
from clfq.ml.classifier import Classifier
from clfq.ml.tables.names import FEATURES
from support.tables import HEADER, as_csv, customers, read_csv


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    path = tmp_path_factory.mktemp("table") / "customers.csv"
    path.write_text(as_csv(customers(400)))
    return path


@pytest.fixture(scope="module")
def model(local, table):
    return local.json("submit", "train", table, "--label", "churn")


def finished(local, job):
    job = local.client.wait(job, 120)
    assert job.state == "succeeded", job.error
    return job


def test_training_gives_scores_reports_and_a_manifest(local, model, tmp_path):
    result = model["result"]
    assert result["counts"] == {"train": 280, "val": 60, "test": 60, "skipped": 0}
    assert result["metrics"]["test_accuracy"] > 0.85 and "learnt" not in str(result["notes"])
    assert (
        "separated by commas, header on line 1; labels in churn"
        in local.run("status", model["id"]).stdout
    )
    folder = local.client.fetch(model["id"], tmp_path / "model")
    report = (folder / "report.html").read_text()
    assert report.index("balance") < report.index("visits") < report.index(">id<")  # by importance
    assert "Zürich" in (folder / "dataset.html").read_text()
    manifest = read_csv(folder / "manifest.csv")
    assert [(row["row"], row["label"]) for row in manifest] == [
        (str(n), row[-1]) for n, row in enumerate(customers(400), 1)
    ]
    with local.mlflow() as mlflow:
        curve = mlflow.get_metric_history(result["run_id"], "val/loss")
    assert len(curve) == result["epochs"]


def test_predictions_carry_the_input_through_in_shards(local, model, tmp_path, monkeypatch):
    rows = [[*row, "=1+1", "old"] for row in customers(300, seed=1)]
    rows[5][2], rows[7][3] = "Oslo", "lots"
    (tmp_path / "new.csv").write_text(as_csv(rows, [*HEADER, "=note", "prediction"]))
    monkeypatch.setattr(grids, "_CHARACTERS_AT_ONCE", 4000)
    job = finished(
        local, local.client.predict(model["id"], tmp_path / "new.csv", tmp_path / "out.csv")
    )
    assert len(local.client.cluster.ledger.outputs(job.id, "classify")) > 2
    assert job.result["counts"] == {"predicted": 299, "errors": 1}
    assert job.result["unseen"] == {"city": 1}

    found = read_csv(tmp_path / "out.csv")
    ours = ["prediction", "confidence", "p_no", "p_yes", "error", "warning"]
    assert list(found[0]) == [*HEADER, "'=note", "prediction_input", *ours]
    assert [row["id"] for row in found] == [row[0] for row in rows]
    assert (found[0]["id"], found[0]["'=note"], found[0]["prediction_input"]) == (
        "00301",
        "'=1+1",
        "old",
    )
    assert found[5]["prediction"] and not found[7]["prediction"] and "lots" in found[7]["error"]
    warned = [(n, row["warning"][:14]) for n, row in enumerate(found) if row["warning"]]
    assert warned == [(5, 'city is "Oslo"')]
    assert statistics.mean(row["prediction"] == row["churn"] for row in found) > 0.85
    exact = pq.read_table(local.client.fetch(job, tmp_path / "out.parquet"))
    assert exact["=note"][0].as_py() == "=1+1"


def test_a_missing_column_or_the_wrong_kind_of_data_is_refused_at_once(
    local, model, trained, table, colours, tmp_path
):
    (tmp_path / "new.csv").write_text(table.read_text().replace("city", "town"))
    for words, arguments in {
        "needs the column city": ["predict", model["id"], tmp_path / "new.csv"],
        "takes a table": ["predict", model["id"], colours],
        "--size is for images": ["train", table, "--size", 32],
        "give auto, mlp": ["train", table, "--model", "cnn"],
        "holds images": ["train", colours, "--model", "gbdt"],
    }.items():
        assert words in local.run("submit", *arguments, expect=2).stderr


def test_evaluation_leaves_out_the_training_rows_and_never_scores_unknown_labels(
    local, model, table, tmp_path
):
    result, metrics = (
        finished(local, local.client.evaluate(model["id"], table)).result,
        model["result"]["metrics"],
    )
    assert result["counts"] == {"scored": 120, "trained_on": 280, "skipped": 0}
    assert result["metrics"]["accuracy"] == pytest.approx(
        (metrics["val_accuracy"] + metrics["test_accuracy"]) / 2
    )
    (tmp_path / "marked.csv").write_text(
        as_csv([[*row[:-1], f"{row[-1]}+"] for row in customers(seed=5)])
    )
    refused = local.run("submit", "evaluate", model["id"], tmp_path / "marked.csv", expect=2)
    assert "match no class" in refused.stderr and "queued" not in refused.stderr


def test_a_held_out_file_with_nothing_to_score_fails_the_job(local, table, tmp_path):
    (copy := tmp_path / "copy.csv").write_bytes(table.read_bytes())
    job = local.client.wait(local.client.preprocess(table, val_data=copy), 60)
    assert job.error.cause == "bad_input" and "same features as a row in train" in job.error.message


def test_a_training_that_blows_up_fails_rather_than_giving_a_model(local, table):
    job = local.client.wait(local.client.train(table, model="mlp", lr=50, epochs=3), 60)
    assert job.state == "failed" and "diverged. Try a lower --lr" in job.error.message


def test_a_dry_run_refuses_the_output_that_the_job_would(local, model, table, tmp_path):
    (taken := tmp_path / "taken.csv").touch()
    command = "submit", "predict", model["id"], table, "--dry-run", "-o"
    assert "is the input" in local.run(*command, table, expect=2).stderr
    assert "--force" in local.run(*command, taken, expect=2).stderr
    assert "nothing was queued" in local.run(*command, taken, "--force").stdout


def test_predictions_never_replace_their_input(local, model, table):
    refused = local.run("submit", "predict", model["id"], table, "-o", table, "--force", expect=2)
    assert "is the input" in refused.stderr


def test_the_mlflow_model_and_load_model_take_raw_columns_with_gaps(local, model, table, tmp_path):
    finished(local, local.client.predict(model["id"], table, tmp_path / "out.parquet"))
    expected = pq.read_table(tmp_path / "out.parquet")["p_yes"].to_numpy()
    code = (
        "import sys, mlflow.pyfunc as p, pandas; model = p.load_model(sys.argv[1]); "
        "print(model.predict(pandas.read_csv(sys.argv[2]))['p_yes'].tolist()); "
        "assert 'clfq' not in sys.modules; "
        "assert 'visits' in model.metadata.signature.inputs.input_names()"
    )
    command = [sys.executable, "-c", code, model["result"]["model_uri"], table]
    printed = subprocess.check_output(command, env=local.environ | local.client.env())
    np.testing.assert_allclose(json.loads(printed), expected, atol=1e-5)

    classifier = local.client.load_model(model["id"])
    frame = pd.read_csv(table, parse_dates=["joined"]).rename(columns=str.upper)
    np.testing.assert_allclose(classifier.predict(frame)["p_yes"], expected, atol=1e-5)
    one = classifier.predict({"joined": None, "city": "Zürich", "balance": "12", "visits": None})
    assert one["prediction"].tolist() == ["yes"]


@pytest.mark.parametrize("name", ["auto", "gbdt", "mlp"])
def test_a_fetched_recipe_repeats_the_run(local, model, name, tmp_path):
    first = finished(
        local, local.client.train(f"job:{model['id']}", model=name, seed=3, recall="YES=0.95")
    )
    folder = local.client.fetch(first, tmp_path / "model")
    assert tomllib.loads((folder / "recipe.toml").read_text())["seed"] == 3
    again = finished(local, local.client.train(first, recipe=folder / "recipe.toml"))
    assert again.result["metrics"] == first.result["metrics"]
    assert first.result["metrics"]["test_accuracy"] > 0.75
    if name == "mlp":
        assert (
            "Checked"
            in local.run("fetch", first.id, "--format", "onnx", "-o", tmp_path / "onnx").stderr
        )
    if name == "gbdt":
        with pytest.raises(clfq.BadInput, match="--model mlp"):
            local.client.fetch(first, tmp_path / "onnx", format="onnx")


def test_an_id_that_follows_the_label_is_not_learnt_and_a_giveaway_is_named(local, tmp_path):
    draw = random.Random(0)
    rows = [[n + 1, draw.random(), draw.random(), "ab"[n >= 100]] for n in range(200)]
    (tmp_path / "a.csv").write_text(as_csv(rows, ["id", "x", "z", "label"]))
    result = finished(local, local.client.train(tmp_path / "a.csv")).result
    assert result["metrics"]["test_accuracy"] < 0.75 and "Left out as ids: id." in result["notes"]
    assert result["warnings"][0].startswith("It has learnt little or nothing")

    (tmp_path / "b.csv").write_text(
        as_csv([[*row, row[3] * 2] for row in rows], ["id", "x", "z", "label", "code"])
    )
    job = finished(local, local.client.train(tmp_path / "b.csv", model="gbdt"))
    assert "told from code alone" in local.run("status", job.id).stdout
    assert (
        "told from code alone"
        in (local.client.fetch(job, tmp_path / "b") / "report.html").read_text()
    )


def test_a_split_is_kept_when_columns_are_read_otherwise(local, model, table, tmp_path):
    changed = {"categorical": "visits", "ignore": "city", "seed": 1}
    job = finished(local, local.client.preprocess(table, split_from=model["id"], **changed))
    before, after = (
        read_csv(local.client.fetch(number, tmp_path / str(number)) / "manifest.csv")
        for number in (model["id"], job.id)
    )
    assert before == after and job.result["columns"]["visits"] == "category"


def test_a_kept_split_that_parts_rows_now_alike_says_so(local, tmp_path):
    rows = [[n, *row[1:], n * 1.5] for n, row in enumerate(customers(200) + customers(200)[:50])]
    (path := tmp_path / "a.csv").write_text(as_csv(rows, [*HEADER, "z"]))
    first = finished(local, local.client.preprocess(path, label=HEADER[-1]))
    options = {"label": HEADER[-1], "ignore": "z", "split_from": first.id}
    second = finished(local, local.client.preprocess(path, **options))
    notes = " ".join(second.result["notes"])
    assert "with a twin in train" in notes and "in one split" not in notes


def test_iris(local):
    jobs = [
        local.client.train("sample:iris", **options) for options in ({"recipe": "iris-mlp"}, {})
    ]
    recipe, auto = (finished(local, job).result for job in jobs)
    assert recipe["counts"] == {"train": 120, "val": 0, "test": 30, "skipped": 0}
    assert min(recipe["metrics"]["test_accuracy"], auto["metrics"]["test_accuracy"]) > 0.8
    weights = local.client.load_model(jobs[0])._bundle.network.parameters()
    assert sum(weight.numel() for weight in weights) == 35


def test_with_many_classes_and_ignored_columns_the_recipe_still_repeats_the_run(local, tmp_path):
    rows = [[n % 60 + n / 1000, n % 7, n % 11, f"kind {n % 60}"] for n in range(600)]
    (tmp_path / "a.csv").write_text(as_csv(rows, ["x", "a", "b", "label"]))
    first = finished(local, local.client.train(tmp_path / "a.csv", ignore="a,b", epochs=2))
    assert list(first.result["columns"].values()) == ["number", "ignored", "ignored", "label"]
    recipe = local.client.fetch(first, tmp_path / "model") / "recipe.toml"
    again = finished(local, local.client.train(first, recipe=recipe))
    assert again.result["metrics"] == first.result["metrics"]


def test_a_name_for_images_is_not_given_to_a_model_of_rows(local, model, trained):
    local.run("promote", trained.id, "pictures")
    assert "takes images" in local.run("promote", model["id"], "pictures@new", expect=2).stderr
    assert len(local.client.models("pictures")) == 1


def test_a_column_that_is_spelt_otherwise_is_named(local, model, tmp_path):
    (tmp_path / "codes.csv").write_text(as_csv([[*r[:2], r[2][0], *r[3:]] for r in customers()]))
    result = finished(local, local.client.predict(model["id"], tmp_path / "codes.csv")).result
    assert result["notes"][0].startswith("Check column city: in 120 of 120 rows")
    assert 0.5 < result["mean_confidence"] <= 1

    usual = {"joined": "2024-01-01", "city": "Zürich", "balance": 1, "visits": None}
    rows = [usual | {"city": "Z"}, usual, usual | {"balance": None}]
    with pytest.warns(UserWarning, match="Check column city"):
        local.client.load_model(model["id"]).predict(rows[0])
    served = Classifier(read_folder(local.client.fetch(model["id"], tmp_path / "m")), served=True)
    first, second, third = served.predict(rows)["warning"]
    assert first.startswith('city is "Z", but training had') and second is None
    assert third.startswith("balance is blank")


def test_a_workbook_of_predictions_has_what_the_csv_has(local, model, table, tmp_path):
    job = finished(local, local.client.predict(model["id"], table, tmp_path / "out.xlsx"))
    expected = pd.read_csv(local.client.fetch(job, tmp_path / "out.csv"), parse_dates=["joined"])
    pd.testing.assert_frame_equal(pd.read_excel(tmp_path / "out.xlsx", engine="openpyxl"), expected)


def test_jobs_on_one_workbook_are_told_apart_by_their_sheet(local, model, tmp_path):
    with pd.ExcelWriter(book := tmp_path / "years.xlsx") as writer:
        for year in (2024, 2025):
            rows = pd.DataFrame(customers(30, seed=year), columns=HEADER)
            rows.to_excel(writer, sheet_name=str(year), index=False)
    job = finished(local, local.client.evaluate(model["id"], book, sheet="2025"))
    assert "years.xlsx#2025) succeeded" in local.run("status", job.id).stdout
    folder = local.client.fetch(job, tmp_path / "scores")
    assert "years.xlsx#2025</h1>" in (folder / "report.html").read_text()
    assert not (folder / "calibration.svg").exists()  # from so few rows


def test_answers_that_are_not_the_likeliest_are_counted(local, table, tmp_path):
    eager = finished(local, local.client.train(table, model="gbdt", epochs=1, recall="yes=1"))
    job = finished(local, local.client.predict(eager, table, tmp_path / "out.csv"))
    favoured = (pd.read_csv(tmp_path / "out.csv")["confidence"] < 0.5).sum()
    assert favoured > 1 and job.result["notes"][0].startswith(f"For {favoured} rows the prediction")


def test_a_recall_that_test_misses_is_a_warning(local, table, tmp_path):
    other = {"yes": "no", "no": "yes", "churn": "churn"}
    swapped = [[*row[:-1], other[row[-1]]] for row in customers(seed=5)]
    (test := tmp_path / "swapped.csv").write_text(as_csv(swapped))
    job = local.client.train(table, model="gbdt", test_data=test, recall="yes=0.8")
    assert any("not the 80%" in said for said in finished(local, job).result["warnings"])


def test_predictions_go_down_a_pipe_alone(local, model, table, tmp_path):
    piped = local.run("submit", "predict", model["id"], table, "-o", "-")
    job = re.search(r"Job (\d+) .* succeeded", piped.stderr)[1]
    assert piped.stdout == local.client.fetch(job, tmp_path / "out.csv").read_text()
    assert piped.stdout == local.run("fetch", job, "-o", "-").stdout
    assert "predict job" in local.run("fetch", model["id"], "-o", "-", expect=2).stderr


def test_a_reports_mistakes_show_their_own_cells_from_whichever_file(local, tmp_path):
    def wrong(rows, mark):
        return [
            [f"<{mark}>{n}", *row[1:5], "yes" if row[5] == "no" else "no"]
            for n, row in enumerate(rows)
        ]

    rows = [[*row, "test"] for row in wrong(customers(5, seed=1), "a")]
    rows += [[*row, "train"] for row in customers()]
    (tmp_path / "a.csv").write_text(as_csv(rows, [*HEADER, "split"]))
    (tmp_path / "b.csv").write_text(as_csv(wrong(customers(5, seed=2), "b")))
    job = finished(local, local.client.train(tmp_path / "a.csv", test_data=tmp_path / "b.csv"))
    report = (local.client.fetch(job, tmp_path / "model") / "report.html").read_text()
    found = re.findall(r"(\d) of [^<]*([ab])\.csv<.*?&lt;(.)&gt;(\d)", report, re.DOTALL)
    assert {file for _, file, _, _ in found} == {"a", "b"}
    assert all((file, int(line)) == (mark, int(n) + 2) for line, file, mark, n in found)


def test_the_recipe_of_trees_with_no_validation_set_repeats_the_run(local, table, tmp_path):
    first = finished(local, local.client.train(table, split="80/0/20"))
    recipe = local.client.fetch(first, tmp_path / "model") / "recipe.toml"
    again = finished(local, local.client.train(first, recipe=recipe))
    assert again.result["metrics"] == first.result["metrics"]


def test_a_file_of_predictions_is_trained_on_without_its_answers(local, model, table, tmp_path):
    finished(local, local.client.predict(model["id"], table, out := tmp_path / "out.csv", top_k=2))
    for label in ("churn", "prediction"):
        ignore = {"churn"} - {label}
        job = finished(local, local.client.preprocess(out, label=label, ignore=ignore))
        used = {name for name, kind in job.result["columns"].items() if kind in FEATURES}
        assert "balance" in used and used < set(HEADER)
        assert "earlier answers" in str(job.result["notes"])


def test_an_extra_word_is_named_with_what_it_was_likely_for(local, table, tmp_path):
    assert (
        "--try lr=1,2" in local.run("submit", "sweep", table, "--try", "lr", "1,2", expect=2).stderr
    )
    spaced = local.run("submit", "sweep", table, "--try", "model=gbdt,", "mlp", expect=2)
    assert "comma: model=gbdt,mlp" in spaced.stderr
    more = local.run("submit", "sweep", table, "--try", "lr=1", "2", "seed=1..3", expect=2)
    assert "--try lr=1,2 --try seed=1..3" in more.stderr
    (tmp_path / "my file.csv").touch()
    unquoted = local.run("submit", "train", "a.csv", "--ignore", "Defect", "type", expect=2)
    assert "'Defect type'" in unquoted.stderr
    assert "in quotes" in local.run("submit", "train", tmp_path / "my", "file.csv", expect=2).stderr
    for name in "abc":
        (tmp_path / "photos" / name).mkdir(parents=True)
    globbed = local.run("submit", "train", *(tmp_path / "photos").iterdir(), expect=2)
    assert globbed.stderr.endswith(f"holds them: {tmp_path / 'photos'}\n")


@pytest.mark.parametrize(("option", "hint"), [("--sheet", "paste"), ("--model", "--try model=A,B")])
def test_a_repeated_option_is_refused_rather_than_dropped(local, table, option, hint):
    assert hint in local.run("submit", "train", table, option, "a", option, "b", expect=2).stderr


@pytest.mark.parametrize("slip", [["churn"], ["--target", "churn"]])
def test_a_slip_with_the_label_points_to_its_option(local, table, slip):
    assert "--label" in local.run("submit", "train", table, *slip, expect=2).stderr
