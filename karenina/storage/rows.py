"""Reading part of a stored row or answer, which is many times quicker than building the whole."""

import json
from contextlib import suppress
from functools import cache
from typing import Annotated, Any, TypeVar

import msgspec

from karenina.schemas.results.failure import Failure, Outcome, Standing, standing_of
from karenina.schemas.run import ANSWER_STAGE
from karenina.schemas.verification.model_identity import ModelIdentity
from karenina.schemas.verification.result_components import TaskKey, UnitKey

H = TypeVar("H")


class AnswerSummary(msgspec.Struct):
    unit: UnitKey
    digest: Annotated[int, msgspec.Meta(ge=0, le=2**62)]
    needs_reading: bool
    bought: bool
    usage: dict[str, Any] | None = None
    usage_unavailable: bool = False
    turn: str | None = None
    by: str | None = None


class IdentitySummary(msgspec.Struct, frozen=True):
    interface: str
    model_name: str
    tools: tuple[str, ...] = ()
    config_id: str | None = None


class MetadataSummary(msgspec.Struct):
    question_id: str
    template_id: str
    result_id: str
    question_text: str
    answering: IdentitySummary
    parsing: IdentitySummary
    raw_answer: str | None = None
    keywords: tuple[str, ...] | None = None
    replicate: int | None = None
    run_name: str | None = None
    failure: Failure | None = None
    warnings: list[str] = []
    execution_time: float = 0.0
    timestamp: str = ""
    evaluation_mode: str | None = None
    scenario_id: str | None = None
    scenario_path: tuple[str, ...] | None = None
    scenario_turn: int | None = None


class EndingSummary(msgspec.Struct):
    status: str
    outcomes: dict[str, bool | float] = {}


class TurnSummary(msgspec.Struct):
    asked: str
    follows: str
    mark: str
    edge: int | None = None
    ending: EndingSummary | None = None
    run_models: tuple[IdentitySummary, IdentitySummary] | None = None


class TemplateSummary(msgspec.Struct):
    verify_result: bool | None = None
    field_verification_error: str | None = None
    usage_metadata: dict[str, dict[str, Any]] | None = None


@cache
def identity_of(identity: IdentitySummary) -> ModelIdentity:
    return ModelIdentity.model_validate(msgspec.to_builtins(identity))


@cache
def _key_of(identity: IdentitySummary) -> str:
    return identity_of(identity).canonical_key


class RowSummary(msgspec.Struct):
    """What the counting of rows needs."""

    metadata: MetadataSummary
    template: TemplateSummary | None = None
    fingerprints: dict[str, str] | None = None
    bought: dict[str, Any] | None = None
    lost: dict[str, Any] | None = None
    earlier_tries: dict[str, dict[str, Any]] = {}
    turn: TurnSummary | None = None

    @property
    def run_models(self) -> tuple[IdentitySummary, IdentitySummary]:
        return (self.turn and self.turn.run_models) or (self.metadata.answering, self.metadata.parsing)

    @property
    def task_key(self) -> TaskKey:
        about, (answerer, judge) = self.metadata, self.run_models
        return TaskKey(about.scenario_id or about.question_id, _key_of(answerer), _key_of(judge), about.replicate)

    @property
    def answerer(self) -> ModelIdentity:
        return identity_of(self.metadata.answering)

    @property
    def standing(self) -> Standing:
        return standing_of(self.metadata.failure, self.metadata.evaluation_mode, self.template)

    @property
    def outcome(self) -> Outcome:
        return self.standing.outcome

    @property
    def stages(self) -> dict[str, dict[str, Any]]:
        return (self.template and self.template.usage_metadata) or {}

    @property
    def judging(self) -> list[dict[str, Any]]:
        """The usage of each of the judge's stages."""
        return [usage for stage, usage in self.stages.items() if stage not in (ANSWER_STAGE, "total")]


class TemplateDetail(TemplateSummary):
    raw_llm_response: str = ""
    parsed_gt_response: dict[str, Any] | None = None
    parsed_llm_response: dict[str, Any] | None = None
    field_results: dict[str, Any] | None = None
    regex_validation_results: dict[str, Any] | None = None
    regex_validation_details: dict[str, dict[str, Any]] | None = None
    regex_extraction_results: dict[str, Any] | None = None
    embedding_override_applied: bool | None = None
    abstention_override_applied: bool | None = None
    abstention_reasoning: str | None = None
    sufficiency_override_applied: bool | None = None
    sufficiency_reasoning: str | None = None
    dynamic_decision_reasoning: str | None = None


class RubricDetail(msgspec.Struct):
    llm_trait_scores: dict[str, Any] | None = None
    regex_trait_scores: dict[str, Any] | None = None
    callable_trait_scores: dict[str, Any] | None = None
    agentic_trait_scores: dict[str, Any] | None = None
    metric_trait_scores: dict[str, dict[str, Any]] | None = None
    llm_trait_labels: dict[str, str] | None = None
    trait_provenance: dict[str, Any] | None = None


class RowDetail(RowSummary):
    """What a report needs, which includes the answer and its scores."""

    template: TemplateDetail | None = None
    rubric: RubricDetail | None = None

    @property
    def answer(self) -> str:
        return self.template.raw_llm_response if self.template else ""


class DeepDetail(msgspec.Struct):
    attribute_reasoning: dict[str, str] | None = None
    extracted_excerpts: dict[str, list[dict[str, Any]]] | None = None
    rubric_trait_reasoning: dict[str, str] | None = None
    extracted_rubric_excerpts: dict[str, list[dict[str, Any]]] | None = None


class RowInFull(RowDetail):
    """What a person is shown of a row, which includes the judge's reasoning."""

    deep_judgment: DeepDetail | None = None
    deep_judgment_rubric: DeepDetail | None = None
    readings: dict[str, Any] | None = None


def read_summary(line: bytes, kind: type[H]) -> H | None:
    """The line as a `kind`, or None if it is blank, torn, or of another kind."""
    with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return msgspec.json.decode(line, type=kind, dec_hook=_validated)
    # msgspec is several times faster, but refuses the lone surrogates and NaNs that a whole line may hold.
    with suppress(ValueError, RecursionError):
        return msgspec.convert(json.loads(line), kind, dec_hook=_validated)
    return None


def _validated(model: Any, data: object) -> object:
    return data if data is None else model.model_validate(data)
