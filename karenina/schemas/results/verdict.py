"""How a row counts. Summaries, reports, data frames, exports and databases all ask here."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

from karenina.schemas.results.causes import cause_of
from karenina.schemas.results.outcome import Outcome, outcome_of


class _Failure(Protocol):
    @property
    def category(self) -> str: ...
    @property
    def details(self) -> Mapping[str, Any] | None: ...


class _Metadata(Protocol):
    @property
    def failure(self) -> _Failure | None: ...
    @property
    def evaluation_mode(self) -> str | None: ...


class _Template(Protocol):
    @property
    def verify_result(self) -> bool | None: ...
    @property
    def field_verification_error(self) -> str | None: ...


class Row(Protocol):
    """A whole row, or the few parts of one that were read from its line."""

    @property
    def metadata(self) -> _Metadata: ...
    @property
    def template(self) -> _Template | None: ...


class Standing(NamedTuple):
    outcome: Outcome
    is_rated: bool
    """Whether the row belongs in a pass rate. One that had no template to pass does not, however it ended."""

    @property
    def passed(self) -> bool | None:
        """None for a row that is not in the pass rate, which keeps it out of a mean."""
        is_scored = self.is_rated and self.outcome in (Outcome.PASSED, Outcome.WRONG)
        return self.outcome is Outcome.PASSED if is_scored else None


def standing_of(row: Row) -> Standing:
    failure, part, is_rated = row.metadata.failure, row.template, row.metadata.evaluation_mode != "rubric_only"
    verdict, verify_error = (part.verify_result, part.field_verification_error) if part else (None, None)
    if failure:
        outcome = outcome_of(failure.category, failure.details, verify_error)
        # biocypher/karenina gives the failure to the wrong rows when it checks for sufficiency, so the verdict decides.
        if outcome is not Outcome.WRONG or not verdict or cause_of(failure.category, failure.details):
            return Standing(outcome, is_rated)
    if not is_rated:
        return Standing(Outcome.RUBRIC_ONLY, is_rated)
    return Standing(Outcome.UNSCORED if verdict is None else Outcome.PASSED if verdict else Outcome.WRONG, is_rated)


def has_passed(row: Row) -> bool | None:
    return standing_of(row).passed
