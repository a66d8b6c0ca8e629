import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd

from support.machines import CLFQ
from support.pictures import class_folders
from support.tables import as_csv, customers, read_csv

DOCS = Path(__file__).parents[2] / "docs"


def test_the_command_reference_is_current():
    generated = subprocess.check_output([sys.executable, DOCS / "commands.py"], text=True)
    assert (DOCS / "commands.md").read_text() == generated, "run `make docs`"


def test_the_python_example_runs(local, tmp_path):
    example = re.search(r"```python\n(.*?)```", (DOCS / "python.md").read_text(), re.DOTALL)[1]
    command = [sys.executable, "-c", example]
    printed = subprocess.check_output(command, cwd=tmp_path, env=local.environ, text=True)
    assert printed.startswith("succeeded") and printed.endswith("setosa\n")
    assert len((tmp_path / "digits.csv").read_text().splitlines()) == 1798
    assert (tmp_path / "model/weights.safetensors").exists()


def test_the_readmes_commands_run(machine, tmp_path):
    """`make run` is given a short training in place of its install."""
    _, commands = re.findall(r"```sh\n(.*?)```", (DOCS.parent / "README.md").read_text(), re.DOTALL)
    first = re.search(r"run: .*\n\t\$\(BIN\)/(.*)", (DOCS.parent / "Makefile").read_text())[1]
    shutil.copytree(class_folders(tmp_path / "photos", 12, ("cat", "dog")), tmp_path / "new-photos")
    (tmp_path / "customers.csv").write_text(as_csv(customers()))
    (tmp_path / "new-customers.csv").write_text(as_csv(customers(9, seed=20)))
    environ = machine().environ
    environ["PATH"] = f"{Path(CLFQ).parent}:{environ['PATH']}"
    script = f"{first} --epochs 1\n{commands}"
    subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=environ, check=True, timeout=300)
    assert len(read_csv(tmp_path / "labels.csv")) == 24
    assert len(pd.read_excel(tmp_path / "churn.xlsx", engine="openpyxl")) == 9
    assert (tmp_path / "job-2/report.html").exists()


def test_every_link_in_the_docs_leads_somewhere():
    for page in [*DOCS.glob("*.md"), *DOCS.parent.glob("*.md")]:
        for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            titles = re.findall("^#+ (.*)", target.read_text(errors="replace"), re.MULTILINE)
            assert anchor in [
                "",
                *(re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles),
            ]
