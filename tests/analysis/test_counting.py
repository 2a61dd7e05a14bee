"""A row counts the same way wherever it is counted."""

import sqlite3
from contextlib import closing

import pandas as pd
import pyarrow.parquet as parquet
import pytest

from karenina.benchmark import DBSink
from karenina.schemas import VerificationResultSet
from tests.analysis.test_report import saved
from tests.support.result_rows import make_row
from tests.support.runs import karenina

pytestmark = pytest.mark.usefixtures("folder")

RUBRIC_ONLY = {"metadata": {"evaluation_mode": "rubric_only"}}


def in_parquet(rows):
    saved("rows.json", rows)
    karenina("export", "rows.json", "rows.parquet")
    return parquet.read_table("rows.parquet").to_pylist()


@pytest.mark.parametrize(
    ("about", "outcome", "passed"),
    [
        ({}, "passed", True),
        ({"failure": "content"}, "wrong", False),
        ({"failure": "abstention"}, "wrong", False),
        (
            {"failure": "content", "details": {"cause": "empty"}, "template_verification_performed": False},
            "wrong",
            False,
        ),
        ({"failure": "parsing"}, "unscored", None),
        ({"verify_result": None}, "unscored", None),
        ({"failure": "timeout"}, "pending", None),
        ({"verify_result": None, **RUBRIC_ONLY}, "rubric_only", None),
        ({"failure": "abstention", "verify_result": False, **RUBRIC_ONLY}, "wrong", None),
        ({"failure": "timeout", **RUBRIC_ONLY}, "pending", None),
        # As biocypher/karenina writes them when it checks for sufficiency.
        ({"failure": "sufficiency", "verify_result": True}, "passed", True),
        ({"verify_result": False}, "wrong", False),
    ],
)
def test_every_view_counts_a_row_alike(about, outcome, passed):
    results = VerificationResultSet(results=[row := make_row(**about)])
    assert row.outcome == outcome
    assert [(line["outcome"], line["passed"]) for line in in_parquet([row])] == [(outcome, passed)]
    DBSink("rows.sqlite", "sums").store(results)
    with closing(sqlite3.connect("rows.sqlite")) as database:
        assert database.execute("SELECT outcome, passed FROM karenina_results").fetchall() == [(outcome, passed)]
    view, summary, [score] = results.get_template_results(), results.get_summary(), results.report().scores
    assert list(view.to_dataframe().outcome) == [outcome]
    assert {name: count for name, count in summary["outcomes"].items() if count} == {outcome: 1}
    assert view.aggregate_pass_rate().get("q1") == (summary["template_pass_overall"] or {}).get("passed") == passed
    assert (score.rate, score.unscored, score.pending) == (passed, outcome == "unscored", outcome == "pending")
    assert score.is_open == (passed is None and "metadata" not in about)


def test_a_trait_without_a_score_is_in_the_tables():
    rubric = {"regex_trait_scores": {"cites": True}, "trait_provenance": {"cites": "global", "broken": "global"}}
    rows = [make_row(rubric=rubric)]
    frame = VerificationResultSet(results=rows).get_rubrics_results().to_dataframe()
    assert dict(zip(frame.trait_name, map(pd.isna, frame.trait_score), strict=True)) == {"cites": False, "broken": True}
    assert [(line["rubric_cites"], line["rubric_broken"]) for line in in_parquet(rows)] == [(True, None)]


def test_the_judges_comparison_is_not_a_field():
    row = make_row(parsed_llm_response={"answer": "five", "compared": {"with": "5", "same": True}})
    assert list(VerificationResultSet(results=[row]).get_template_results().to_dataframe().field_name) == ["answer"]
