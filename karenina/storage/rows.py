"""The few facts of a journal line that bookkeeping needs, read without building the whole row."""

import json
from functools import cache
from typing import Annotated, Any, TypeVar

import msgspec

from karenina.schemas.results.failure import FailureCategory, Outcome, outcome_of
from karenina.schemas.run import TaskKey
from karenina.schemas.verification.model_identity import ModelIdentity

H = TypeVar("H")


class Tokens(msgspec.Struct):
    input_tokens: int | None = None
    output_tokens: int | None = None
    calls: int = 1
    uncounted: int = 0
    estimated: int = 0
    cost_usd: float | None = None


class AnswerSummary(msgspec.Struct):
    unit: tuple[str, str, int | None]
    digest: Annotated[int, msgspec.Meta(ge=0, le=2**62)]
    needs_reading: bool
    bought: bool
    usage: Tokens | None = None
    usage_unavailable: bool = False


class IdentitySummary(msgspec.Struct, frozen=True):
    interface: str
    model_name: str
    tools: tuple[str, ...] = ()
    config_id: str | None = None


class FailureSummary(msgspec.Struct):
    category: FailureCategory
    reason: str
    details: dict[str, Any] | None = None


class _Metadata(msgspec.Struct):
    question_id: str
    template_id: str
    result_id: str
    question_text: str
    answering: IdentitySummary
    parsing: IdentitySummary
    replicate: int | None = None
    run_name: str | None = None
    failure: FailureSummary | None = None
    caveats: list[str] = []
    warnings: list[str] = []


class _Template(msgspec.Struct):
    field_verification_error: str | None = None
    usage_metadata: dict[str, Tokens] | None = None


@cache
def identity_of(identity: IdentitySummary) -> ModelIdentity:
    return ModelIdentity.model_validate(msgspec.to_builtins(identity))


@cache
def _key_of(identity: IdentitySummary) -> str:
    return identity_of(identity).canonical_key


class RowSummary(msgspec.Struct):
    metadata: _Metadata
    template: _Template | None = None
    fingerprints: dict[str, str] | None = None
    bought: Tokens | None = None
    lost: Tokens | None = None

    @property
    def task_key(self) -> TaskKey:
        about = self.metadata
        return about.question_id, _key_of(about.answering), _key_of(about.parsing), about.replicate

    @property
    def outcome(self) -> Outcome:
        failure = self.metadata.failure
        if failure is None:
            return Outcome.PASSED
        verify_error = self.template.field_verification_error if self.template else None
        return outcome_of(failure.category, failure.details, verify_error)


def read_summary(line: bytes, kind: type[H]) -> H | None:
    """None for a line that is blank, torn, or not of this kind."""
    try:
        return msgspec.json.decode(line, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        pass
    # msgspec is several times faster, but refuses the lone surrogates and NaNs that a whole line may hold.
    try:
        return msgspec.convert(json.loads(line), kind)
    except (ValueError, RecursionError):
        return None
