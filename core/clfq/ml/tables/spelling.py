"""What one cell says, however a person, a locale or a spreadsheet has spelt it."""

import re
import unicodedata
from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import lru_cache
from typing import NamedTuple

_GAPS = "? - -- . na n/a n.a. nan nat <na> null none nil missing unknown \\n inf -inf +inf"
_ERRORS = "#n/a #div/0! #value! #ref! #num! #null! #name? infinity -infinity"
MISSING = frozenset(["", *_GAPS.split(), *_ERRORS.split()])
FLAGS = {"no": 0, "n": 0, "false": 0, "yes": 1, "y": 1, "true": 1}
ROUGHLY = "~≈<>≤≥= "  # among numbers, <0.5 and ~40 stand for 0.5 and 40
CURRENCIES = "$€£¥₹"
CLOCK = "h:mm"  # the unit of a time of day or a duration, whose value is in seconds
SCALES = ("%", "m", "mn", "b", "bn")  # units that may make a bare number mean something else

_PLAIN = str.maketrans("\u2212\u2013\u2014\u2018\u2019\u201c\u201d", "---''\"\"", "\ufeff\u200b")
_NUMBER = re.compile(
    rf"(?P<open>\()?(?P<sign>[-+])? ?(?P<before>[{CURRENCIES}])? ?(?P<inner>-)?"
    r"(?P<digits>[.,]?[0-9](?:[0-9.,' ]{0,40}[0-9.,])?)(?P<power>e[-+]?[0-9]{1,3})?(?P<trailing>-)?"
    rf" ?(?P<after>[%{CURRENCIES}]|°?[^\W\d_](?:[^\W\d_]|/){{0,7}}[23]?)?(?(open)\))"
)
_CLOCK = re.compile(r"([0-9]{1,3}):([0-5][0-9])(?::([0-5][0-9](?:\.[0-9]{1,9})?))? ?([ap]m)?")
_WITH_POINT = re.compile(r"([1-9][0-9]{0,2}([, '][0-9]{2,3})*[, '][0-9]{3}|[0-9]*)(\.[0-9]*)?")
_SWAP, _UNGROUP = str.maketrans(".,", ",."), str.maketrans("", "", ", '")
_DATE = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"([0-9]{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?([-/. ]) ?([0-9]{1,2}|[a-z]{3,9})(?:st|nd|rd|th)?"
    r"[-/., ]{1,2}([0-9]{1,4})(?:,?[t ]([0-9]{1,2}):([0-9]{2})(?::([0-9]{2})(?:[.,][0-9]+)?)?"
    r" ?([ap]m)? ?(?:z|utc|gmt)?(?:([-+])([0-9]{2}):?([0-9]{2})?)?)?"
)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")


class Number(NamedTuple):
    """Each reading is None where the spelling rules it out."""

    with_point: float | None  # 1,234.5
    with_comma: float | None  # 1.234,5
    unit: str = ""


class Date(NamedTuple):
    """Seconds since 1970, in UTC. Each reading is None where the calendar rules it out."""

    day_first: float | None
    month_first: float | None


def folded(cell: str) -> str:
    """Without the differences of case, spacing and typography."""
    plain = cell if cell.isascii() else unicodedata.normalize("NFKC", cell).translate(_PLAIN)
    return " ".join(plain.casefold().split())


def category(cell: str) -> str:
    """A spreadsheet writes the code 07 as 7, and pandas as 7.0."""
    key = folded(cell)
    whole = re.fullmatch(r"0*([0-9]+)([.,]0)?", key) if key[:1].isdigit() else None
    return whole[1] if whole else key


def yes_and_no(words: Sequence[str]) -> dict[str, str]:
    """If a few words include a yes and a no: for each way to say either, the first of them."""
    first = {FLAGS[key]: word for word in reversed(words) if (key := word.lower()) in FLAGS}
    few = len(first) == 2 and len(set(map(str.lower, words))) <= 9
    return {key: first[flag] for key, flag in FLAGS.items()} if few else {}


def bare(name: str) -> str:
    """A column's name, so that `Bill length` is `bill_length`."""
    return re.sub(r"[\W_]+", "", folded(name))


def currency(words: str) -> str:
    """The sign of the only currency in these, if there is one."""
    found = [sign for sign in CURRENCIES if sign in words]
    return found[0] if len(found) == 1 else ""


@lru_cache(10_000)
def named_unit(name: str) -> str:
    """Of a column called Mass (g) or Price €. One that could be a scale does not count."""
    unit = "".join(re.findall(r"[(\[](.{1,9})[)\]]$", folded(name)))
    known = (found := number(f"1 {unit}")) and found.unit == unit and unit not in SCALES
    return currency(name) or (unit if known else "")


def number(key: str) -> Number | None:
    """From a folded cell."""
    if key in ("true", "false"):
        return Number(float(key == "true"), float(key == "true"))
    if ":" in key and (found := _CLOCK.fullmatch(key)):
        hour, minute, second, half = found.groups("")
        seconds = 3600 * _hours(hour, half) + 60 * int(minute) + float(second or 0)
        return Number(seconds, seconds, CLOCK)
    if not (found := _NUMBER.fullmatch(key)):
        return None
    negative = found["open"] or "-" in (found["sign"], found["inner"], found["trailing"])
    thousands = 1000 if found["after"] == "k" else 1
    unit = (found["before"] or "") + (found["after"] or "") * (thousands == 1)

    def reading(digits: str) -> float | None:
        if not _WITH_POINT.fullmatch(digits):
            return None
        value = float(digits.translate(_UNGROUP) + (found["power"] or ""))
        return (-value if negative else value) * thousands / (100 if unit == "%" else 1)

    readings = reading(found["digits"]), reading(found["digits"].translate(_SWAP))
    return None if readings == (None, None) else Number(*readings, unit)


def _hours(hour: str, half: str) -> int:
    return int(hour) % 12 + 12 * (half == "pm") if half else int(hour or 0)


def clock(seconds: float) -> str:
    minutes, second = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}" + f":{second:02}" * bool(second)


def date(key: str) -> Date | None:
    """From a folded cell."""
    if not (found := _DATE.fullmatch(key)):
        return None
    first, mark, second, third, hour, minute, seconds, half, sign, *zone = found.groups("")

    def reading(year: str, month: str, day: str) -> float | None:
        try:
            century = {2: 1900 if int(year) >= 40 else 2000, 4: 0}[len(year)]
            months = int(month) if month.isdigit() else _MONTHS.index(month[:3]) + 1
            time = _hours(hour, half), int(minute or 0), int(seconds or 0)
            local = datetime(century + int(year), months, int(day), *time)
        except (KeyError, ValueError):
            return None
        offset = timedelta(hours=int(zone[0] or 0), minutes=int(zone[1] or 0))
        return (local - datetime(1970, 1, 1) + (offset if sign == "-" else -offset)).total_seconds()

    if len(first) == 4 and first.isdigit():
        readings = (reading(first, second, third),) * 2
    elif mark == "." and first.isdigit():  # no locale puts the month first with dots
        readings = (reading(third, second, first) if len(second) > 1 or third[2:] else None,) * 2
    else:
        readings = reading(third, second, first), reading(third, first, second)
    return None if readings == (None, None) else Date(*readings)
