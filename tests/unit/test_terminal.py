"""What the CLI prints, from records that are made by hand."""

from datetime import UTC, datetime

import pytest

from clfq import Job
from clfq_cli import describe
from clfq_cli.terminal import Terminal
from support.machines import until


@pytest.fixture
def piped():
    yield (terminal := Terminal())
    terminal.clear()


def test_a_wait_that_reports_only_once_is_named_when_piped(piped, capsys):
    piped.progress("Sorting", 0, 0, "")
    assert until(lambda: capsys.readouterr().err) == "Sorting...\n"


def test_files_that_are_done_at_once_get_no_line_but_a_jobs_step_does(piped, capsys):
    piped.progress("Checking", 3, 3, "file")
    piped.progress("Predicting", 3, 3, "image")
    piped.progress("Predicting", 3, 3, "image")
    assert capsys.readouterr().err == "Predicting: 3/3 images\n"


def test_files_that_were_seen_under_way_are_seen_to_end(piped, capsys):
    piped.progress("Checking", 1, 3, "file")
    assert until(lambda: capsys.readouterr().err) == "Checking: 1/3 files\n"
    piped.progress("Checking", 3, 3, "file")
    assert capsys.readouterr().err == "Checking: 3/3 files\n"


@pytest.mark.parametrize(("interval", "said"), [((0.7, 0.97), True), ((0.89, 0.91), False)])
def test_a_summary_gives_the_accuracys_interval_only_when_it_is_wide(interval, said):
    scores = {"recall": 0.9, "precision": 0.9, "f1": 0.9, "support": 10}
    result = {"counts": {"scored": 20}, "classes": ["a", "b"], "metrics": {"accuracy": 0.9}}
    result |= {"per_class": {"a": scores, "b": scores}, "interval": interval, "model": "job:3"}
    job = Job.model_construct(
        id=1,
        kind="evaluate",
        noun="image",
        state="succeeded",
        spec={"data": "photos", "sheet": None},
        result=result,
        attempts=1,
        submitted_at=datetime.now(UTC),
    )
    lines = "\n".join(describe.summary(job, None))
    assert ("true accuracy may be" in lines) == ("20 images" in lines) == said
    assert ("70% to 97%" in lines) == said
