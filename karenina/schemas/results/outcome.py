"""The ways a triple can stand. An outage is not a wrong answer."""

import re
from collections.abc import Mapping
from enum import StrEnum
from typing import Any

from karenina.schemas.results.failure import CATEGORY_TO_GROUP, FailureCategory, FailureGroup

# biocypher/karenina files refused keys and many outages under unexpected_error; only the message tells them apart.
_OUTAGE = re.compile(
    r"Error code: (40[1-4]|429|5\d\d)\b|Connect(ion)? ?[Ee]rror|TimeoutError|(Read|Connect)Timeout|timed out"
)


class Outcome(StrEnum):
    """How a row counts. Only `passed` and `wrong` enter a pass rate."""

    PASSED = "passed"
    WRONG = "wrong"
    UNSCORED = "unscored"
    """Final, but says nothing about the answerer: a broken template, say, or an unreadable judge."""
    PENDING = "pending"
    """Not final: resuming tries it again."""
    RUBRIC_ONLY = "rubric_only"
    """Final and without a failure, but only a rubric was scored, so there was nothing to pass."""


def outcome_of(category: str | None, details: Mapping[str, Any] | None, verify_error: str | None) -> Outcome:
    """Classify a failure by its category and details, and by what `verify()` raised. For a row, see `standing_of`."""
    if category is None:
        return Outcome.PASSED
    match CATEGORY_TO_GROUP[category]:
        case FailureGroup.RETRY_EXHAUSTED:
            return Outcome.PENDING if (details or {}).get("pending", True) else Outcome.UNSCORED
        case FailureGroup.SYSTEM:
            return Outcome.PENDING if _may_work_later(category, details or {}) else Outcome.UNSCORED
        case _:
            return Outcome.WRONG if verify_error is None else Outcome.UNSCORED


def _may_work_later(category: str, details: Mapping[str, Any]) -> bool:
    if "pending" in details:
        return bool(details["pending"])
    return category == FailureCategory.UNEXPECTED_ERROR and bool(_OUTAGE.search(str(details.get("error_message"))))
