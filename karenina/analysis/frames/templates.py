"""Verdicts by field, regex checks by pattern, and tokens by stage."""

from collections.abc import Iterator
from statistics import fmean
from typing import TYPE_CHECKING, Any

from karenina.analysis.frames.view import Line, View
from karenina.schemas.results.contents import fields_read
from karenina.schemas.results.usage import Usage, stages_of
from karenina.schemas.results.verdict import has_passed
from karenina.schemas.verification import VerificationResult, VerificationResultTemplate

if TYPE_CHECKING:
    import pandas as pd

_FIELD = "field_name gt_value llm_value field_match field_score field_type"
_VERDICT = """verify_result verify_granular_result raw_llm_response
    embedding_check_performed embedding_similarity_score embedding_override_applied embedding_model_used
    abstention_check_performed abstention_detected abstention_override_applied abstention_reasoning
    sufficiency_check_performed sufficiency_detected sufficiency_override_applied sufficiency_reasoning
    regex_validations_performed regex_overall_success"""
_REGEX = "pattern_name pattern_regex matched expected_value extracted_value match_count raw_llm_response"
_USAGE = """usage_stage input_tokens output_tokens total_tokens cost_usd is_estimate model_used
    agent_iterations agent_tool_calls agent_tools_used agent_suspect_failed_tool_calls"""


class TemplateResults(View):
    """The rows' verdicts, field by field, with their regex checks and token usage."""

    def to_dataframe(self) -> "pd.DataFrame":
        """A line for each field of each row. A row with no fields, such as one that failed early, has one line."""
        return self._frame(f"{_FIELD} {_VERDICT}", _field_lines)

    def to_regex_dataframe(self) -> "pd.DataFrame":
        """A line for each regex check of a template."""
        return self._frame(_REGEX, _regex_lines)

    def to_usage_dataframe(self, totals_only: bool = False) -> "pd.DataFrame":
        """A line for each stage of each row, or for each row's total. All judges' rows repeat their answer's usage."""
        return self._frame(_USAGE, lambda row: _usage_lines(row, totals_only=totals_only))

    def aggregate_pass_rate(self, by: str = "question_id") -> dict[Any, float]:
        """The share of each group's scored rows that passed. A group with none is left out."""
        verdicts = {
            key: [verdict for verdict in map(has_passed, rows) if verdict is not None]
            for key, rows in self._groups(by).items()
        }
        return {key: fmean(found) for key, found in verdicts.items() if found}


def field_match(part: VerificationResultTemplate, name: str) -> bool | None:
    """The field's own check. A template with a `verify()` of its own has none, so its values are compared."""
    if part.field_results is not None:
        return part.field_results.get(name)
    expected, read = part.parsed_gt_response or {}, part.parsed_llm_response or {}
    return bool(expected[name] == read[name]) if name in expected and name in read else None


def _field_lines(row: VerificationResult) -> Iterator[Line]:
    part = row.template or VerificationResultTemplate()
    verdict = {name: getattr(part, name) for name in _VERDICT.split()}
    expected, read = part.parsed_gt_response or {}, fields_read(part.parsed_llm_response)
    if not expected and not read:
        yield verdict
    for name in expected | read:
        value = read.get(name) if expected.get(name) is None else expected[name]
        yield verdict | {
            "field_name": name,
            "gt_value": expected.get(name),
            "llm_value": read.get(name),
            "field_match": field_match(part, name),
            "field_score": (part.field_scores or {}).get(name),
            "field_type": None if value is None else type(value).__name__,
        }


def _regex_lines(row: VerificationResult) -> Iterator[Line]:
    part = row.template or VerificationResultTemplate()
    for name, matched in (part.regex_validation_results or {}).items():
        details = (part.regex_validation_details or {}).get(name, {})
        yield {
            "pattern_name": name,
            "pattern_regex": details.get("pattern"),
            "matched": matched,
            "expected_value": details.get("expected"),
            "extracted_value": (part.regex_extraction_results or {}).get(name),
            "match_count": details.get("match_count"),
            "raw_llm_response": part.raw_llm_response,
        }


def _usage_lines(row: VerificationResult, *, totals_only: bool) -> Iterator[Line]:
    stages = stages_of(row)
    metrics = (row.template and row.template.agent_metrics) or {}
    agent = {f"agent_{name}": value for name, value in metrics.items()}
    if totals_only and stages:
        stages = {"total": Usage.of(stages.values())._asdict()}
    for name, stage in stages.items():
        usage = Usage.of([stage])
        total = stage.get("total_tokens") or usage.input_tokens + usage.output_tokens
        yield agent | usage._asdict() | {"usage_stage": name, "total_tokens": total, "model_used": stage.get("model")}
