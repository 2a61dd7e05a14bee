"""How a row counts in a pass rate."""

from karenina.schemas.results.outcome import Outcome
from karenina.schemas.verification.result import VerificationResult

_PASSED: dict[Outcome | None, bool] = {Outcome.PASSED: True, Outcome.WRONG: False}


def counted_as(row: VerificationResult) -> Outcome | None:
    """The row's outcome as a report counts it. None if only a rubric was scored, so that there was nothing to pass."""
    failed_as = row.outcome if row.metadata.failure else None
    return counted(failed_as, row.metadata.evaluation_mode, row.template.verify_result if row.template else None)


def counted(failed_as: Outcome | None, evaluation_mode: str | None, verify_result: bool | None) -> Outcome | None:
    """The same from a row's parts. `failed_as` is the outcome of its failure, if it has one."""
    if failed_as in (Outcome.PENDING, Outcome.UNSCORED):
        return failed_as
    if evaluation_mode == "rubric_only":
        return None
    if verify_result is None:
        return failed_as or Outcome.UNSCORED
    # Not the failure, which biocypher/karenina gives to the wrong rows when it checks for sufficiency.
    return Outcome.PASSED if verify_result else Outcome.WRONG


def has_passed(row: VerificationResult) -> bool | None:
    """None for a row that was not scored, which keeps it out of a mean."""
    return _PASSED.get(counted_as(row))
