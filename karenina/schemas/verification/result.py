"""A result row: everything known about one triple."""

from contextlib import suppress
from typing import Any, Literal, TypeAlias

from pydantic_core import PydanticSerializationError

from karenina.schemas.json_model import JsonModel, to_standard_json
from karenina.schemas.results.outcome import Outcome
from karenina.schemas.results.verdict import standing_of
from karenina.schemas.settings import addition
from karenina.schemas.text import is_faithful
from karenina.schemas.verification.result_components import (
    VerificationResultDeepJudgment,
    VerificationResultDeepJudgmentRubric,
    VerificationResultMetadata,
    VerificationResultRubric,
    VerificationResultTemplate,
)

Step: TypeAlias = Literal["code", "reading", "comparison"]


class Purchase(JsonModel):
    """`uncounted` are the calls whose server reported no usage, and `estimated` those that broke off before it."""

    calls: int
    input_tokens: int
    output_tokens: int
    uncounted: int = 0
    estimated: int = addition(0)
    cost_usd: float | None = None


class Cost(JsonModel):
    """US dollars, or None where the price or the usage is unknown. All rows of a unit repeat its one answer's cost."""

    answer_usd: float | None
    judge_usd: float | None


class VerificationResult(JsonModel):
    """One judge's grading of one answer to one question."""

    metadata: VerificationResultMetadata
    template: VerificationResultTemplate | None = None
    rubric: VerificationResultRubric | None = None
    deep_judgment: VerificationResultDeepJudgment | None = None
    deep_judgment_rubric: VerificationResultDeepJudgmentRubric | None = None
    evaluation_input: str | None = None
    used_full_trace: bool = True
    trace_extraction_error: str | None = None
    fingerprints: dict[str, str] | None = addition(None)
    """Digests of the question and settings that shaped this row, so that a later run can tell if they changed."""
    readings: dict[str, Any] | None = addition(None)
    """The judge's replies, by a digest of their prompt. Another try, or a regrade, asks only what is not here."""
    decided_by: Step | None = addition(None)
    """For an imported answer: code alone, code on the judge's reading, or the judge's comparison with the reference."""
    cost: Cost | None = addition(None)
    bought: Purchase | None = addition(None)
    """The judge's calls that this row's last try paid for."""
    lost: Purchase | None = addition(None)
    """The calls of an agent that failed before it had answered."""

    @property
    def task_key(self) -> tuple[str, str, str, int | None]:
        """The triple: question id, answerer's key, judge's key and replicate."""
        about = self.metadata
        return about.question_id, about.answering.canonical_key, about.parsing.canonical_key, about.replicate

    @property
    def outcome(self) -> Outcome:
        return standing_of(self).outcome

    def to_line(self) -> bytes:
        """The row as one line of JSON, with its newline."""
        with suppress(PydanticSerializationError):
            if is_faithful(data := self.__pydantic_serializer__.to_json(self)):
                return data + b"\n"
        # Three times slower, but it takes lone surrogates, and whatever objects a template has left in the row.
        return to_standard_json(self.model_dump()) + b"\n"
