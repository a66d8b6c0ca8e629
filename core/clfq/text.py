"""Wording and ordering shared by messages, logs and listings."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence

from clfq.ml.wording import count as count
from clfq.ml.wording import cut as cut
from clfq.ml.wording import quoted as quoted
from clfq.ml.wording import some as some

_DIGITS = re.compile(r"([0-9]+)")
_BETWEEN_WORDS = re.compile(r"(?<=[^\W\d_])[\s_-]+(?=[^\W\d_])")


def natural(text: str) -> tuple[list[str | int], str]:
    """A sort key that puts `2.jpg` before `10.jpg`."""
    parts = _DIGITS.split(text.casefold())
    return [int(part) if i % 2 else part for i, part in enumerate(parts)], text


def loosely(label: str) -> str:
    """Without a last full stop, or the way that words are joined. Other marks, as in A+, count."""
    return _BETWEEN_WORDS.sub("", label.casefold()).removesuffix(".")


def numbered(name: str, mark: str) -> Iterator[str]:
    """A name, and then its stand-ins for when it is taken."""
    return itertools.chain([name], (f"{name}{mark}{number}" for number in itertools.count(2)))


def size(number: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if number < 999.5:
            return f"{number:.3g} {unit}"
        number /= 1000
    return f"{number:.3g} TB"


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{max(seconds, 0.1):.1f}s"
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}h{minutes:02}m" if hours else f"{minutes}m{seconds:02}s"


def lines(numbers: Sequence[int]) -> str:
    shown = some(list(map(str, numbers[:5])), 5, len(numbers))
    return f"lines {shown}" if len(numbers) > 1 else f"line {shown}"


def options(chosen: Mapping[str, object]) -> str:
    """As --try takes them."""
    return " ".join(f"{name}={value}" for name, value in chosen.items())


def skips(notes: Sequence[str]) -> list[str]:
    """Those of a dataset's notes that name inputs which could not be used."""
    return [note for note in notes if note.startswith("Skipped")]


def metric(name: str) -> str:
    """A value of --metric."""
    return name.replace("loss", "log loss").replace("_", " ")


def curve(name: str) -> str:
    """As users see it. They would take a calibrated loss for the calibrated model's."""
    return name.replace("calibrated_", "adjusted_")


def model(name: str) -> str:
    """A job's model, or a registered version's URI, in words."""
    name = re.sub(r"^job:([0-9]+)$", r"job \1", name)
    return re.sub(r"^models:/(.+)/([0-9]+)$", r"version \2 of \1", name)
