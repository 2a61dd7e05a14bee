import subprocess
import sys

import pytest

from karenina.benchmark import ResultsIOManager
from karenina.exceptions import InputError
from karenina.schemas import VerificationResultSet
from tests.support.result_rows import make_row

USAGE = {
    "answer_generation": {"input_tokens": 100, "output_tokens": 50},
    "parsing": {"input_tokens": 10, "output_tokens": 5},
    "rubric_evaluation": {"input_tokens": 2, "output_tokens": 1},
}
AGENT = {"iterations": 3, "tool_calls": 2, "tool_call_counts": {"add": 2}}


def graded(judge, replicate, total, depth):
    return make_row(
        judge=judge,
        replicate=replicate,
        answer="\ud800",
        failure=None if total == 5 else "content",
        rubric={"llm_trait_scores": {"depth": depth}, "regex_trait_scores": {"cites": total == 5}},
        parsed_gt_response={"total": 5},
        parsed_llm_response={"total": total},
        usage_metadata=USAGE,
        agent_metrics=AGENT,
    )


RESULTS = VerificationResultSet(
    results=[
        *(graded("a", 1, 5, 1), graded("b", 1, 5, 2), graded("a", 2, 5, 3), graded("b", 2, 6, 6)),
        make_row("q2", judge="a", replicate=1, failure="timeout"),
        make_row("q3", judge="a", replicate=1, failure="content", field_verification_error="it raised"),
    ]
)


def lines(frame, columns):
    part = frame[columns.split()].astype(object)
    return [tuple(line) for line in part.where(part.notna(), None).to_numpy()]


def test_the_summary_counts_an_answer_once_and_no_outage_as_wrong():
    summary = RESULTS.get_summary()
    assert [summary[f"num_{name}"] for name in ("results", "completed", "with_rubric", "replicates")] == [6, 3, 4, 2]
    assert summary["outcomes"] == {"passed": 3, "wrong": 1, "unscored": 1, "pending": 1}
    assert summary["template_pass_overall"] == {"total": 4, "passed": 3, "pass_pct": 75.0}
    assert summary["template_pass_by_combo"]["openai_endpoint:small | openai_endpoint:b"]["pass_pct"] == 50.0
    assert [summary["tokens"][f"{part}_input"] for part in ("total", "template", "rubric")] == [248, 240, 8]
    assert summary["replicate_stats"]["replicate_summary"] == {"mean": 0.75, "std": pytest.approx(0.35355, abs=1e-5)}
    assert summary["tool_usage_stats"]["tools"] == {
        "add": {"total_calls": 4, "traces_using": 2, "avg_calls_per_trace": 2.0}
    }
    assert summary["trace_length_stats"]["median_iterations"] == 3
    assert summary["rubric_traits"]["global_traits"]["llm"] == {"count": 1, "names": ["depth"]}


def test_templates():
    view = RESULTS.get_template_results()
    frame = view.to_dataframe()
    assert lines(frame, "result_index outcome field_name llm_value field_match raw_llm_response")[3:5] == [
        (3, "wrong", "total", 6, False, "\ud800"),
        (4, "pending", None, None, None, "The sum is 5."),
    ]
    assert (frame.field_match.mean(), type(frame.gt_value[0])) == (0.75, int)
    assert view.aggregate_pass_rate() == {"q1": 0.75}
    assert view.aggregate_pass_rate(by="replicate") == {1: 1.0, 2: 0.5}
    assert list(view.to_usage_dataframe().usage_stage[:3]) == list(USAGE)
    totals = view.to_usage_dataframe(totals_only=True)
    assert lines(totals, "usage_stage input_tokens total_tokens agent_tool_calls") == [("total", 112, 168, 2)] * 4


def test_rubric_aggregates_and_bad_choices():
    view = RESULTS.get_rubrics_results()
    assert view.aggregate_llm_traits() == {"q1": {"depth": 3.0}}
    assert view.aggregate_llm_traits("median") == {"q1": {"depth": 2.5}}
    assert view.aggregate_regex_traits(by="replicate") == {1: {"cites": True}, 2: {"cites": False}}
    assert view.aggregate_callable_traits() == {}
    for call in (view.to_dataframe, view.aggregate_llm_traits, RESULTS.get_template_results().aggregate_pass_rate):
        with pytest.raises(InputError, match=r"must be one of .* not 'oops'"):
            call("oops")


def test_no_rows_still_have_columns():
    empty = VerificationResultSet(results=[])
    assert (empty.get_summary()["num_results"], empty.get_summary()["template_pass_overall"]) == (0, None)
    assert lines(empty.get_judgment_results().to_dataframe(), "question_id excerpt_text") == []


def test_only_data_frames_need_pandas_and_only_parquet_pyarrow():
    script = """
import sys
sys.modules["pandas"] = sys.modules["pyarrow"] = None
import karenina.analysis.rows
from karenina.schemas import VerificationResultSet
results = VerificationResultSet(results=[])
print(results.get_summary()["num_results"], results.get_rubrics_results().aggregate_llm_traits())
results.get_template_results().to_dataframe()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "0 {}\n"
    assert "needs pandas. Run: pip install '.[dataframes]'" in done.stderr


def test_reference_exports(samples):
    plain, rubric, deep = (
        ResultsIOManager.load_result_set_from_json(samples / f"{name}_results.json")
        for name in ("sink", "rubric", "deep")
    )
    fields = lines(plain.get_template_results().to_dataframe(), "field_name llm_value field_match field_type")
    assert fields[:3] == [
        ("degrees", 99.97, True, "int"),
        ("unit", "Celsius", True, "str"),
        ("colours", ["red", "blue"], False, "list"),
    ]
    regex = plain.get_template_results().to_regex_dataframe()
    assert lines(regex, "pattern_name matched expected_value extracted_value") == [("code", True, "NO", ["NO"])]

    view = rubric.get_rubrics_results()
    assert set(lines(view.to_dataframe(), "trait_name trait_score trait_label metric_name trait_type")) >= {
        ("register", 1, "neutral", None, "llm_literal"),
        ("tone.friendly", True, None, None, "llm_template"),
        ("coverage", 0.5, None, "recall", "metric"),
        ("length", 29, None, None, "callable"),
    }
    assert set(lines(view.to_dataframe("llm_binary"), "trait_name trait_provenance")) == {
        ("is_clear", "global"),
        ("unit_given", "dynamic"),
    }

    excerpts = deep.get_judgment_results().to_dataframe()
    assert lines(excerpts, "attribute_name attribute_match excerpt_index excerpt_text excerpt_similarity_score") == [
        ("total", True, 0, "The sum is 5.", 1.0)
    ]
    traits = deep.get_rubrics_results(include_deep_judgment=True).to_dataframe()
    assert lines(traits, "trait_name trait_reasoning") == [("is_clear", "One plain sentence.")]
