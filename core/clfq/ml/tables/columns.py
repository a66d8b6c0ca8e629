"""A column as a model knows it: its kind, what training showed of it, and its features."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from .. import BadInput
from ..wording import cut, some
from . import spelling
from .cells import Cells, Readings, Sheet, Values
from .spelling import CLOCK, FLAGS, MISSING

Index = NDArray[np.int64]

PANDAS_INDEX = re.compile(r"__index_level_[0-9]+__")
_MOST_CATEGORIES = 10_000
_EXAMPLES = 4
_DAY, _YEAR = 86400, 365.2425  # in seconds, and in days
_RARE = 3  # a category with fewer training rows shares one code with those never seen
_REGIONS = {"apac", "asia", "emea", "eu", "europe", "latam"}
SUBJECTS = "patient|subject|participant|respondent"
_ID_NAME = re.compile(
    r"(?i:(.*[\W_])?(id|uuid|guid|key|no|nr|num|number)\.?|index|row.?(id|num.*|names?)?|unnamed: 0"
    rf"|#|id([\W_].*|no|nr|num)|({SUBJECTS}|customer|user|client|person|employee|student|member"
    r"|account|passenger|order|record|sample|case|study|[psu])id)|.*[a-z](Id|ID)"
)


class Oddities(NamedTuple):
    unseen: NDArray[np.bool_]  # a new category, or a number far outside training's range
    blank: NDArray[np.bool_]


@dataclass(frozen=True)
class Column:
    name: str
    # number, date and category are features. id, text, constant, ignored, label, group and split
    # are not.
    kind: str
    unit: str = ""
    day_first: bool | None = None
    # The rest is fitted on the training rows.
    missing: float = 0  # as a share
    low: float = 0
    high: float = 0
    middle: float = field(default=0, compare=False)  # the median, for examples
    whole: bool = False  # only whole numbers, or whole days
    bounded: bool = False  # whether dates beyond that range are brought into it
    strays: list[str] = field(default_factory=list)  # words among its numbers, taken as missing
    categories: list[str] = field(default_factory=list)  # the commonest first
    common: int = 0  # how many of those have a code of their own
    examples: list[str] = field(default_factory=list, compare=False)  # the first few, as written

    @property
    def levels(self) -> list[int]:
        """For each of its features: the number of codes, or 0 for a quantity."""
        if self.kind == "category":
            return [self.common + 2]
        return [0] * (1 if self.kind == "number" else 3 if self.whole else 4)

    def listed(self) -> str:
        """What training had, of a number or a category."""
        if self.kind == "number":
            unit = "" if self.unit in ("%", CLOCK) else self.unit
            return f"{self.span(self.low, self.high)} {unit}".strip()
        shown = [cut(example, 24) for example in self.examples or self.categories[:_EXAMPLES]]
        shown = [f'"{example}"' if "," in example else example for example in shown]
        return some(shown, _EXAMPLES, len(self.categories))

    def span(self, *ends: float) -> str:
        return " to ".join(spelling.clock(n) if self.unit == CLOCK else f"{n:.7g}" for n in ends)

    def unit_in(self, cells: Cells) -> str:
        """Training's, or the header's. New data may add a currency, but 6 months is not age 6."""
        return self.unit or spelling.named_unit(self.name) or cells.currency

    def wanted(self, cells: Cells) -> str:
        """What a cell of a number or a date must be, in words."""
        if self.is_flag:
            return "yes or no, true or false, 1 or 0"
        if self.unit == CLOCK:
            return "a time such as 13:30"
        unit = self.kind == "number" and self.unit_in(cells)
        return (
            f"a number in {unit}" if unit else "a date" if self.kind == "date" else "a plain number"
        )

    def values(self, cells: Cells, sheet: Sheet) -> Values:
        """Of a number or a date."""
        shares = not self.unit and -1 <= self.low < self.high <= 1
        readings = (
            cells.numbers(self.unit_in(cells), shares) if self.kind == "number" else cells.dates
        )
        first = readings.lead >= 0
        if (doubtful := readings.doubtful).any():
            settle = self._uses_point if self.kind == "number" else self._day_first
            first = settle(readings, cells[int(doubtful.argmax())], sheet)
        values = readings.first if first else readings.second
        if self.is_flag and np.isinf(values).any():
            flags = np.array([FLAGS.get(key, np.inf) for key in cells.keys])[cells.distinct[1]]
            return np.where(np.isinf(values), flags, values)
        return values

    def _uses_point(self, readings: Readings, example: str, sheet: Sheet) -> bool:
        """Settle whether 1.234 and 1,234 are near one or over a thousand."""
        if sheet.decimal:
            return sheet.decimal == "point"
        if sheet.uses_point is not None:
            return sheet.uses_point
        if self.high > self.low and ("," in example or self.whole):
            first, second = (
                np.sum((v >= self.low) & (v <= self.high) & ((v % 1 == 0) | (not self.whole)))
                for v in (reading[readings.doubtful] for reading in readings[:2])
            )
            if first != second:
                return bool(first > second)
        hundreds = np.any(np.abs(readings.first[readings.first == readings.second]) >= 100)
        if sheet.semicolons if "," in example else hundreds and self.high == self.low:
            raise BadInput(
                f"In column {self.name}, {example} could have decimals or thousands. Submit again "
                "with the mark that decimals have: --decimal point, or --decimal comma."
            )
        return True

    def _day_first(self, readings: Readings, example: str, sheet: Sheet) -> bool:
        if sheet.dates:
            return sheet.dates == "day-first"
        for known in (sheet.day_first, self.day_first):
            if known is not None:
                return known
        raise BadInput(
            f"In column {self.name}, {example} could have the day or the month first. Write dates "
            "as 2025-12-31, or give `clfq submit` --dates day-first or --dates month-first. To "
            "settle it for a model that is served or loaded, train it again with that option."
        )

    def fitted(self, cells: Cells, sheet: Sheet, rows: Index) -> Self:
        if self.kind == "category":
            tally = _one_yes_and_no(cells.tally(rows))
            gaps = MISSING - _meant(tally)
            known = sorted(tally.keys() - gaps, key=lambda key: (-tally[key], key))
            missing = 1 - sum(tally[key] for key in known) / len(rows)
            known = known[:_MOST_CATEGORIES]
            common = sum(tally[key] >= min(_RARE, len(rows) // 50) for key in known)
            examples = [cells.written(key) for key in known[:_EXAMPLES]]
            return replace(
                self, missing=missing, categories=known, common=common, examples=examples
            )
        strange = np.flatnonzero(np.isinf(values := self.values(cells, sheet)))
        # 0000-00-00 in many rows means none. A lone 4.2 kg is a value, and must not pass as none.
        strays = [
            key
            for key, count in (cells.tally(strange).most_common(100) if len(strange) else ())
            if count >= _RARE or not any(map(str.isdigit, key))
        ]
        values = values[rows]
        present = values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
        low, high = usual_range(present)
        return replace(
            self,
            missing=float(np.mean(~np.isfinite(values))),
            low=low,
            high=high,
            middle=float(np.quantile(present, 0.5, method="lower")),
            whole=bool(np.all(present % (1 if self.kind == "number" else _DAY) == 0)),
            bounded=self.kind == "date",
            strays=sorted(strays),
        )

    def features(self, cells: Cells, sheet: Sheet) -> tuple[list[Values], NDArray[np.bool_]]:
        """Also which cells are new to the model: unseen categories, or no number or date at all."""
        if self.kind == "category":
            codes = self._codes()
            found = np.array([codes.get(key, np.inf) for key in cells.keys])[cells.distinct[1]]
            return [np.minimum(found, self.common + 1)], np.isinf(found)
        values = self.values(cells, sheet)
        if (strange := np.isinf(values)).any():
            values = np.where(strange, np.nan, values)
            gaps = set(self.strays)
            strange &= np.array([key not in gaps for key in cells.keys])[cells.distinct[1]]
        if self.kind == "number":
            return [values.clip(-1e30, 1e30)], strange
        return self._calendar(values)[: len(self.levels)], strange

    def _calendar(self, seconds: Values) -> list[Values]:
        """New dates nearly always lie beyond training's, where a network would make things up."""
        first, last = (self.low / _DAY, self.high / _DAY) if self.bounded else (-np.inf, np.inf)
        times = seconds / _DAY
        known, season = times.clip(first, last), times
        if last - first < _YEAR:  # time and season are one, so go to the nearest season
            years = np.round((times - (first + last) / 2) / _YEAR)
            season = (times - np.round(years * _YEAR)).clip(first, last)
            known = np.where(np.abs(times - known) > 31, season, known)
        return [known, np.floor(season) % _YEAR, (np.floor(times) + 3) % 7, seconds % _DAY / 3600]

    def _codes(self) -> dict[str, int]:
        """A column that had a word for yes and one for no also takes the others."""
        codes = {key: code for code, key in enumerate(self.categories, 1)}
        if same := spelling.yes_and_no([key for key in codes if key not in MISSING]):
            same |= {"0": same["no"], "1": same["yes"]}
        return dict.fromkeys(MISSING, 0) | {k: codes[word] for k, word in same.items()} | codes

    def oddities(self, values: Values, new: NDArray[np.bool_]) -> Oddities:
        """From what `features` gave."""
        if self.kind == "category":
            return Oddities(new, self.blanks(values))
        span = self.high - self.low or abs(self.high)
        tiny = (values < self.low / 10) & (self.low > 0) & (values != 0)  # 0 is 0 in any unit
        far = tiny | (values < self.low - span) | (values > self.high + span)
        return Oddities(far & (self.kind == "number"), self.blanks(values) & ~new)

    def blanks(self, feature: NDArray[np.floating]) -> NDArray[np.bool_]:
        found: NDArray[np.bool_] = feature == 0 if self.kind == "category" else np.isnan(feature)
        return found

    @property
    def is_flag(self) -> bool:
        return (self.kind, self.low, self.high, self.whole) == ("number", 0, 1, True)

    @property
    def is_closed(self) -> bool:
        """Whether it has too few categories, if any, for new ones to be usual."""
        return len(self.categories) <= 20

    def fingerprints(self, cells: Cells, sheet: Sheet) -> NDArray[np.uint64]:
        """Equal for cells that mean the same, whatever has been fitted."""
        if self.kind == "category":
            same = dict.fromkeys(MISSING, "") | spelling.yes_and_no(["no", "yes"])
            return key_fingerprints([same.get(key, key) for key in cells.keys])[cells.distinct[1]]
        values = self.values(cells, sheet)
        values = np.where(np.isfinite(values), values.clip(-1e30, 1e30), 1e31) + 0.0  # not -0.0
        # A number is compared as a spreadsheet or float32 would leave it.
        rounded = values.astype(np.float32) if self.kind == "number" else values
        return rounded.astype(np.float64).view(np.uint64)


def columns_of(stored: Iterable[Mapping[str, Any]]) -> list[Column]:
    return [Column(**column) for column in stored]


def _one_yes_and_no(tally: Counter[str]) -> Counter[str]:
    same = spelling.yes_and_no(sorted(tally.keys() - MISSING, key=lambda key: (-tally[key], key)))
    merged: Counter[str] = Counter()
    for key, count in tally.items():
        merged[same.get(key, key)] += count
    return merged


def _meant(tally: Counter[str]) -> set[str]:
    """The words for a gap that are values here, as None is an answer and NA may be a place."""
    words = {key for key in MISSING if key.isalpha() and tally[key] >= 5}
    if tally[""] or len(words) > 1:
        return words
    countries = len(tally) > 2 and all(len(key) == 2 and key.isalpha() for key in tally)
    places = countries or tally.keys() & _REGIONS
    return words & ({"na", "none"} if places else {"none"})


def usual_range(values: Values) -> tuple[float, float]:
    """Without up to three slips at each end, such as a lost decimal point, or -999 for none."""
    if len(values) >= 30:
        ends = np.partition(values, (3, -4))
        low, high, values = ends[3], ends[-4], np.concatenate([ends[:4], ends[-4:]])
        reach = (high - low) * (3 if low > high / 10 else 30)  # amounts and counts have long tails
        far = (values < low - reach) | (values > high + reach)
        far |= (values < low / 5) & (low > high / 10)
        far |= np.isin(values, (-99, -999, -9999)) & (low >= 0)
        values = values[~far] if high > low else values
    return (float(values.min()), float(values.max())) if len(values) else (0, 0)


def key_fingerprints(keys: list[str]) -> NDArray[np.uint64]:
    digests = (hashlib.blake2b(key.encode(), digest_size=8).digest() for key in keys)
    return np.frombuffer(b"".join(digests), "<u8")


def detect(name: str, cells: Cells, sheet: Sheet) -> Column:
    """What kind of column this is. No label is looked at."""
    if PANDAS_INDEX.fullmatch(name):
        return Column(name, "id")
    number, date = Column(name, "number", unit=cells.unit), Column(name, "date")
    if (cells.plain is not None or _mostly(number, cells)) and not _are_codes(cells):
        column = number
    elif _mostly(date, cells):
        column = date
    else:
        tally = cells.tally()
        known = tally.keys() - MISSING
        if len(known) + (len(known) < len(tally)) < 2:
            return Column(name, "constant")
        # A code that few rows have, such as a cabin's, tells something by being there at all.
        wordy = 2 * sum(" " in key for key in known) > len(known)
        rows = sum(tally[key] for key in known) if wordy else len(cells)
        if len(known) > max(10, rows / 2) or (
            _ID_NAME.fullmatch(name) and len(known) == len(cells)
        ):
            return Column(name, "text" if wordy else "id")
        return Column(name, "category")

    values = column.values(cells, sheet)
    present = values[np.isfinite(values)]
    distinct = np.unique(present)
    if len(distinct) + (len(present) < len(values)) < 2:
        return Column(name, "constant")
    if column.kind == "date":
        readings = cells.dates
        open_to_doubt = readings.lead or not np.array_equal(*readings[:2], equal_nan=True)
        told = sheet.dates == "day-first" if sheet.dates else None
        return replace(column, day_first=values is readings.first if open_to_doubt else told)
    blank = name == "column_1" and "column_2" not in sheet.cells  # as pandas and R head an index
    return (
        Column(name, "id") if _is_id("index" if blank else name, distinct, len(present)) else column
    )


def _mostly(column: Column, cells: Cells) -> bool:
    """All but a few cells, or but a few words such as `not recorded`, are of its kind."""

    def fits(key: str) -> bool:
        if column.kind == "date":
            return bool(spelling.date(key))
        key = key.lstrip(spelling.ROUGHLY) if len(sample) > 12 else key  # a few are bins
        return bool((found := spelling.number(key)) and found.unit in ("", unit))

    sample, unit = cells.sample, column.unit_in(cells)
    strays = [count for key, count in sample.items() if not fits(key)]
    few_words = len(strays) <= 3 and len(sample) > 12
    if len(sample) <= 12 and max(strays, default=0) > 2:  # as in 0, 1, 2 and 3+
        return False
    return bool(sample) and (sum(strays) <= max(0.1 * sample.total(), len(sample) > 4) or few_words)


def _are_codes(cells: Cells) -> bool:
    """Five digits that repeat, some with a leading zero, are postcodes rather than amounts."""
    if not re.fullmatch(r"[0-9]{5}|\D*", cells[0]):  # which spares most columns a closer look
        return False
    keys = set(map(spelling.folded, cells.distinct[0])) - MISSING
    padded = any(key.startswith("0") for key in keys) and 2 * len(keys) <= len(cells)
    return padded and all(re.fullmatch(r"[0-9]{5}", key) for key in keys)


def _is_id(name: str, distinct: Values, rows: int) -> bool:
    """Whole numbers that are named like an id and seldom repeat, or that count the rows."""
    if np.any(distinct % 1) or len(distinct) < 3:
        return False
    if _ID_NAME.fullmatch(name) and len(distinct) > rows / 2:
        return True
    steps = np.diff(distinct)
    counts_rows = np.ptp(steps) == 0 or np.mean(steps == 1) > 0.5
    return bool(len(distinct) >= max(20, 0.95 * rows) and counts_rows)
