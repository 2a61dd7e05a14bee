"""How a row counts in a pass rate."""

from karenina.schemas.results.outcome import Outcome
from karenina.schemas.verification.result import VerificationResult

_PASSED: dict[Outcome | None, bool] = {Outcome.PASSED: True, Outcome.WRONG: False}


def counted_as(row: VerificationResult) -> Outcome | None:
    """The row's outcome as a report counts it. None if only a rubric was scored, so that there was nothing to pass."""
    outcome = row.outcome
    if outcome in (Outcome.PENDING, Outcome.UNSCORED):
        return outcome
    if row.metadata.evaluation_mode == "rubric_only":
        return None
    if row.template is None or row.template.verify_result is None:
        return outcome if row.metadata.failure else Outcome.UNSCORED
    # Not the failure, which biocypher/karenina gives to the wrong rows when it checks for sufficiency.
    return Outcome.PASSED if row.template.verify_result else Outcome.WRONG


def has_passed(row: VerificationResult) -> bool | None:
    """None for a row that was not scored, which keeps it out of a mean."""
    return _PASSED.get(counted_as(row))
