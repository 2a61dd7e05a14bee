import json
import math
import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from karenina.schemas.results import Failure, FailureCategory, FailureGroup, Outcome
from karenina.schemas.verification import (
    VerificationResult,
    VerificationResultDeepJudgmentRubric,
    VerificationResultMetadata,
)
from tests.support.result_rows import make_row

# High surrogates only: JSON reads a high one followed by a low one as a single character.
ANY_TEXT = st.text(st.characters() | st.sampled_from('\ud800\udbff\\"\n\r\u2028\x00'))
EXPORTS = ["cli_results", "sink_results", "rubric_results", "deep_results", "failed_results"]


@given(ANY_TEXT)
def test_any_text_survives_as_one_line(text):
    row = make_row(text, answer=text, parsed_llm_response={text: [text]}, failure="parsing", details={"why": text})
    line = row.to_line()
    assert line.decode().count("\n") == 1
    assert line.endswith(b"\n")
    assert VerificationResult.model_validate_json(line) == row
    assert VerificationResult.model_validate_json(row.model_dump_json(indent=2)) == row


def test_numbers_that_json_lacks_are_written_as_strings():
    row = make_row(answer="NaN or Infinity", parsed_llm_response={"x": -math.inf}, field_scores={"x": math.nan})
    template = json.loads(row.to_line(), parse_constant=pytest.fail)["template"]
    assert template["raw_llm_response"] == "NaN or Infinity"
    assert template["parsed_llm_response"] == {"x": "-Infinity"}
    assert math.isnan(VerificationResult.model_validate_json(row.to_line()).template.field_scores["x"])


def test_json_methods_take_pydantics_options():
    template = make_row(answer="é").template
    assert template.model_dump_json(include={"raw_llm_response"}) == '{"raw_llm_response": "é"}'
    assert (
        template.model_dump_json(include={"raw_llm_response"}, ensure_ascii=True) == r'{"raw_llm_response": "\u00e9"}'
    )


@pytest.mark.parametrize("data", ['{"metadata": ', b"\xff\xfe{", ""])
def test_malformed_json_is_a_validation_error(data):
    with pytest.raises(ValidationError, match="json_invalid"):
        VerificationResult.model_validate_json(data)


def test_only_metadata_refuses_unknown_keys():
    data = make_row().model_dump()
    data["row_index"] = data["template"]["novelty"] = 1
    assert VerificationResult.model_validate(data) == make_row()
    data["metadata"]["cost"] = 1
    with pytest.raises(ValidationError, match=r"metadata\.cost"):
        VerificationResult.model_validate(data)


def test_rows_pickle():
    row = make_row(failure="timeout", answer="\ud800")
    assert pickle.loads(pickle.dumps(row)) == row


def test_task_key_names_the_triple():
    assert make_row(replicate=2).task_key == ("q1", "openai_endpoint:small:", "openai_endpoint:strict:", 2)


def test_an_unscored_deep_trait_is_omitted_and_the_row_kept():
    part = VerificationResultDeepJudgmentRubric(
        deep_judgment_rubric_scores={"clear": True, "depth": None}, standard_rubric_scores={"tone": None, "size": 1}
    )
    assert (
        json.dumps([part.deep_judgment_rubric_scores, part.standard_rubric_scores]) == '[{"clear": true}, {"size": 1}]'
    )


def test_a_failures_group_comes_from_its_category_whatever_the_file_says():
    failure = Failure.model_validate({"category": "timeout", "stage": "s", "reason": "r", "group": "content"})
    assert failure.group is FailureGroup.RETRY_EXHAUSTED
    assert failure.model_dump()["group"] == "retry"


def test_a_long_reason_is_shortened():
    reason = Failure(category="parsing", stage="s", reason="\ud800" * 900).reason
    assert reason == "\ud800" * 499 + "…"


def test_every_category_has_an_outcome():
    found = {outcome: set() for outcome in Outcome}
    for category in FailureCategory:
        found[make_row(failure=category).outcome].add(category)
    assert make_row().outcome == "passed"
    assert found == {
        "passed": set(),
        "rubric_only": set(),
        "wrong": {
            *("content", "abstention", "sufficiency"),
            *("recursion_limit", "trace_validation", "deep_judgment", "deep_judgment_rubric"),
        },
        "unscored": {"template_validation", "parsing", "unexpected_error"},
        "pending": {"timeout", "connection", "rate_limit", "server_error"},
    }


def test_a_verify_that_raised_is_not_a_wrong_answer():
    assert make_row(failure="content", field_verification_error="ZeroDivisionError").outcome == "unscored"


@pytest.mark.parametrize(
    ("category", "details", "outcome"),
    [
        ("parsing", {"pending": True}, "pending"),
        ("unexpected_error", {"error_message": "Error code: 401 - bad key"}, "pending"),
        ("unexpected_error", {"error_message": "Parsing failed: Error code: 529 - overloaded"}, "pending"),
        ("unexpected_error", {"error_message": "APIConnectionError: Connection error."}, "pending"),
        ("unexpected_error", {"error_message": "Request timed out."}, "pending"),
        ("unexpected_error", {"error_message": "Error code: 400 - 500 tokens too many"}, "unscored"),
        ("unexpected_error", {"error_message": "the template timed out", "pending": False}, "unscored"),
        ("unexpected_error", {"error_message": None}, "unscored"),
        ("template_validation", {"error_message": "TimeoutError"}, "unscored"),
    ],
)
def test_a_system_failure_is_pending_only_if_trying_again_may_help(category, details, outcome):
    assert make_row(failure=category, details=details).outcome == outcome


@pytest.mark.parametrize("name", EXPORTS)
def test_reference_rows_are_written_back_key_for_key(samples, name):
    for data in json.loads((samples / f"{name}.json").read_bytes())["results"]:
        row = VerificationResult.model_validate(data)
        assert json.dumps(json.loads(row.to_line())) == json.dumps(data)
        about = row.metadata
        assert about.result_id == VerificationResultMetadata.compute_result_id(
            about.question_id, about.answering, about.parsing, about.timestamp, about.replicate
        )
