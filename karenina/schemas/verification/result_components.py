"""A result row and its parts."""

import hashlib
import json
from contextlib import suppress
from typing import Any, Literal, NamedTuple, TypeAlias

from pydantic import ConfigDict, Field, field_validator
from pydantic_core import PydanticSerializationError

from karenina.encoding import JsonModel, is_faithful, to_standard_json
from karenina.schemas.results.failure import Caveat, Failure, Outcome, standing_of
from karenina.schemas.validation import addition
from karenina.schemas.verification.model_identity import ModelIdentity

__all__ = [
    "VerificationResult",
    "VerificationResultDeepJudgment",
    "VerificationResultDeepJudgmentRubric",
    "VerificationResultMetadata",
    "VerificationResultRubric",
    "VerificationResultTemplate",
]


# The five parts of a result row. Their keys, and the keys' order, are those of biocypher/karenina's format 2.2.


class VerificationResultMetadata(JsonModel):
    """Which triple the row is for, and how it ended. `failure` is None if it passed."""

    # biocypher/karenina refuses unknown keys here, so new facts belong at the top of the row.
    model_config = ConfigDict(extra="forbid")

    question_id: str
    template_id: str
    failure: Failure | None = None
    caveats: list[Caveat] = Field(default_factory=list)
    warnings: list[str] = Field(default_factory=list)
    partial_content: str | None = None
    retry_counts: dict[str, dict[str, int]] | None = None
    question_text: str
    raw_answer: str | None = None
    keywords: list[str] | None = None
    answering: ModelIdentity
    parsing: ModelIdentity
    answering_system_prompt: str | None = None
    parsing_system_prompt: str | None = None
    execution_time: float
    timestamp: str
    result_id: str
    run_name: str | None = None
    replicate: int | None = None
    few_shot_enabled: bool = False
    few_shot_example_count: int = 0
    evaluation_mode: str | None = None
    scenario_id: str | None = None
    scenario_node: str | None = None
    scenario_turn: int | None = None
    scenario_path: list[str] | None = None

    @property
    def answering_model(self) -> str:
        return self.answering.display_string

    @property
    def parsing_model(self) -> str:
        return self.parsing.display_string

    @staticmethod
    def compute_result_id(
        question_id: str,
        answering: ModelIdentity,
        parsing: ModelIdentity,
        timestamp: str,
        replicate: int | None = None,
        scenario_id: str | None = None,
        scenario_node: str | None = None,
        scenario_turn: int | None = None,
    ) -> str:
        """Sixteen hex digits that identify one attempt at a triple."""
        identity = {
            "answering": answering.canonical_key,
            "parsing": parsing.canonical_key,
            "question_id": question_id,
            "replicate": replicate,
            "scenario_id": scenario_id,
            "scenario_node": scenario_node,
            "scenario_turn": scenario_turn,
            "timestamp": timestamp,
        }
        return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:16]


class VerificationResultTemplate(JsonModel):
    """The answer, what the judge read in it, and the verdict. `verify_result` is None if none was reached."""

    raw_llm_response: str = ""
    trace_messages: list[dict[str, Any]] = Field(default_factory=list)
    conversation_context: list[dict[str, Any]] = Field(default_factory=list)

    parsed_gt_response: dict[str, Any] | None = None
    parsed_llm_response: dict[str, Any] | None = None
    template_verification_performed: bool = False
    verify_result: bool | None = None
    verify_granular_result: Any = None
    field_verification_error: str | None = None
    field_results: dict[str, bool | None] | None = None
    field_scores: dict[str, float | None] | None = None
    composition_strategy: str | None = None

    embedding_check_performed: bool = False
    embedding_similarity_score: float | None = None
    embedding_override_applied: bool = False
    embedding_model_used: str | None = None

    regex_validations_performed: bool = False
    regex_validation_results: dict[str, bool] | None = None
    regex_validation_details: dict[str, dict[str, Any]] | None = None
    regex_overall_success: bool | None = None
    regex_extraction_results: dict[str, Any] | None = None

    recursion_limit_reached: bool = False
    response_timeout_partial: bool = False
    usage_unavailable: bool = False

    investigation_trace: str | None = None
    agentic_parsing_performed: bool = False
    agentic_extraction_recovery: str | None = None
    agentic_extraction_error: str | None = None
    dynamic_parsing_performed: bool = False
    dynamic_parse_decision: str | None = None
    dynamic_decision_reasoning: str | None = None

    abstention_check_performed: bool = False
    abstention_detected: bool | None = None
    abstention_override_applied: bool = False
    abstention_reasoning: str | None = None

    sufficiency_check_performed: bool = False
    sufficiency_detected: bool | None = None
    """True means that the answer was sufficient."""
    sufficiency_override_applied: bool = False
    sufficiency_reasoning: str | None = None

    answering_mcp_servers: list[str] | None = None
    usage_metadata: dict[str, dict[str, Any]] | None = None
    agent_metrics: dict[str, Any] | None = None


TURN_COLUMNS = ("scenario_id", "scenario_node", "scenario_turn")
TRAIT_KINDS = ("llm", "regex", "callable", "metric", "agentic")


class VerificationResultRubric(JsonModel):
    """Trait scores by trait name. A map with nothing in it is None."""

    rubric_evaluation_performed: bool = False
    rubric_evaluation_strategy: str | None = None
    llm_trait_scores: dict[str, Any] | None = None
    llm_trait_labels: dict[str, str] | None = None
    regex_trait_scores: dict[str, bool] | None = None
    callable_trait_scores: dict[str, bool | int | float] | None = None
    metric_trait_scores: dict[str, dict[str, float]] | None = None
    metric_trait_confusion_lists: dict[str, dict[str, list[str]]] | None = None
    agentic_trait_scores: dict[str, Any] | None = None
    agentic_trait_investigation_traces: dict[str, str | None] | None = None
    agentic_trait_extraction_metadata: dict[str, Any] | None = None
    dynamic_rubric_skipped_traits: dict[str, str] | None = None
    dynamic_rubric_promoted_traits: list[str] | None = None
    trait_provenance: dict[str, str] | None = None

    def get_trait_by_name(self, name: str) -> tuple[Any, str] | None:
        """A trait's score and its kind: llm, regex, callable, metric or agentic."""
        kinds = ((getattr(self, f"{kind}_trait_scores") or {}, kind) for kind in TRAIT_KINDS)
        return next(((scores[name], kind) for scores, kind in kinds if name in scores), None)

    def get_all_trait_scores(self) -> dict[str, Any]:
        """Every score by name. A metric trait's is a dict, and a template trait has one per `trait.field`."""
        kinds = (
            self.llm_trait_scores,
            self.regex_trait_scores,
            self.callable_trait_scores,
            self.metric_trait_scores,
            self.agentic_trait_scores,
        )
        return {name: score for scores in kinds if scores for name, score in scores.items()}


class VerificationResultDeepJudgment(JsonModel):
    """The excerpts and reasoning behind each template field."""

    deep_judgment_mode: str | None = None
    deep_judgment_performed: bool = False
    extracted_excerpts: dict[str, list[dict[str, Any]]] | None = None
    attribute_reasoning: dict[str, str] | None = None
    deep_judgment_stages_completed: list[str] | None = None
    deep_judgment_model_calls: int = 0
    deep_judgment_excerpt_retry_count: int = 0
    attributes_without_excerpts: list[str] | None = None
    deep_judgment_search_enabled: bool = False
    hallucination_risk_assessment: dict[str, Any] | None = None


class VerificationResultDeepJudgmentRubric(JsonModel):
    """The excerpts and reasoning behind each trait's score."""

    deep_judgment_rubric_performed: bool = False
    extracted_rubric_excerpts: dict[str, list[dict[str, Any]]] | None = None
    rubric_trait_reasoning: dict[str, str] | None = None
    deep_judgment_rubric_scores: dict[str, bool | int] | None = None
    standard_rubric_scores: dict[str, bool | int] | None = None
    trait_metadata: dict[str, dict[str, Any]] | None = None
    traits_without_valid_excerpts: list[str] | None = None
    rubric_hallucination_risk_assessment: dict[str, Any] | None = None
    total_deep_judgment_model_calls: int = 0
    total_traits_evaluated: int = 0
    total_excerpt_retries: int = 0

    @field_validator("deep_judgment_rubric_scores", "standard_rubric_scores", mode="before")
    @classmethod
    def _omit_unscored(cls, scores: Any) -> Any:
        if not isinstance(scores, dict):
            return scores
        return {name: score for name, score in scores.items() if score is not None}


Step: TypeAlias = Literal["code", "reading", "comparison"]


class Purchase(JsonModel):
    """Calls that were paid for. The `uncounted` came with no usage, and the `estimated` broke off before it."""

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


class UnitKey(NamedTuple):
    """A unit by name. A model is named by its identity's canonical key. A run's only replicate has no number."""

    question: str
    answerer: str
    replicate: int | None


class TaskKey(NamedTuple):
    """A triple by name."""

    question: str
    answerer: str
    judge: str
    replicate: int | None

    @property
    def unit(self) -> UnitKey:
        return UnitKey(self.question, self.answerer, self.replicate)


class ConversationEnding(JsonModel):
    """How a conversation ended, and what its outcome criteria gave."""

    status: Literal["completed", "limit_reached", "error"]
    outcomes: dict[str, bool | int | float] = Field(default_factory=dict)
    accumulated: dict[str, Any] = Field(default_factory=dict)


class TurnFacts(JsonModel):
    """A row's place in its conversation. It `follows` the `mark` of the turn before, so no two tries can mix."""

    asked: str
    """The mark that its answer is saved under."""
    follows: str
    mark: str
    edge: int | None = None
    """The number of the edge that was taken next. The last turn has an `ending` instead."""
    ending: ConversationEnding | None = None
    run_models: tuple[ModelIdentity, ModelIdentity] | None = addition(None)
    """The answerer and judge whose conversation it is, if its node named others."""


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
    earlier_tries: dict[str, dict[str, Any]] | None = addition(None)
    """What the `answerer` and the `judge` were paid for tries that failed before this one."""
    turn: TurnFacts | None = addition(None)

    @property
    def run_models(self) -> tuple[ModelIdentity, ModelIdentity]:
        """The answerer and the judge of its triple. A turn of a scenario may have had others in their place."""
        return (self.turn and self.turn.run_models) or (self.metadata.answering, self.metadata.parsing)

    @property
    def task_key(self) -> TaskKey:
        """The triple: question id or scenario's name, answerer's key, judge's key and replicate."""
        about, (answerer, judge) = self.metadata, self.run_models
        return TaskKey(
            about.scenario_id or about.question_id, answerer.canonical_key, judge.canonical_key, about.replicate
        )

    @property
    def outcome(self) -> Outcome:
        return standing_of(self.metadata.failure, self.metadata.evaluation_mode, self.template).outcome

    def to_line(self) -> bytes:
        """The row as one line of JSON, with its newline."""
        with suppress(PydanticSerializationError):
            if is_faithful(data := self.__pydantic_serializer__.to_json(self)):
                return data + b"\n"
        # Three times slower, but it takes lone surrogates, and whatever objects a template has left in the row.
        return to_standard_json(self.model_dump()) + b"\n"


def has_passed(row: VerificationResult) -> bool | None:
    """The row's verdict, or None if it is in no pass rate."""
    return standing_of(row.metadata.failure, row.metadata.evaluation_mode, row.template).passed


def row_key(row: VerificationResult) -> tuple[object, ...]:
    """What a run has only one final row for: a triple, or a turn of one."""
    return (*row.task_key, row.metadata.scenario_turn) if row.metadata.scenario_id else row.task_key


def finishes_triple(row: VerificationResult) -> bool:
    return row.outcome is not Outcome.PENDING and not (row.turn and not row.turn.ending)


def stages_of(row: VerificationResult) -> dict[str, dict[str, Any]]:
    """The row's usage by stage, without their total."""
    stages = (row.template and row.template.usage_metadata) or {}
    return {name: stage for name, stage in stages.items() if name != "total"}
