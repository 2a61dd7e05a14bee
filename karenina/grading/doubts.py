"""Failures that may be one question's, or the first of a series that is the set-up's.

Such a row is left pending and goes to the back of the queue. If its model is still running when it comes round again,
the failure was its own, and it becomes final without another call.
"""

from karenina.schemas.results.failure import Failure
from karenina.schemas.run.setup import Setup
from karenina.schemas.verification.result import VerificationResult

_DOUBTED = "doubted_in"


def doubted(failure: Failure, setup: Setup) -> Failure:
    return failure.model_copy(update={"details": (failure.details or {}) | {"pending": True, _DOUBTED: setup.sitting}})


def is_doubted(row: VerificationResult | None, setup: Setup) -> bool:
    """Only in this sitting. A resume asks again, since the set-up may have been mended."""
    failure = row.metadata.failure if row else None
    return bool(failure and failure.details and failure.details.get(_DOUBTED) == setup.sitting)


def confirmed(row: VerificationResult) -> VerificationResult:
    """The row as a final one. Its first try has already reported what it cost."""
    assert row.metadata.failure
    details = {name: value for name, value in (row.metadata.failure.details or {}).items() if name != _DOUBTED}
    row.metadata.failure = row.metadata.failure.model_copy(update={"details": details | {"pending": False}})
    row.bought = row.lost = None
    return row
