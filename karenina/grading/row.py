"""Writing up what was found as a result row."""

import time
from collections.abc import Collection
from typing import Any, NamedTuple, Self, TypeAlias, TypeVar

import msgspec

from karenina import failures
from karenina.answering import Unit
from karenina.engine.messages import RowLine
from karenina.grading.case import AgenticParse, Findings
from karenina.grading.template import Verdict
from karenina.models.types import Meter
from karenina.schemas.entities.answer import template_id
from karenina.schemas.messages import to_trace_dicts
from karenina.schemas.results.failure import Caveat, FailureCategory, Outcome
from karenina.schemas.run import ANSWER_STAGE, Answer
from karenina.schemas.setup import RunModel, Setup
from karenina.schemas.usage import Spend
from karenina.schemas.verification import (
    VerificationResult,
    VerificationResultDeepJudgmentRubric,
    VerificationResultRubric,
)
from karenina.schemas.verification.result_components import (
    Cost,
    Purchase,
    VerificationResultMetadata,
    VerificationResultTemplate,
    stages_of,
)
from karenina.storage.rows import TurnSummary

_NO_ANSWER = Answer(trace="", bought=False)
_RETRY_KINDS = ("connection", "timeout", "rate_limit", "server_error")
_TOKEN_COUNTS = ("input_tokens", "output_tokens", "total_tokens")


def build_row(
    unit: Unit, judge: RunModel, answer: Answer | None, findings: Findings, meter: Meter, seconds: float
) -> VerificationResult:
    answer = answer or _NO_ANSWER
    return VerificationResult(
        metadata=_metadata(unit, judge, answer, findings, meter, seconds),
        template=_template_part(unit, answer, findings, meter),
        rubric=findings.scores.rubric if findings.scores else None,
        deep_judgment=findings.deep,
        deep_judgment_rubric=findings.scores.deep if findings.scores else None,
        used_full_trace=unit.setup.config.use_full_trace_for_template,
        fingerprints=unit.setup.fingerprints(unit.fingerprint, unit.answerer, judge, unit.question),
        decided_by=findings.decided_by,
        bought=purchase_of(meter),
        cost=_cost(answer, meter),
    )


def crashed_row(unit: Unit, judge: RunModel, answer: Answer | None) -> VerificationResult:
    """The row of a unit that kills or freezes every process that runs it."""
    failure = failures.unexpected(failures.VERIFYING, "this question's code killed or froze the process that ran it")
    return build_row(unit, judge, answer, Findings(failure=failure), Meter(), 0.0)


def row_line(setup: Setup, triple: int, answer_digest: int, row: VerificationResult) -> RowLine:
    failure = row.metadata.failure
    # Like a row that was paid for, one in doubt must be stored: its next try starts from it.
    is_paid_for = bool(row.bought or row.lost) or failures.is_doubted(row, setup)
    is_deferred = bool(failure and failure.is_deferred)
    turn = msgspec.convert(row.turn.model_dump(), TurnSummary) if row.turn else None
    return RowLine(triple, row.outcome, answer_digest, row.to_line(), is_paid_for, is_deferred, turn=turn)


def defer_if_unread(row: VerificationResult) -> None:
    """Leave a row pending if it has an answer that the judge could not read."""
    failure = row.metadata.failure
    if failure and failure.category is FailureCategory.PARSING and row.template and row.template.raw_llm_response:
        row.metadata.failure = failures.deferred(failure)


def _metadata(
    unit: Unit, judge: RunModel, answer: Answer, findings: Findings, meter: Meter, seconds: float
) -> VerificationResultMetadata:
    question, answerer, replicate = unit.question, unit.answerer, unit.position.replicate
    timestamp = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(unit.started))
    retries = {kind: meter.retries[kind] + answer.retries.get(kind, 0) for kind in _RETRY_KINDS}
    policy = answerer.config.retry_policy or unit.setup.config.retry_policy
    caveats = {
        Caveat.PARTIAL_CONTENT: answer.is_partial,
        Caveat.EMBEDDING_OVERRIDE: findings.similarity and findings.similarity.overrides,
        Caveat.PARSE_DECISION_MALFORMED: findings.agentic and findings.agentic.is_malformed,
        Caveat.RETRIES_USED: meter.retries or answer.retries,
    }
    turn = unit.turn
    place = (turn.scenario, turn.path[-1], len(turn.path) - 1) if turn else (None, None, None)
    return VerificationResultMetadata(
        question_id=question.id,
        template_id=template_id(question.template),
        failure=findings.failure,
        caveats=[caveat for caveat, applies in caveats.items() if applies],
        warnings=[*answer.warnings, *meter.warnings],
        partial_content=answer.trace if answer.finish == "timeout" else None,
        retry_counts={
            kind: {"used": used, "budget": getattr(policy, kind).max_attempts} for kind, used in retries.items()
        },
        question_text=question.text,
        raw_answer=question.raw_answer,
        keywords=question.keywords,
        answering=answerer.identity,
        parsing=judge.identity,
        answering_system_prompt=answerer.config.system_prompt,
        parsing_system_prompt=judge.config.system_prompt,
        execution_time=answer.seconds + seconds,
        timestamp=timestamp,
        result_id=VerificationResultMetadata.compute_result_id(
            question.id, answerer.identity, judge.identity, timestamp, replicate, *place
        ),
        run_name=unit.setup.run_name,
        replicate=replicate,
        few_shot_enabled=bool(unit.examples),
        few_shot_example_count=len(unit.examples),
        evaluation_mode="rubric_only" if question.is_open_ended else unit.setup.config.evaluation_mode,
        scenario_id=place[0],
        scenario_node=place[1],
        scenario_turn=place[2],
        scenario_path=turn.path if turn else None,
    )


def _template_part(unit: Unit, answer: Answer, findings: Findings, meter: Meter) -> VerificationResultTemplate:
    return VerificationResultTemplate(
        raw_llm_response=answer.trace,
        trace_messages=answer.messages,
        conversation_context=_context(unit),
        template_verification_performed=findings.verified,
        verify_result=findings.passed,
        response_timeout_partial=answer.finish == "timeout",
        usage_unavailable=answer.usage_unavailable or meter.usage_unavailable,
        usage_metadata=with_total(({ANSWER_STAGE: answer.usage} if answer.usage else {}) | meter.usage),
        agent_metrics=answer.metrics,
        recursion_limit_reached=answer.limit_reached,
        answering_mcp_servers=sorted(unit.answerer.config.mcp_urls_dict or ()) or None,
        **(_verdict_fields(findings.verdict) if findings.verdict else {}),
        **(_agentic_fields(findings.agentic) if findings.agentic else {}),
        **_check_fields(findings),
    )


def _context(unit: Unit) -> list[dict[str, Any]]:
    """What the answerer was sent. Files are named, and their bytes stay out."""
    sent = to_trace_dicts(unit.prompt)
    if files := unit.question.files:
        sent[-1]["attachments"] = [{"name": f.name, "media_type": f.media_type, "sha256": f.digest} for f in files]
    return sent


def _verdict_fields(verdict: Verdict) -> dict[str, Any]:
    return {
        "parsed_gt_response": verdict.expected,
        "parsed_llm_response": verdict.parsed,
        "verify_granular_result": verdict.granular,
        "field_verification_error": verdict.error,
        "field_results": verdict.field_results,
        "field_scores": verdict.field_scores,
        "composition_strategy": verdict.strategy,
        "regex_validations_performed": verdict.regex.performed,
        "regex_validation_results": verdict.regex.results,
        "regex_validation_details": verdict.regex.details,
        "regex_overall_success": verdict.regex.success,
        "regex_extraction_results": verdict.regex.extraction,
    }


def _agentic_fields(parse: AgenticParse) -> dict[str, Any]:
    return {
        "investigation_trace": parse.trace,
        "agentic_parsing_performed": parse.trace is not None,
        "agentic_extraction_recovery": parse.recovery,
        "agentic_extraction_error": parse.error,
        "dynamic_parsing_performed": parse.decision is not None,
        "dynamic_parse_decision": parse.decision,
        "dynamic_decision_reasoning": parse.reasoning,
    }


def _check_fields(findings: Findings) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, check, fails_if in (
        ("abstention", findings.abstention, True),
        ("sufficiency", findings.sufficiency, False),
    ):
        if check:
            fields[f"{name}_check_performed"], fields[f"{name}_detected"] = True, check.holds
            fields[f"{name}_override_applied"], fields[f"{name}_reasoning"] = check.holds is fails_if, check.reasoning
    if similarity := findings.similarity:
        fields["embedding_check_performed"], fields["embedding_override_applied"] = True, similarity.overrides
        fields["embedding_similarity_score"], fields["embedding_model_used"] = similarity.score, similarity.model
    return fields


def with_total(stages: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]] | None:
    total = {name: sum(stage.get(name) or 0 for stage in stages.values()) for name in _TOKEN_COUNTS}
    cost = {"cost_usd": dollars} if (dollars := dollars_of(stages.values())) is not None else {}
    return stages | {"total": total | cost} if stages else None


def dollars_of(stages: Collection[dict[str, Any]]) -> float | None:
    return sum(stage["cost_usd"] for stage in stages) if all("cost_usd" in stage for stage in stages) else None


def _cost(answer: Answer, meter: Meter) -> Cost:
    return Cost(
        answer_usd=(answer.usage or {}).get("cost_usd"),
        judge_usd=None if meter.usage_unavailable else dollars_of(meter.usage.values()),
    )


def purchase_of(meter: Meter) -> Purchase | None:
    known = [usage for usage in meter.bought if usage]
    if not meter.bought:
        return None
    return Purchase(
        calls=len(meter.bought),
        input_tokens=sum(usage.input_tokens for usage in known),
        output_tokens=sum(usage.output_tokens for usage in known),
        uncounted=len(meter.bought) - len(known),
        estimated=sum(usage.is_estimate for usage in known),
        cost_usd=sum(costs) if (costs := [usage.cost for usage in known if usage.cost is not None]) else None,
    )


Part = TypeVar("Part", VerificationResultRubric, VerificationResultDeepJudgmentRubric)
Usage: TypeAlias = dict[str, dict[str, Any]]


class History(NamedTuple):
    prior: VerificationResult | None = None
    """The row that is being extended or regraded."""
    last_try: VerificationResult | None = None
    known: dict[str, Any] | None = None
    """What the judge read in this turn's answer in an earlier run."""

    @classmethod
    def from_lines(cls, prior: bytes | None = None, last_try: bytes | None = None) -> Self:
        rows = [VerificationResult.model_validate_json(line) if line else None for line in (prior, last_try)]
        return cls(rows[0], rows[1])

    def readings(self, setup: Setup) -> dict[str, Any]:
        prior = restore_traces(self.prior) if self.prior else dict(self.known or {})
        if setup.rereads:
            # An investigation cannot be made again, since the answer's workspace is gone.
            prior = {key: item for key, item in prior.items() if key.startswith(KEY_PREFIX)}
        return prior | (restore_traces(self.last_try) if self.last_try else {})

    def earlier(self, setup: Setup, judge: RunModel) -> VerificationResult | None:
        """The row that is being regraded, if what its judge said still stands."""
        row = self.prior
        if row is None or setup.rereads or row.outcome not in (Outcome.PASSED, Outcome.WRONG):
            return None
        is_read = row.template and row.template.parsed_llm_response is not None
        return (
            row if is_read and (row.fingerprints or {}).get("judge", judge.fingerprint) == judge.fingerprint else None
        )

    def merged(self, row: VerificationResult, setup: Setup) -> VerificationResult:
        """The new row, with what it keeps of the earlier ones."""
        if self.last_try:
            row.earlier_tries = _spent_in_vain(self.last_try, row)
        if self.prior is None or row.outcome is Outcome.PENDING:
            return share_traces(row)
        return share_traces((_enriched if setup.extension == "rubric" else _regraded)(self.prior, row))


def _spent_in_vain(last_try: VerificationResult, row: VerificationResult) -> dict[str, dict[str, Any]] | None:
    """What a triple's failed tries cost, by role, as far as the `row` that replaces them does not show it."""
    stages, is_same_try = stages_of(last_try), row.template is last_try.template
    lost = [last_try.lost.model_dump()] if last_try.lost and not (is_same_try and ANSWER_STAGE in stages) else []
    broken = [usage for stage, usage in stages.items() if stage != ANSWER_STAGE and "estimated" in usage]
    failed = {"answerer": lost, "judge": [] if is_same_try else broken}
    before = last_try.earlier_tries or {}
    parts = {role: [*spent, *filter(None, [before.get(role)])] for role, spent in failed.items()}
    return {role: Spend.of(*spent).stored() for role, spent in parts.items() if spent} or None


def _regraded(prior: VerificationResult, new: VerificationResult) -> VerificationResult:
    """The new row, with the prior's scores for the traits that it did not score: they were paid for."""
    if prior.rubric and not new.rubric and prior.template and new.template:
        stages = {name: usage for name, usage in (prior.template.usage_metadata or {}).items() if "rubric" in name}
        new.template.usage_metadata = _summed(new.template.usage_metadata, stages)
        _add_cost(new, dollars_of(stages.values()))
    new.rubric = _united(prior.rubric, new.rubric)
    new.deep_judgment_rubric = new.deep_judgment_rubric or prior.deep_judgment_rubric
    return new


def _add_cost(row: VerificationResult, dollars: float | None) -> None:
    if row.cost:
        row.cost.judge_usd = None if row.cost.judge_usd is None or dollars is None else row.cost.judge_usd + dollars


def _enriched(prior: VerificationResult, new: VerificationResult) -> VerificationResult:
    """The prior row and its verdict, with the new traits beside its own."""
    prior.rubric = _united(prior.rubric, new.rubric)
    if new.deep_judgment_rubric:
        prior.deep_judgment_rubric = _united(prior.deep_judgment_rubric, new.deep_judgment_rubric)
    problem = [f"rubric: {new.metadata.failure.reason}"] if new.metadata.failure else []
    prior.metadata.warnings = list(dict.fromkeys([*prior.metadata.warnings, *new.metadata.warnings, *problem]))
    prior.bought, prior.readings = new.bought, new.readings
    if prior.template and new.template and new.bought:
        prior.template.usage_metadata = _summed(prior.template.usage_metadata, new.template.usage_metadata)
        _add_cost(prior, new.cost.judge_usd if new.cost else None)
        prior.template.usage_unavailable |= new.template.usage_unavailable
    return prior


def _united(old: Part | None, new: Part | None) -> Part | None:
    if old is None or new is None:
        return new or old
    return type(new)(**{name: _both(getattr(old, name), value) for name, value in new})


def _both(old: Any, new: Any) -> Any:
    match old, new:
        case dict(), dict():
            return old | new
        case list(), list():
            return list(dict.fromkeys(old + new))
        case bool(), bool():
            return old or new
        case int(), int():
            return old + new
    return old if new is None else new


def _summed(old: Usage | None, new: Usage | None) -> Usage | None:
    stages = {name: dict(usage) for name, usage in (old or {}).items() if name != "total"}
    for name, usage in (new or {}).items():
        if name not in (ANSWER_STAGE, "total"):
            before = stages.get(name, {})
            stages[name] = usage | {
                key: usage[key] + before.get(key, 0) for key in usage if key.endswith(("_tokens", "_usd"))
            }
    return with_total(stages)


# Keeping an investigation's trace once. Where a row shows it anyway, its reading only points there.
KEY_PREFIX = "agent-"


def share_traces(row: VerificationResult) -> VerificationResult:
    """The row, whose readings now point to the traces that it shows."""
    for key, item in (row.readings or {}).items():
        match item:
            case [{"trace": str(trace), **rest}, *tokens] if row.readings and key.startswith(KEY_PREFIX):
                if place := next((place for place, shown in _shown(row).items() if shown == trace), None):
                    row.readings[key] = [rest | {"trace_at": place}, *tokens]
    return row


def restore_traces(row: VerificationResult) -> dict[str, Any]:
    """The row's readings, each with its own trace again."""
    readings = dict(row.readings or {})
    for key, item in readings.items():
        match item:
            case [{"trace_at": str(place), **rest}, *tokens] if key.startswith(KEY_PREFIX):
                readings[key] = [rest | {"trace": _shown(row).get(place) or ""}, *tokens]
    return readings


def _shown(row: VerificationResult) -> dict[str, str | None]:
    traits = (row.rubric and row.rubric.agentic_trait_investigation_traces) or {}
    parsing = row.template.investigation_trace if row.template else None
    return {"template": parsing} | {f"rubric.{name}": trace for name, trace in traits.items()}
