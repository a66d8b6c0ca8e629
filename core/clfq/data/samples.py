"""Built-in data. A sample is written as a folder, and then goes the way of any user's folder."""

import tempfile
from contextlib import suppress
from pathlib import Path

from clfq.errors import BadInput
from clfq.specs import DIGITS

PREFIX = "sample:"


def sample_folder(name: str, parent: Path) -> Path:
    if name != DIGITS:
        raise BadInput(f"There is no {name}. The built-in sample is {DIGITS}.")
    folder = parent / "digits"
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=parent) as scratch:
            _write_digits(Path(scratch, "digits"))
            with suppress(OSError):  # another command got there first
                Path(scratch, "digits").rename(folder)
    return folder


def _write_digits(folder: Path) -> None:
    """The UCI optical digits (Alpaydin and Kaynak) that scikit-learn ships: 8 by 8, 17 greys."""
    from PIL import Image
    from sklearn.datasets import load_digits

    digits = load_digits()
    for number, (levels, digit) in enumerate(zip(digits.images, digits.target, strict=True)):
        (folder / str(digit)).mkdir(parents=True, exist_ok=True)
        grey = (levels * 255 / 16).round().astype("uint8")
        Image.fromarray(grey).save(folder / str(digit) / f"{number}.png")
