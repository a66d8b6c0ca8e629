"""Built-in data. A sample is written to disk, and then goes the way of any user's files."""

import difflib
import os
import shlex
import tempfile
from contextlib import suppress
from itertools import islice
from pathlib import Path

from clfq.errors import BadInput
from clfq.settings import Settings
from clfq.specs import DIGITS

PREFIX = "sample:"


def located(name: str, settings: Settings) -> Path:
    """Where DATA is on this machine."""
    if name.startswith(PREFIX):
        return _sample(name, settings.folder("samples"))
    path = Path(name).expanduser()
    if not name or not os.path.exists(path):  # noqa: PTH110 (Path raises on long text)
        hint = f" For that job's dataset, write job:{name}." if name.isdigit() else _close(path)
        raise BadInput(f"There is no folder or file {name}.{hint}")
    if not (path.is_file() or path.is_dir()):
        raise BadInput(f"{name} is a pipe or a device, and DATA must be a file or a folder.")
    return path


def _close(path: Path) -> str:
    with suppress(OSError, ValueError):
        beside = {entry.name.casefold(): entry for entry in islice(path.parent.iterdir(), 1000)}
        for close in difflib.get_close_matches(path.name.casefold(), beside, 1, 0.8):
            return f" Did you mean {shlex.quote(str(beside[close]))}?"
    return ""


def _sample(name: str, parent: Path) -> Path:
    samples = {DIGITS: ("digits", _write_digits), "sample:iris": ("iris.csv", _write_iris)}
    if name not in samples:
        raise BadInput(f"There is no {name}. The built-in samples are {' and '.join(samples)}.")
    file, write = samples[name]
    if not (parent / file).exists():
        with tempfile.TemporaryDirectory(dir=parent) as scratch:
            write(Path(scratch, file))
            with suppress(OSError):  # another command got there first
                Path(scratch, file).rename(parent / file)
    return parent / file


def _write_iris(path: Path) -> None:
    """Anderson's irises as Fisher published them, which scikit-learn ships."""
    from sklearn.datasets import load_iris

    iris = load_iris()
    rows = [
        [*map(str, row), iris.target_names[n]]
        for row, n in zip(iris.data, iris.target, strict=True)
    ]
    header = ["sepal_length", "sepal_width", "petal_length", "petal_width", "species"]
    path.write_text("".join(",".join(row) + "\n" for row in [header, *rows]))


def _write_digits(folder: Path) -> None:
    """The UCI optical digits (Alpaydin and Kaynak) that scikit-learn ships: 8 by 8, 17 greys."""
    from PIL import Image
    from sklearn.datasets import load_digits

    digits = load_digits()
    for number, (levels, digit) in enumerate(zip(digits.images, digits.target, strict=True)):
        (folder / str(digit)).mkdir(parents=True, exist_ok=True)
        grey = (levels * 255 / 16).round().astype("uint8")
        Image.fromarray(grey).save(folder / str(digit) / f"{number}.png")
