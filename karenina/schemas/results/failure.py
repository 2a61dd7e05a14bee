"""Why a row did not pass, and how it counts."""

import re
from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import Any, NamedTuple, Protocol

from pydantic import BaseModel, ConfigDict, computed_field, field_validator, model_validator

__all__ = ["Caveat", "Failure", "FailureCategory", "FailureGroup"]


MAX_REASON_LENGTH = 500
# The stages at which a row fails for want of an answer.
ANSWERING_STAGE, GAVE_UP_STAGE = "GenerateAnswer", "PlaceholderRetryAutoFail"


class FailureGroup(StrEnum):
    """The broad kinds of failure. Each category belongs to one."""

    CONTENT = "content"
    AUTOFAIL = "autofail"
    RETRY_EXHAUSTED = "retry"
    ABSTAINED = "abstained"
    SYSTEM = "system"


class FailureCategory(StrEnum):
    """What kept a row from passing. `content` is a wrong answer."""

    CONTENT = "content"
    RECURSION_LIMIT = "recursion_limit"
    TRACE_VALIDATION = "trace_validation"
    DEEP_JUDGMENT = "deep_judgment"
    DEEP_JUDGMENT_RUBRIC = "deep_judgment_rubric"
    TIMEOUT = "timeout"
    CONNECTION = "connection"
    RATE_LIMIT = "rate_limit"
    SERVER_ERROR = "server_error"
    ABSTENTION = "abstention"
    SUFFICIENCY = "sufficiency"
    TEMPLATE_VALIDATION = "template_validation"
    PARSING = "parsing"
    UNEXPECTED_ERROR = "unexpected_error"


CATEGORY_TO_GROUP: dict[str, FailureGroup] = {
    FailureCategory.CONTENT: FailureGroup.CONTENT,
    FailureCategory.RECURSION_LIMIT: FailureGroup.AUTOFAIL,
    FailureCategory.TRACE_VALIDATION: FailureGroup.AUTOFAIL,
    FailureCategory.DEEP_JUDGMENT: FailureGroup.AUTOFAIL,
    FailureCategory.DEEP_JUDGMENT_RUBRIC: FailureGroup.AUTOFAIL,
    FailureCategory.TIMEOUT: FailureGroup.RETRY_EXHAUSTED,
    FailureCategory.CONNECTION: FailureGroup.RETRY_EXHAUSTED,
    FailureCategory.RATE_LIMIT: FailureGroup.RETRY_EXHAUSTED,
    FailureCategory.SERVER_ERROR: FailureGroup.RETRY_EXHAUSTED,
    FailureCategory.ABSTENTION: FailureGroup.ABSTAINED,
    FailureCategory.SUFFICIENCY: FailureGroup.ABSTAINED,
    FailureCategory.TEMPLATE_VALIDATION: FailureGroup.SYSTEM,
    FailureCategory.PARSING: FailureGroup.SYSTEM,
    FailureCategory.UNEXPECTED_ERROR: FailureGroup.SYSTEM,
}


class Caveat(StrEnum):
    """Listed in the order that rows give them."""

    PARTIAL_CONTENT = "partial_content"
    EMBEDDING_OVERRIDE = "embedding_override"
    PARSE_DECISION_MALFORMED = "parse_decision_malformed"
    RETRIES_USED = "retries_used"


class Failure(BaseModel):
    """Why a row did not pass. A wrong answer is a failure too."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    category: FailureCategory
    stage: str
    reason: str
    details: dict[str, Any] | None = None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def group(self) -> FailureGroup:
        return CATEGORY_TO_GROUP[self.category]

    @property
    def is_pending(self) -> bool:
        """Whether another try could end differently, as it could after an outage."""
        details = self.details or {}
        if self.group is FailureGroup.RETRY_EXHAUSTED:
            return bool(details.get("pending", True))
        if self.group is FailureGroup.SYSTEM and "pending" in details:
            return bool(details["pending"])
        is_unexpected = self.category is FailureCategory.UNEXPECTED_ERROR
        return is_unexpected and bool(_OUTAGE.search(str(details.get("error_message"))))

    @property
    def is_deferred(self) -> bool:
        """Whether the next try waits for a resume."""
        return bool(self.details and self.details.get("deferred"))

    @property
    def cause(self) -> str | None:
        """Why the answerer gave no answer. None for a wrong answer, and for a failure that is not the answerer's."""
        cause = self.details and self.details.get("cause")
        is_known = isinstance(cause, str) and cause in CAUSES
        return str(cause) if is_known and self.category is FailureCategory.CONTENT else None

    @model_validator(mode="before")
    @classmethod
    def _ignore_stored_group(cls, data: Any) -> Any:
        return {key: value for key, value in data.items() if key != "group"} if isinstance(data, dict) else data

    @field_validator("reason")
    @classmethod
    def _shorten(cls, reason: str) -> str:
        # Refusing a long error message would lose the row that reports it.
        return reason if len(reason) <= MAX_REASON_LENGTH else reason[: MAX_REASON_LENGTH - 1] + "…"


# The ways a triple can stand. An outage is not a wrong answer.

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


# The ways in which a model gives no answer. Each is the model's own doing, so its row is wrong.
SPENT_TOKENS = "spent_tokens"
CAUSES = {
    "empty": "empty",
    SPENT_TOKENS: "out of tokens",
    "refusal": "refused",
    "timeout": "out of time",
}
"""Each `cause` that a failure's details may give, with the words for such an answer."""


def in_words(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{counts[cause]:,} {words}" for cause, words in CAUSES.items() if counts.get(cause))


class Verdicts(Protocol):
    """The template's part of a whole row, or of a row's summary."""

    @property
    def verify_result(self) -> bool | None: ...

    @property
    def field_verification_error(self) -> str | None: ...


class Standing(NamedTuple):
    outcome: Outcome
    is_rated: bool
    """Whether the row belongs in a pass rate. One that had no template to pass does not, however it ended."""

    @property
    def passed(self) -> bool | None:
        """The verdict, or None for a row that is not in the pass rate, which keeps it out of a mean."""
        is_scored = self.is_rated and self.outcome in (Outcome.PASSED, Outcome.WRONG)
        return self.outcome is Outcome.PASSED if is_scored else None


def standing_of(failure: Failure | None, evaluation_mode: str | None, part: Verdicts | None) -> Standing:
    """How a row counts. The journal, summaries, reports, data frames, exports and databases all ask here."""
    is_rated = evaluation_mode != "rubric_only"
    verdict, verify_error = (part.verify_result, part.field_verification_error) if part else (None, None)
    if failure:
        if failure.is_pending:
            return Standing(Outcome.PENDING, is_rated)
        if failure.group in (FailureGroup.RETRY_EXHAUSTED, FailureGroup.SYSTEM) or verify_error is not None:
            return Standing(Outcome.UNSCORED, is_rated)
        # biocypher/karenina gives the failure to the wrong rows when it checks for sufficiency, so the verdict decides.
        if not verdict or failure.cause:
            return Standing(Outcome.WRONG, is_rated)
    if not is_rated:
        return Standing(Outcome.RUBRIC_ONLY, is_rated)
    return Standing(Outcome.UNSCORED if verdict is None else Outcome.PASSED if verdict else Outcome.WRONG, is_rated)


def fields_read(parsed: Mapping[str, Any] | None) -> dict[str, Any]:
    """What was read in the answer. An imported row keeps the judge's comparison beside it, which is no field."""
    fields = dict(parsed or {})
    match fields:
        case {"compared": {"with": _, "same": bool()}}:
            del fields["compared"]
    return fields


def traits_without_scores(applying: Iterable[str] | None, scores: Iterable[str]) -> list[str]:
    """The traits that applied to a row and gave nothing. A trait's parts are named `trait.part`."""
    given = {name for score in scores for name in (score, score.rpartition(".")[0], score.partition(".")[0])}
    return [name for name in applying or () if name not in given]
