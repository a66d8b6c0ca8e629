"""Models over HTTP, from `clfq serve` and from MLflow's own server."""

import base64
import json
import os
import re
import signal
from pathlib import Path

import pytest
import requests

from support.machines import CLFQ, free_port
from support.tables import as_csv, customers
from support.tools import serving

ROW = {"joined": "2024-03-01", "city": "Zürich", "balance": 5, "visits": None}


@pytest.fixture(scope="module")
def churn(local, tmp_path_factory):
    (path := tmp_path_factory.mktemp("churn") / "a.csv").write_text(as_csv(customers()))
    return local.client.wait(local.client.train(path, model="gbdt"), 60)


def post(port, **body):
    return requests.post(f"http://127.0.0.1:{port}/invocations", timeout=60, **body)


def answers(port, **body):
    return [row["prediction"] for row in post(port, **body).json()["predictions"]]


def test_images_are_taken_in_every_form_but_a_path(local, trained, colours, tmp_path):
    red, blue = ((colours / name / "1.png").read_bytes() for name in ("red", "blue"))
    with serving(
        [CLFQ, "serve", trained.id, "-p", port := free_port()], port, tmp_path, env=local.environ
    ) as server:
        assert "is taken" in local.run("serve", trained.id, "-p", port, expect=2).stderr
        assert answers(port, data=red) == ["red"]
        assert answers(port, files=[("a", red), ("a", b"?"), ("b", blue)]) == ["red", None, "blue"]
        named = post(port, files={"image": ("é.png", red)}).json()["predictions"]
        assert named[0]["path"] == "é.png"
        as_curl = {"Content-Type": "application/x-www-form-urlencoded"}
        assert answers(port, data=red, headers=as_curl) == ["red"]
        assert "-F" in post(port, data=red.translate(None, b"\0\r\n"), headers=as_curl).text
        inputs = [base64.b64encode(red).decode(), str(colours / "red/1.png")]
        assert answers(port, json={"inputs": inputs}) == ["red", None]
        assert {post(port, data=body).status_code for body in ("", "{", '{"a": 1}')} == {400}
        server.send_signal(signal.SIGINT)
        assert server.wait(30) == 0
    log = (tmp_path / f"server-{port}.log").read_text()
    assert log.endswith("The server has stopped.\n")
    assert re.search("3 images in .* ms; 1 could not be read", log) and log.count("refused") == 4


def test_rows_are_taken_in_every_form_from_a_fetched_folder(local, churn, machine, tmp_path):
    command = [
        CLFQ,
        "serve",
        local.client.fetch(churn, tmp_path / "model"),
        "-p",
        port := free_port(),
    ]
    split = {"columns": [name.title() for name in ROW], "data": [list(ROW.values())]}
    with serving(command, port, tmp_path, env=machine().environ):
        for body in (ROW, [ROW], {"dataframe_records": [ROW]}, {"dataframe_split": split}):
            assert answers(port, data=json.dumps(body)) == ["yes"]
        columns = {name: [cell, cell] for name, cell in ROW.items()}
        assert answers(port, json={"inputs": columns, "params": {}}) == ["yes", "yes"]
        assert answers(port, json=[]) == []
        assert "Rio" in post(port, json=ROW | {"city": "Rio"}).json()["predictions"][0]["warning"]
        lacking = post(port, json={"city": "Oslo"})
        assert lacking.status_code == 400 and "joined" in lacking.json()["error"]
        assert {
            post(port, data=body).status_code for body in ("", "[1]", "{}", "a,b", r'{"\ud800": 1}')
        } == {400}
        example = requests.get(f"http://127.0.0.1:{port}", timeout=60).text.split("'")[1]
        assert answers(port, data=example.encode()) in (["yes"], ["no"])


def test_a_fetched_model_has_its_dry_run_with_no_stack(local, churn, machine, tmp_path):
    model, alone = local.client.fetch(churn, tmp_path / "model"), machine()
    assert "rows" in alone.run("submit", "predict", model, churn.source, "--dry-run").stdout
    assert not alone.stack.exists()


def test_a_request_gets_the_answers_that_a_dataframe_does(local, churn):
    model = local.client.load_model(churn)
    rows = [
        ROW,
        ROW | {"balance": "lots"},
        ROW | {"visits": None},
        {"city": "Zürich", "balance": 1},
    ]
    expected = model.predict(rows).astype(object)
    assert model.records(rows) == expected.where(expected.notna(), None).to_dict("records")
    assert model.records([dict(enumerate([1, *ROW.values()]))]) == model.records([ROW])


def test_mlflows_own_server_answers_and_names_a_missing_column(local, churn, tmp_path):
    programs, port = Path(CLFQ).parent, free_port()
    command = [programs / "mlflow", "models", "serve", "-m", churn.result["model_uri"], "-p", port]
    environ = local.environ | local.client.env() | {"PATH": f"{programs}{os.pathsep}{os.defpath}"}
    with serving([*command, "--env-manager", "local"], port, tmp_path, env=environ):
        assert answers(port, json={"dataframe_records": [ROW]}) == ["yes"]
        lacking = post(port, json={"dataframe_records": [{"city": "Oslo"}]}).json()
        assert "joined" in lacking["predictions"][0]["error"]
