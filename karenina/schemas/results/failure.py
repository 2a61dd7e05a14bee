"""Why a row did not pass, and what to keep in mind when reading one that did."""

from enum import StrEnum
from typing import Any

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

    @model_validator(mode="before")
    @classmethod
    def _ignore_stored_group(cls, data: Any) -> Any:
        return {key: value for key, value in data.items() if key != "group"} if isinstance(data, dict) else data

    @field_validator("reason")
    @classmethod
    def _shorten(cls, reason: str) -> str:
        # Refusing a long error message would lose the row that reports it.
        return reason if len(reason) <= MAX_REASON_LENGTH else reason[: MAX_REASON_LENGTH - 1] + "…"
