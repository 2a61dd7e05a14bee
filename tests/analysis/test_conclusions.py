"""The report claims only what its rows show: ranges, headlines, causes, common answers and traits."""

import itertools
import json
import re
from dataclasses import replace
from pathlib import Path

import pytest

from karenina.analysis.html import conclusion
from karenina.analysis.report import build_report
from karenina.analysis.rows import source_of
from karenina.storage.export_json import Untried
from tests.analysis.test_report import graded, report_of, saved
from tests.support.result_rows import make_row
from tests.support.runs import karenina

pytestmark = pytest.mark.usefixtures("folder")

UNSETTLED = "The result depends on rows that are unscored or pending"
WITH_RUBRIC = {"evaluation_mode": "template_and_rubric"}


def headline(*rows):
    return conclusion(report_of(*rows))[0]


def shown(*rows):
    """The terminal's lines and the page's text, each with single spaces, and the JSON."""
    saved("rows.json", [row for part in rows for row in part])
    lines = [" ".join(line.split()) for line in karenina("report", "rows.json").stdout.splitlines()]
    data = json.loads(karenina("report", "rows.json", "--json", "--html", "page.html").stdout)
    return lines, " ".join(re.sub("<[^>]*>", " ", Path("page.html").read_text()).split()), data


def unfinished(rows, **untried):
    like = {name: make_row(answerer=name).metadata for name in untried}
    missing = [Untried(answering=of.answering, parsing=of.parsing, count=untried[name]) for name, of in like.items()]
    return build_report([replace(source_of(rows), untried=missing)])


def test_a_rate_gives_its_range_and_is_not_ranked_by_the_rows_that_were_scored():
    about = {"metadata": {"keywords": ["sums"]}}
    lines, page, data = shown(
        graded("+" * 16 + "?" * 20 + "." * 4, answerer="thinker", **about), graded("+" * 28 + "-" * 12, **about)
    )
    assert [(s["rate"], s["rate_min"], s["rate_max"]) for s in data["scores"]] == [(1, 0.4, 1), (0.7, 0.7, 0.7)]
    assert [(s["rate_min"], s["rate_max"]) for s in data["keywords"]] == [(0.4, 1), (0.7, 0.7)]
    [pair] = data["comparisons"]
    assert (pair["winner"], pair["is_settled"], pair["difference_min"], pair["difference_max"]) == (
        None,
        False,
        -0.3,
        0.3,
    )
    assert {
        "thinker 100.0% 80.6-100.0 16/16 20 4 40.0-100.0",
        "sums thinker 100.0% 80.6-100.0 16/16 40.0-100.0",
        "Whether thinker or small is better depends on rows that are unscored or pending. "
        "They allow thinker a lead of -30.0 to 30.0 points.",
    } <= set(lines)
    assert "small 70.0% 54.6–81.9 28/40 12 0 0 – thinker 100.0% 80.6–100.0 16/16 0 20 4 40.0–100.0" in page
    assert page.startswith(f"rows.json · 2026-01-02: {UNSETTLED}")
    assert "range 40.0–100.0" in page
    assert "they are level" not in page + "".join(lines)


def test_there_is_no_range_where_every_row_has_a_verdict():
    lines, page, _ = shown(graded("+-", metadata={"keywords": ["a"]}, rubric={"regex_trait_scores": {"b": True}}))
    assert not re.search("range|no score", "\n".join(lines))
    assert not re.search(r"Range|range \d", page)


@pytest.mark.parametrize(
    ("large", "small", "said"),
    [
        ("+" * 12 + "??", "-" * 14, "large beats small"),
        ("+" * 7 + "?" * 7, "-" * 7 + "+" * 7, UNSETTLED),
        ("+" * 8, "--" + "." * 6, UNSETTLED),
        ("+" * 8, "." * 8, UNSETTLED),
        ("+-+-+-+?", "+-+-+-+.", "large and small are too close to call"),
        ("+++?", "", "large has a pass rate between 75.0% and 100.0%"),
    ],
)
def test_a_conclusion_holds_however_the_other_rows_turn_out(large, small, said):
    report = report_of(graded(large, answerer="large"), graded(small))
    assert conclusion(report)[0] == said
    assert not any("tied" in pair.conclusion for pair in report.comparisons)
    if small:
        marks, ends = re.sub("[?.]", "{}", f"{large} {small}"), set()
        for verdicts in itertools.product("+-", repeat=marks.count("{}")):
            first, second = marks.format(*verdicts).split()
            # A tie is the closest of calls.
            ends.add(headline(graded(first, answerer="large"), graded(second)).replace("tied", "too close to call"))
        assert len(ends) > 1 if said == UNSETTLED else ends == {said}


def test_an_answerer_that_has_no_verdict_yet_is_not_beaten():
    assert headline(graded("+" * 12, answerer="a"), graded("-" * 12, answerer="b"), graded("." * 12)) == UNSETTLED


@pytest.mark.parametrize(("untried", "winner"), [(1, "openai_endpoint:large"), (20, None)])
def test_triples_that_were_never_tried_count_as_pending_rows_do(untried, winner):
    large, small = graded("+" * 14, answerer="large"), graded("-" * 12)
    [pair] = unfinished([*large, *small], large=untried, small=untried + 2).comparisons
    pending = graded("+" * 14 + "." * untried, answerer="large"), graded("-" * 12 + "." * (untried + 2))
    assert (pair.winner, [pair]) == (winner, report_of(*pending).comparisons)


def test_replicates_give_ranges_too():
    rows = graded("+--", replicate=1), graded("+-?", replicate=2)
    [score] = report_of(*rows).scores
    assert (score.pass_at_k_min[2], score.pass_at_k_max[2]) == pytest.approx((1 / 3, 2 / 3))
    assert (score.consistency_min, score.consistency_max) == pytest.approx((2 / 3, 1))
    lines, page, _ = shown(*rows)
    assert "50.0% (range 33.3-66.7) 100.0% (range 66.7-100.0)" in "".join(lines)
    assert "50.0% range 33.3–66.7 100.0% range 66.7–100.0" in page


@pytest.mark.parametrize(
    ("large", "small", "said"),
    [
        ("+" * 5, "-" * 5, "large beats small"),
        ("+" * 5, "+" + "-" * 4, "large beats small"),
        ("+" * 5, "", "large beats small"),
        ("+" * 5 + "." * 15, "-" * 5 + "." * 15, "large beats small, as judged by strict"),
        ("-" * 8, "+" * 8, "The result depends on the judge"),
    ],
)
def test_judges_are_compared_on_the_same_answers(large, small, said):
    first = graded("+" * 20, answerer="large"), graded("-" * 20)
    second = graded(large, answerer="large", judge="checker"), graded(small, judge="checker")
    assert headline(*first, *second) == headline(*second, *first) == said


def test_answers_that_were_not_given_are_counted_by_cause_and_once():
    causes = ["spent_tokens", "spent_tokens", "empty", "refusal", "timeout"]
    rows = [
        make_row(f"q{n}", judge=judge, failure="content", details={"cause": cause}, answer="", verify_result=None)
        for n, cause in enumerate(causes)
        for judge in "jk"
    ]
    lines, page, data = shown(rows, [make_row("right", judge="j"), make_row("wrong", judge="j", failure="content")])
    counts = {"empty": 1, "spent_tokens": 2, "refusal": 1, "timeout": 1}
    assert data["unanswered"] == [{"answerer": "openai_endpoint:small", "answers": 7, "causes": counts}]
    assert [(s["passed"], s["scored"]) for s in data["scores"]] == [(1, 7), (0, 5)]
    assert {"answerer empty out of tokens refused out of time of answers", "small 1 2 1 1 7"} <= set(lines)
    assert "Empty Out of tokens Refused Out of time Of answers small 1 2 1 1 7" in page


def failed(question, readings, expected="BCL2", **template):
    about = {"failure": "content", "metadata": {"raw_answer": expected}, **template}
    return [make_row(question, answerer=f"m{n}", parsed_llm_response=read, **about) for n, read in enumerate(readings)]


@pytest.mark.parametrize(
    ("readings", "others", "commonest"),
    [
        ([{"names_gene": False}] * 3, {}, (None, 0)),
        ([{"a": False, "b": True, "c": [False], "d": None}] * 3, {}, (None, 0)),
        ([{"says_no": False}] * 3, {"expected": "No", "parsed_gt_response": {"says_no": True}}, (None, 0)),
        ([{"is_safe": False}] * 3, {"expected": "Yes.", "parsed_gt_response": {"is_safe": True}}, ("false", 3)),
        ([{"gene": "BCL2", "cites": False}] * 3, {"field_results": {"gene": True, "cites": False}}, (None, 0)),
        ([{"gene": "TP53", "cites": cites} for cites in (True, False)], {}, ("TP53", 2)),
        ([{"answer": gene} for gene in ("TP53", "MYC", "KRAS")], {}, (None, 0)),
        ([{"answer": "TP53", "compared": {"with": "BCL2", "same": False}}, {"answer": "tp53"}], {}, ("TP53", 2)),
        ([{"answer": None, "compared": {"with": "BCL2", "same": False}}] * 2, {}, (None, 0)),
        ([{"total": 0}] * 2, {}, ("0", 2)),
    ],
)
def test_the_commonest_answer_is_an_answer(readings, others, commonest):
    [suspect] = report_of(failed("q", readings, **others)).failed_by_all
    assert (suspect.commonest, suspect.agreeing) == commonest


def test_a_likely_error_in_a_ground_truth_comes_before_checks_that_all_fail():
    rows = failed("check", [{"names_gene": False}] * 3), failed("typo", [{"n": 5}, {"n": 5}, {"n": 7}], "6")
    lines, _, _ = shown(*rows)
    start = lines.index("Failed by every answerer")
    assert lines[start + 1 : start + 5] == [
        *("typo What is 2 plus 3?", 'expected "6"; 2 of 3 answered "5"', "check What is 2 plus 3?", 'expected "BCL2"')
    ]


def test_a_question_that_nobody_answered_casts_no_doubt_on_its_ground_truth():
    def rows(question, *causes):
        return [
            make_row(question, replicate=n, failure="content", details=cause and {"cause": cause})
            for n, cause in enumerate(causes, 1)
        ]

    report = report_of(rows("unanswered", "spent_tokens", "empty"), rows("answered", "empty", None))
    assert [suspect.question_id for suspect in report.failed_by_all] == ["answered"]


def test_a_question_is_not_failed_by_all_while_a_row_of_it_might_pass():
    assert [s.question_id for s in report_of(graded("--", replicate=1), graded("-.", replicate=2)).failed_by_all] == [
        "q0"
    ]
    report = unfinished([*graded("--", replicate=1), *graded("-", replicate=2)], small=1)
    assert [s.question_id for s in report.failed_by_all] == ["q0"]


def test_a_trait_without_a_score_is_reported():
    def row(question, **scores):
        rubric = {
            "llm_trait_scores": {"tone": -1, **scores},
            "llm_trait_labels": {"tone": "[MISSING_FROM_RESPONSE]"},
            "metric_trait_scores": {"coverage": {}},
            "trait_provenance": dict.fromkeys(["broken", "clear", "steps", "tone", "coverage"], "global"),
        }
        return make_row(question, rubric=rubric, metadata=WITH_RUBRIC)

    rows = [
        row("a", clear=True, **{"steps.count": 2}),
        row("b"),
        make_row("c", failure="timeout", metadata=WITH_RUBRIC),
    ]
    lines, page, data = shown(rows)
    assert {t["trait"]: (t["scored"], t["missing"]) for t in data["traits"]} == {
        **dict.fromkeys(["broken", "tone", "coverage"], (0, 3)),
        **dict.fromkeys(["clear", "steps.count"], (1, 2)),
    }
    assert {"broken small - - 0 3", "clear small 100.0% 20.7-100.0 1 2 33.3-100.0"} <= set(lines)
    assert "broken No score 3 rows" in page
    assert re.match("No row has a score for .*broken", data["notes"][-1])
