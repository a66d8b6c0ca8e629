"""Option values as users type them. Each parser raises ValueError with what to type instead."""

import math
import re
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from pathlib import PurePath
from typing import Any

from clfq.errors import BadInput

FIRST_WORD = "([^/._ -]+)[^/]*$"  # of a file's name

_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


def seconds(value: str | float) -> float:
    """A length of time such as 90, `45m` or `7d`."""
    match = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) ?([smhdw]?)", str(value).strip().lower())
    if not match:
        raise ValueError("give a time such as 90s, 45m, 12h or 7d")
    return float(match[1]) * _SECONDS[match[2]]


def job_id(value: str | int) -> int:
    """A job written as `12` or `job:12`."""
    match = re.fullmatch(r"(?:job:)?([0-9]{1,12})", str(value).strip())
    if not match:
        raise ValueError("give a job's number, such as 12; `clfq jobs` lists them")
    return int(match[1])


def is_job(value: str) -> bool:
    return value.startswith("job:") or value.strip().isdecimal()


def parsed[T](parser: Callable[[Any], T], value: Any, option: str = "") -> T:
    """For a value that no spec holds."""
    try:
        return parser(value)
    except ValueError as error:
        raise BadInput(f"{option} {value}: {error}.".lstrip()) from None


def pool_name(value: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", value):
        raise ValueError("a queue's name has only letters, digits, - and _")
    return value


def share(value: Any) -> Any:
    """80% is 0.8."""
    match = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) ?%", str(value).strip())
    return float(f"{match[1]}e-2") if match else value


def split_sizes(value: str) -> tuple[float, float, float]:
    """The three numbers of `70/15/15`. A test share that is left out is zero."""
    parts = re.split(r"\s*[/,:]\s*", value.strip().replace("%", ""))
    numbers = all(re.fullmatch(r"[0-9]{0,9}\.?[0-9]{1,9}", part) for part in parts)
    if not numbers or len(parts) not in (2, 3):
        raise ValueError("give train/val/test as shares (70/15/15) or counts (2000/500/500)")
    train, val, test = map(float, [*parts, "0"][:3])
    if train == 0:
        raise ValueError("the training part cannot be zero")
    return train, val, test


def split(value: str) -> str:
    split_sizes(value)
    return value


def recalls(value: Any) -> Any:
    """From `scratch=0.98`, or a list of such."""
    if isinstance(value, dict):
        return value
    pairs = [str(entry).rpartition("=") for entry in many(value)]
    if not all(name for name, _, _ in pairs):
        raise ValueError("give a class and the share of it to find, such as scratch=0.98")
    return {unicodedata.normalize("NFC", name): share for name, _, share in pairs}


def tries(value: Any) -> dict[str, list[str] | str]:
    """From `model=cnn,resnet18` and `lr=1e-4..1e-2`, a list of such, or a dict of their halves."""
    pairs = (
        value.items()
        if isinstance(value, dict)
        else [str(v).partition("=")[::2] for v in many(value)]
    )
    found: dict[str, list[str] | str] = {}
    for key, written in pairs:
        name = str(key).strip().removeprefix("--").replace("-", "_")
        words = map(str, written) if isinstance(written, list | tuple) else str(written).split(",")
        listed = list(dict.fromkeys(filter(None, map(str.strip, words))))
        if not name or not listed or name in found:
            raise ValueError("give each option once, as in model=cnn,resnet18 or lr=1e-4..1e-2")
        ranged = ".." in listed[0] and not listed[1:] and span(listed[0])
        found[name] = listed[0] if ranged else listed
    return found


def span(written: str) -> tuple[float, float]:
    with suppress(ValueError):
        low, high = map(float, written.split(".."))
        if -math.inf < low < high < math.inf:
            return low, high
    raise ValueError("a range goes from a number to a higher one, as in 1e-4..1e-2")


def pattern(value: str) -> str:
    try:
        re.compile(value)
    except re.error as error:
        raise ValueError(
            f"that is not a regular expression ({error.msg}). For example, '{FIRST_WORD}' picks "
            "the first word of each file's name"
        ) from None
    return value


def encoding(value: str) -> str:
    try:
        "".encode(value)
    except LookupError, ValueError:
        raise ValueError("give a name such as utf-8, cp1250 or latin-1") from None
    return value


def frame(value: Any) -> int | str:
    if not re.fullmatch(r"max|[0-9]{1,6}", str(value)):
        raise ValueError("give a frame's number, counted from 0, or max")
    return value if value == "max" else int(value)


def as_text(value: Any) -> Any:
    return str(value) if isinstance(value, PurePath | int) else value


def many(value: Any) -> Any:
    return value if isinstance(value, list | tuple | set) else [value]
