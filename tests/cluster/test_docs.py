import re
import subprocess
import sys
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def test_the_command_reference_is_current():
    generated = subprocess.check_output([sys.executable, DOCS / "commands.py"], text=True)
    assert (DOCS / "commands.md").read_text() == generated, "run `make docs`"


def test_the_python_example_runs(local, tmp_path):
    example = re.search(r"```python\n(.*?)```", (DOCS / "python.md").read_text(), re.DOTALL)[1]
    command = [sys.executable, "-c", example]
    printed = subprocess.check_output(command, cwd=tmp_path, env=local.environ, text=True)
    assert printed.startswith("succeeded")
    assert len((tmp_path / "digits.csv").read_text().splitlines()) == 1798
    assert (tmp_path / "model/weights.safetensors").exists()
