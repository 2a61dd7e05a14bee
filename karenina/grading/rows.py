"""Writing up what was found as a result row."""

import time
from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from karenina.adapters.meter import Meter
from karenina.grading import failures
from karenina.grading.subject import Subject
from karenina.schemas.results.failure import Caveat, Failure
from karenina.schemas.run.answer import ANSWER_STAGE, Answer
from karenina.schemas.run.setup import Seat
from karenina.schemas.template_source import template_id
from karenina.schemas.traces import to_trace_dicts
from karenina.schemas.verification.result import VerificationResult
from karenina.schemas.verification.result_components import VerificationResultMetadata, VerificationResultTemplate

if TYPE_CHECKING:
    from karenina.grading.templates import Verdict

_NO_ANSWER = Answer(trace="", bought=False)
_RETRY_KINDS = ("connection", "timeout", "rate_limit", "server_error")
_TOKEN_COUNTS = ("input_tokens", "output_tokens", "total_tokens")


@dataclass(frozen=True, slots=True, kw_only=True)
class Findings:
    """What one judge found. `passed` is None if no verdict was reached."""

    failure: Failure | None = None
    passed: bool | None = None
    verified: bool = False
    verdict: "Verdict | None" = None


def build_row(
    subject: Subject, judge: Seat, answer: Answer | None, findings: Findings, meter: Meter, seconds: float
) -> VerificationResult:
    answer = answer or _NO_ANSWER
    return VerificationResult(
        metadata=_metadata(subject, judge, answer, findings, meter, seconds),
        template=_template_part(subject, answer, findings, meter),
        used_full_trace=subject.setup.config.use_full_trace_for_template,
        fingerprints={"answerer": subject.answerer.fingerprint, "judge": judge.fingerprint},
        judge_usage_unavailable=meter.usage_unavailable,
    )


def crashed_row(subject: Subject, judge: Seat, answer: Answer | None) -> VerificationResult:
    """The row of a unit that kills or freezes every process that runs it."""
    failure = failures.unexpected(failures.VERIFYING, "this question's code killed or froze the process that ran it")
    return build_row(subject, judge, answer, Findings(failure=failure), Meter(), 0.0)


def _metadata(
    subject: Subject, judge: Seat, answer: Answer, findings: Findings, meter: Meter, seconds: float
) -> VerificationResultMetadata:
    question, answerer, replicate = subject.question, subject.answerer, subject.place.replicate
    timestamp = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(subject.started))
    retries = meter.retries + Counter(answer.retries)
    policy = answerer.model.retry_policy or subject.setup.config.retry_policy
    caveats = {Caveat.PARTIAL_CONTENT: answer.is_partial, Caveat.RETRIES_USED: retries}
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
        usage_metadata=_usage(answer, meter),
        agent_metrics=answer.metrics,
        **(_verdict_fields(findings.verdict) if findings.verdict else {}),
    )


def _verdict_fields(verdict: "Verdict") -> dict[str, Any]:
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


def _usage(answer: Answer, meter: Meter) -> dict[str, dict[str, Any]] | None:
    stages = ({ANSWER_STAGE: answer.usage} if answer.usage else {}) | meter.usage
    total = {name: sum(stage.get(name) or 0 for stage in stages.values()) for name in _TOKEN_COUNTS}
    return stages | {"total": total} if stages else None
