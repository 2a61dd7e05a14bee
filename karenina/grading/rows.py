"""Writing up what was found as a result row."""

import time
from collections import Counter
from collections.abc import Collection
from typing import Any

from karenina.adapters.meter import Meter
from karenina.grading import failures
from karenina.grading.findings import AgenticParse, Findings
from karenina.grading.subject import Subject
from karenina.grading.templates import Verdict
from karenina.schemas.results.failure import Caveat, FailureCategory
from karenina.schemas.run.answer import ANSWER_STAGE, Answer
from karenina.schemas.run.setup import Seat
from karenina.schemas.template_source import template_id
from karenina.schemas.traces import to_trace_dicts
from karenina.schemas.verification.result import Cost, Purchase, VerificationResult
from karenina.schemas.verification.result_components import VerificationResultMetadata, VerificationResultTemplate

_NO_ANSWER = Answer(trace="", bought=False)
_RETRY_KINDS = ("connection", "timeout", "rate_limit", "server_error")
_TOKEN_COUNTS = ("input_tokens", "output_tokens", "total_tokens")


def build_row(
    subject: Subject, judge: Seat, answer: Answer | None, findings: Findings, meter: Meter, seconds: float
) -> VerificationResult:
    answer = answer or _NO_ANSWER
    return VerificationResult(
        metadata=_metadata(subject, judge, answer, findings, meter, seconds),
        template=_template_part(subject, answer, findings, meter),
        rubric=findings.scores.rubric if findings.scores else None,
        deep_judgment=findings.deep,
        deep_judgment_rubric=findings.scores.deep if findings.scores else None,
        used_full_trace=subject.setup.config.use_full_trace_for_template,
        fingerprints=subject.setup.fingerprints(subject.fingerprint, subject.answerer, judge),
        decided_by=findings.decided_by,
        bought=purchase_of(meter),
        cost=_cost(answer, meter),
    )


def crashed_row(subject: Subject, judge: Seat, answer: Answer | None) -> VerificationResult:
    """The row of a unit that kills or freezes every process that runs it."""
    failure = failures.unexpected(failures.VERIFYING, "this question's code killed or froze the process that ran it")
    return build_row(subject, judge, answer, Findings(failure=failure), Meter(), 0.0)


def defer_if_unread(row: VerificationResult) -> None:
    """Leave a row pending if it has an answer that the judge could not read."""
    failure = row.metadata.failure
    if failure and failure.category is FailureCategory.PARSING and row.template and row.template.raw_llm_response:
        row.metadata.failure = failures.deferred(failure)


def _metadata(
    subject: Subject, judge: Seat, answer: Answer, findings: Findings, meter: Meter, seconds: float
) -> VerificationResultMetadata:
    question, answerer, replicate = subject.question, subject.answerer, subject.place.replicate
    timestamp = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(subject.started))
    retries = meter.retries + Counter(answer.retries)
    policy = answerer.model.retry_policy or subject.setup.config.retry_policy
    caveats = {
        Caveat.PARTIAL_CONTENT: answer.is_partial,
        Caveat.EMBEDDING_OVERRIDE: findings.similarity and findings.similarity.overrides,
        Caveat.PARSE_DECISION_MALFORMED: findings.agentic and findings.agentic.is_malformed,
        Caveat.RETRIES_USED: retries,
    }
    return VerificationResultMetadata(
        question_id=question.id,
        template_id=template_id(question.template),
        failure=findings.failure,
        caveats=[caveat for caveat, applies in caveats.items() if applies],
        warnings=[*answer.warnings, *meter.warnings],
        partial_content=answer.trace if answer.finish == "timeout" else None,
        retry_counts={
            kind: {"used": retries[kind], "budget": getattr(policy, kind).max_attempts} for kind in _RETRY_KINDS
        },
        question_text=question.text,
        raw_answer=question.raw_answer,
        keywords=question.keywords,
        answering=answerer.identity,
        parsing=judge.identity,
        answering_system_prompt=answerer.model.system_prompt,
        parsing_system_prompt=judge.model.system_prompt,
        execution_time=answer.seconds + seconds,
        timestamp=timestamp,
        result_id=VerificationResultMetadata.compute_result_id(
            question.id, answerer.identity, judge.identity, timestamp, replicate
        ),
        run_name=subject.setup.run_name,
        replicate=replicate,
        few_shot_enabled=bool(subject.examples),
        few_shot_example_count=len(subject.examples),
        evaluation_mode=subject.setup.config.evaluation_mode,
    )


def _template_part(subject: Subject, answer: Answer, findings: Findings, meter: Meter) -> VerificationResultTemplate:
    return VerificationResultTemplate(
        raw_llm_response=answer.trace,
        trace_messages=answer.messages,
        conversation_context=to_trace_dicts(subject.prompt),
        template_verification_performed=findings.verified,
        verify_result=findings.passed,
        response_timeout_partial=answer.finish == "timeout",
        usage_unavailable=answer.usage_unavailable or meter.usage_unavailable,
        usage_metadata=with_total(({ANSWER_STAGE: answer.usage} if answer.usage else {}) | meter.usage),
        agent_metrics=answer.metrics,
        recursion_limit_reached=answer.limit_reached,
        answering_mcp_servers=sorted(subject.answerer.model.mcp_urls_dict or ()) or None,
        **(_verdict_fields(findings.verdict) if findings.verdict else {}),
        **(_agentic_fields(findings.agentic) if findings.agentic else {}),
        **_check_fields(findings),
    )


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
