"""Primitives that compare an extracted value with its ground truth."""

import math
import os
import re
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from datetime import date, datetime, timedelta
from functools import lru_cache
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from karenina.matching import Kind, MatchRules, expected_answer
from karenina.matching.numbers import DateOrder, Mark
from karenina.matching.replies import Expected
from karenina.schemas.primitives.normalizers import Normalizer, apply_normalizers

__all__ = [
    "AnswerMatch",
    "BooleanMatch",
    "ContainsAll",
    "ContainsAny",
    "DateMatch",
    "DateRange",
    "DateTolerance",
    "ExactMatch",
    "LiteralMatch",
    "NumericExact",
    "NumericGraded",
    "NumericMaximum",
    "NumericMinimum",
    "NumericRange",
    "NumericRangeGraded",
    "NumericThresholdGraded",
    "NumericTolerance",
    "OrderedMatch",
    "RegexMatch",
    "SemanticMatch",
    "SetContainment",
    "VerificationPrimitive",
]


# The two kinds of primitive. Subclass either to write your own.


class VerificationPrimitive(BaseModel):
    """Compares the value that the judge extracted with the ground truth."""

    model_config = ConfigDict(defer_build=True)

    @abstractmethod
    def check(self, extracted: Any, expected: Any) -> bool:
        """Whether the extracted value passes."""

    def score(self, extracted: Any, expected: Any) -> float:
        """Credit from 0 to 1: all or nothing, unless the primitive is a graded one."""
        return 1.0 if self.check(extracted, expected) else 0.0


class TracePrimitive(BaseModel):
    """Looks for something in the raw response, so its field needs no judge."""

    model_config = ConfigDict(defer_build=True)

    @abstractmethod
    def check_trace(self, raw_trace: str) -> bool:
        """Whether the response has it. The field passes when this equals its ground truth."""


Primitive = VerificationPrimitive | TracePrimitive

text_similarity: ContextVar[Callable[[str, str], float] | None] = ContextVar("text_similarity", default=None)
"""The cosine of two texts' embeddings. Grading sets it, to use the run's model and to keep its loop free."""

_FALSE_WORDS = frozenset({"false", "no", "0"})


class BooleanMatch(VerificationPrimitive):
    """Passes if both are true or both false. The words "false", "no" and "0" are false; None matches only None."""

    def check(self, extracted: Any, expected: Any) -> bool:
        return _truth(extracted) is _truth(expected)


class LiteralMatch(VerificationPrimitive):
    """Equal as they are, with no conversion."""

    def check(self, extracted: Any, expected: Any) -> bool:
        return bool(extracted == expected)


class ExactMatch(VerificationPrimitive):
    """The same text once normalised."""

    normalize: list[Normalizer] = Field(default=["lowercase", "strip"])

    def check(self, extracted: Any, expected: Any) -> bool:
        return apply_normalizers(self.normalize, str(extracted)) == apply_normalizers(self.normalize, str(expected))


class _Contains(VerificationPrimitive):
    substrings: list[str]
    normalize: list[Normalizer] = Field(default_factory=list)

    def _found(self, extracted: Any) -> Iterator[bool]:
        text = apply_normalizers(self.normalize, str(extracted))
        return (apply_normalizers(self.normalize, substring) in text for substring in self.substrings)


class ContainsAny(_Contains):
    """The text holds one of `substrings`. Ignores the ground truth."""

    def check(self, extracted: Any, expected: Any) -> bool:
        return any(self._found(extracted))


class ContainsAll(_Contains):
    """The text holds all of `substrings`. Ignores the ground truth."""

    def check(self, extracted: Any, expected: Any) -> bool:
        return all(self._found(extracted))


class RegexMatch(VerificationPrimitive):
    """Passes if `pattern` is found in the text. `flags` are names from `re`. Ignores the ground truth."""

    pattern: str
    flags: list[str] = Field(default_factory=list)

    def check(self, extracted: Any, expected: Any) -> bool:
        flags = re.NOFLAG
        for name in self.flags:
            flags |= re.RegexFlag.__members__.get(name, re.NOFLAG)
        return re.search(self.pattern, str(extracted), flags) is not None


class SemanticMatch(VerificationPrimitive):
    """The cosine of the two texts' embeddings is at least `threshold`."""

    threshold: float = 0.85

    def check(self, extracted: Any, expected: Any) -> bool:
        similarity = text_similarity.get() or _similarity_outside_a_run
        return bool(similarity(str(extracted), str(expected)) >= self.threshold)


def _similarity_outside_a_run(first: str, second: str) -> float:
    from karenina.embeddings import similarity

    return similarity(os.environ.get("EMBEDDING_CHECK_MODEL") or "all-MiniLM-L6-v2", first, second)


def _truth(value: object) -> bool | None:
    if value is None:
        return None
    if isinstance(value, str) and value.strip().lower() in _FALSE_WORDS:
        return False
    return bool(value)


# Primitives for numbers. Values go through `float()`, and there is no hidden epsilon.
Mode = Literal["relative", "absolute"]
Decay = Literal["linear", "quadratic"]


class NumericExact(VerificationPrimitive):
    """The same number."""

    def check(self, extracted: Any, expected: Any) -> bool:
        return float(extracted) == float(expected)


class NumericTolerance(VerificationPrimitive):
    """Within `tolerance` of the ground truth: a fraction of it, unless `mode` is absolute."""

    tolerance: float
    mode: Mode = "relative"

    def check(self, extracted: Any, expected: Any) -> bool:
        return _distance(float(extracted), float(expected), self.mode) <= self.tolerance


class NumericRange(VerificationPrimitive):
    """Within the bounds that are given. Ignores the ground truth."""

    min: float | None = None
    max: float | None = None
    exclusive_min: bool = False
    exclusive_max: bool = False

    def check(self, extracted: Any, expected: Any) -> bool:
        value = float(extracted)
        return _ordered(self.min, value, self.exclusive_min) and _ordered(value, self.max, self.exclusive_max)


class NumericMinimum(VerificationPrimitive):
    """Passes a number that is at least the ground truth."""

    exclusive: bool = False

    def check(self, extracted: Any, expected: Any) -> bool:
        return _ordered(float(expected), float(extracted), self.exclusive)


class NumericMaximum(VerificationPrimitive):
    """Passes a number that is at most the ground truth."""

    exclusive: bool = False

    def check(self, extracted: Any, expected: Any) -> bool:
        return _ordered(float(extracted), float(expected), self.exclusive)


class NumericGraded(VerificationPrimitive):
    """Credit falls from 1 at `full_credit` to 0 at `cutoff`. Passes within `full_credit` if set, else `cutoff`."""

    cutoff: float = Field(gt=0)
    full_credit: float | None = Field(default=None, ge=0)
    mode: Mode = "relative"
    decay: Decay = "linear"

    @model_validator(mode="after")
    def _leaves_room_to_decay(self) -> Self:
        if self.full_credit is not None and self.full_credit >= self.cutoff:
            raise ValueError("full_credit must be less than cutoff")
        return self

    def check(self, extracted: Any, expected: Any) -> bool:
        limit = self.cutoff if self.full_credit is None else self.full_credit
        return _distance(float(extracted), float(expected), self.mode) <= limit

    def score(self, extracted: Any, expected: Any) -> float:
        free = self.full_credit or 0.0
        gap = _distance(float(extracted), float(expected), self.mode) - free
        return _credit(gap, self.cutoff - free, self.decay)


class NumericRangeGraded(NumericRange):
    """Passes within the range; outside it, credit falls to 0 over `margin`. Ignores the ground truth."""

    min: float
    max: float
    margin: float = Field(gt=0)
    mode: Mode = "absolute"
    decay: Decay = "linear"

    @model_validator(mode="after")
    def _has_width(self) -> Self:
        if self.min >= self.max:
            raise ValueError("min must be less than max")
        return self

    def score(self, extracted: Any, expected: Any) -> float:
        value = float(extracted)
        reach = self.margin * (self.max - self.min) if self.mode == "relative" else self.margin
        return _credit(self.min - value if value < self.min else value - self.max, reach, self.decay)


class NumericThresholdGraded(VerificationPrimitive):
    """The ground truth is a maximum or a minimum; past it, credit falls to 0 over `margin`."""

    direction: Literal["max", "min"]
    margin: float = Field(gt=0)
    mode: Mode = "relative"
    exclusive: bool = False
    decay: Decay = "linear"

    def check(self, extracted: Any, expected: Any) -> bool:
        return _ordered(*self._low_and_high(extracted, expected), self.exclusive)

    def score(self, extracted: Any, expected: Any) -> float:
        low, high = self._low_and_high(extracted, expected)
        reach = self.margin * abs(float(expected)) if self.mode == "relative" else self.margin
        return _credit(low - high, reach, self.decay)

    def _low_and_high(self, extracted: Any, expected: Any) -> tuple[float, float]:
        value, threshold = float(extracted), float(expected)
        return (value, threshold) if self.direction == "max" else (threshold, value)


def _ordered(low: float | None, high: float | None, strictly: bool) -> bool:
    if low is None or high is None:
        return True
    return low < high if strictly else low <= high


def _distance(value: float, target: float, mode: Mode) -> float:
    if mode == "absolute":
        return abs(value - target)
    if target == 0:
        return 0.0 if value == 0 else math.inf
    return abs(value - target) / abs(target)


def _credit(gap: float, reach: float, decay: Decay) -> float:
    if gap <= 0:
        return 1.0
    if gap < reach:
        ratio = gap / reach
        return 1 - (ratio if decay == "linear" else ratio**2)
    return 0.0  # NaN lands here too.


# Primitives for dates. A value that is not a date fails.

# Fills the parts that a date leaves out, so that verdicts do not depend on today. It is a leap year, for
# "February 29", and too early for "March 4" to match a real date by chance.
_FILLER = datetime(4, 1, 1)


class DateMatch(VerificationPrimitive):
    """The same date as written, whatever the time and zone. `format`, for `strptime`, applies to both sides."""

    format: str | None = None

    def check(self, extracted: Any, expected: Any) -> bool:
        found, wanted = _parse(str(extracted), self.format), _parse(str(expected), self.format)
        return found is not None and wanted is not None and found.date() == wanted.date()


class DateTolerance(VerificationPrimitive):
    """Passes a date that is at most `tolerance` days, hours or minutes from the ground truth."""

    tolerance: int
    unit: Literal["days", "hours", "minutes"] = "days"

    def check(self, extracted: Any, expected: Any) -> bool:
        gap = _time_between(extracted, expected)
        return gap is not None and abs(gap) <= timedelta(**{self.unit: self.tolerance})


class DateRange(VerificationPrimitive):
    """Within the bounds that are given; a bare date means its midnight. Ignores the ground truth."""

    min: str | datetime | date | None = None
    max: str | datetime | date | None = None

    def check(self, extracted: Any, expected: Any) -> bool:
        earliest, latest = self.min or extracted, self.max or extracted
        gaps = _time_between(earliest, extracted), _time_between(extracted, latest)
        return all(gap is not None and gap >= timedelta(0) for gap in gaps)


def _time_between(start: object, end: object) -> timedelta | None:
    first, second = _parse(str(start)), _parse(str(end))
    if first is None or second is None:
        return None
    try:
        return second - first
    except (TypeError, ValueError):  # Only one has a zone, or an offset is a day or more.
        return None


@lru_cache(maxsize=256)
def _parse(text: str, format: str | None = None) -> datetime | None:
    from dateutil import parser

    try:
        return datetime.strptime(text, format) if format else parser.parse(text, default=_FILLER)
    except (ValueError, ArithmeticError):
        return None


class SetContainment(VerificationPrimitive):
    """The extracted items, as they are, equal, lie within, cover or overlap the expected ones."""

    mode: Literal["exact", "subset", "superset", "overlap"] = "exact"
    min_overlap: int | None = None

    def check(self, extracted: Any, expected: Any) -> bool:
        found, wanted = set(extracted), set(expected)
        match self.mode:
            case "exact":
                return found == wanted
            case "subset":
                return found <= wanted
            case "superset":
                return found >= wanted
            case "overlap":
                return len(found & wanted) >= (self.min_overlap or 1)


class OrderedMatch(VerificationPrimitive):
    """The same items in the same order, as normalised text."""

    normalize: list[Normalizer] = Field(default=["lowercase", "strip"])

    def check(self, extracted: Any, expected: Any) -> bool:
        return self._texts(extracted) == self._texts(expected)

    def _texts(self, items: Any) -> list[str]:
        return [apply_normalizers(self.normalize, str(item)) for item in items]


class AnswerMatch(VerificationPrimitive):
    """Passes what gives the same answer as the ground truth, which is written as in a table's cell.

    A template with this as its only field is graded in steps, and asks a judge only what code cannot settle.
    """

    model_config = ConfigDict(extra="forbid")

    kind: Kind | None = None
    tolerance: str | None = None
    decimal: Mark = "point"
    date_order: DateOrder | None = None
    options: tuple[str, ...] = ()
    synonyms: bool = True

    def expected(self, truth: Any, question: str = "") -> Expected:
        """The ground truth, as something to find in a reply. Raises ValueError if it is not of the given kind."""
        written = truth if isinstance(truth, bool) else list(map(str, truth)) if isinstance(truth, list) else str(truth)
        rules = MatchRules(self.kind, self.tolerance, self.decimal, self.date_order, self.options)
        return expected_answer(written, question, rules)

    def check(self, extracted: Any, expected: Any) -> bool:
        return bool(self.expected(expected).read(as_reply(extracted)).verdict)


def as_reply(value: Any) -> str:
    """A field's value, as a reply would give it."""
    if isinstance(value, list):
        return ("; " if "," in "".join(map(str, value)) else ", ").join(map(as_reply, value))
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "" if value is None else str(value)
