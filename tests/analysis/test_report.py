"""Reports on rows whose verdicts are known, from Python and from the command line."""

import json
from pathlib import Path

import pytest

from karenina.analysis.report import build_report
from karenina.analysis.rows import source_at
from karenina.exceptions import InputError
from karenina.schemas import VerificationResultSet
from tests.support.embeddings import thing_template
from tests.support.model_server import status, text
from tests.support.result_rows import make_row
from tests.support.runs import karenina, preset, sums, verify_arguments

pytestmark = pytest.mark.usefixtures("folder")

NASTY = "\x1b[2J[bold red]</script>\u202e"


def graded(verdicts, **about):
    """A row for each character: passed, wrong, unscored or pending."""
    failures = {"+": None, "-": "content", "?": "parsing", ".": "timeout"}
    return [make_row(f"q{n}", failure=failures[mark], **about) for n, mark in enumerate(verdicts)]


def report_of(*rows):
    return VerificationResultSet(results=[row for part in rows for row in part]).report()


def saved(name, rows):
    Path(name).write_text(json.dumps([row.model_dump(mode="json") for row in rows], indent=1))
    return source_at(name)


def test_answerers_are_compared_on_the_questions_that_both_have_scored():
    report = report_of(
        graded("+" * 12 + "+?", answerer="large"), graded("-" * 10 + "++.+"), graded("-" * 9 + "+++", answerer="tiny")
    )
    assert [(s.passed, s.scored, s.unscored, s.pending) for s in report.scores] == [
        (13, 13, 1, 0),
        (3, 13, 0, 1),
        (3, 12, 0, 0),
    ]
    assert [(c.questions, c.p_value, c.p_adjusted) for c in report.comparisons] == [
        pytest.approx((12, 2 / 2**10, 6 / 2**10)),
        pytest.approx((12, 2 / 2**9, 4 / 2**9)),
        (12, 1, 1),
    ]
    assert [report.comparisons[n].conclusion for n in (0, 2)] == [
        "large beats small by 83.3 points (95% CI 40.6 to 100.0, adjusted p = 0.00586).",
        "tiny and small are too close to call: tiny leads by 8.3 points (95% CI -16.8 to 31.1, p = 1).",
    ]
    assert [note[:30] for note in report.notes] == ["The run is not finished, so th", "The figures leave out 1 row th"]


def test_judges_disputes_and_questions_that_all_fail():
    read = {"parsed_llm_response": {"total": 5}, "metadata": {"raw_answer": "6"}}
    report = report_of(
        graded("++--", **read), graded("+---", judge="harsh", **read), graded("-+-.", answerer="large", **read)
    )
    [agreement] = report.agreement
    assert (agreement.answers, agreement.rate, agreement.kappa) == (4, 0.75, 0.5)
    assert [(d.question_id, d.passed_by) for d in agreement.disputed] == [("q1", "openai_endpoint:strict")]
    assert [(s.question_id, s.expected, s.commonest, s.agreeing) for s in report.failed_by_all] == [("q2", "6", "5", 2)]


def test_keywords_traits_replicates_and_usage():
    def row(question, replicate, judge, score):
        stages = {
            name: {"input_tokens": 10, "output_tokens": 1, "cost_usd": 0.5} for name in ("answer_generation", "parsing")
        }
        rubric = {
            "llm_trait_scores": {"depth": score, "kind": 1, "clear": score > 2},
            "llm_trait_labels": {"kind": "dry"},
        }
        about = {"rubric": rubric, "usage_metadata": stages, "metadata": {"keywords": ["all", question]}}
        return make_row(question, replicate=replicate, judge=judge, failure=None if score > 1 else "content", **about)

    scores = {("a", 1): 1, ("a", 2): 2, ("b", 1): 3, ("b", 2): 4}
    report = report_of([row(*unit, judge, score) for unit, score in scores.items() for judge in ("j", "k")])
    assert (report.scores[0].pass_at_k, report.scores[0].consistency) == ({1: 0.75, 2: 1}, 0.5)
    assert {k.keyword: k.rate for k in report.keywords} == {"a": 0.5, "all": 0.75, "b": 1}
    assert {t.trait: t.labels or t.mean for t in report.traits} == {"depth": 2.5, "clear": 0.5, "kind": {"dry": 4}}
    assert [(u.role, u.input_tokens, u.cost_usd) for u in report.usage] == [
        ("answerer", 40, 2),
        *[("judge", 40, 2)] * 2,
    ]


def test_only_a_verdict_is_counted_as_one():
    rubric_only = make_row("a", verify_result=None, metadata={"evaluation_mode": "rubric_only"})
    # As biocypher/karenina writes them when it checks for sufficiency.
    sufficient, insufficient = (
        make_row("b", failure="sufficiency", verify_result=True),
        make_row("c", verify_result=False),
    )
    [score] = report_of([rubric_only, sufficient, insufficient, make_row("d", verify_result=None)]).scores
    assert (score.passed, score.scored, score.unscored) == (1, 2, 1)


def test_files_are_pooled_without_counting_twice_or_mixing_runs():
    june, regraded, july = (
        saved("june.json", graded("+--.")),
        saved("regraded.json", graded("++")),
        saved("july.json", graded("---", answer="No.")),
    )
    assert [(s.passed, s.scored, s.pending) for s in build_report([june, regraded]).scores] == [(2, 3, 1)]
    report = build_report([june, july])
    assert [report.labels[score.answerer] for score in report.scores] == ["small [june.json]", "small [july.json]"]
    assert report.comparisons[0].difference == pytest.approx(1 / 3)


def test_the_newer_verdict_counts_in_any_order_and_a_rubric_only_adds_to_it():
    old, new = saved("old.json", graded("+-")), saved("new.json", graded("++", metadata={"timestamp": "2027"}))
    scored = {
        "metadata": {"evaluation_mode": "rubric_only", "timestamp": "2028"},
        "rubric": {"regex_trait_scores": {"a": True}},
    }
    report = build_report([new, old, saved("rubric.json", graded("++", verify_result=None, **scored))])
    assert (report.scores[0].passed, report.traits[0].scored) == (2, 2)
    assert report.notes == ["A judge's verdicts on the same answer differ in 1 case. The newer row counts."]


def test_two_sheets_with_the_same_ids_are_not_paired():
    hard = graded("---", answerer="large", metadata={"question_text": "Why?"})
    report = build_report([saved("easy.json", graded("+++")), saved("hard.json", hard)])
    assert (report.questions, report.comparisons) == (6, [])


@pytest.mark.parametrize(
    ("content", "problem"),
    [("[]", "holds no rows"), ('[{"a": 1}]', "row 1: is not a whole"), ("{}", "not a results file")],
)
def test_what_is_not_a_run_is_refused(content, problem):
    Path("bad.json").write_text(content)
    with pytest.raises(InputError, match=problem):
        build_report([source_at("bad.json")])


def test_the_originals_exports_and_state(samples):
    def passes(name):
        return [(score.passed, score.scored) for score in build_report([source_at(samples / name)]).scores]

    assert passes("cli_results.json") == [(6, 6), (2, 6)]
    assert passes("api_array.json") == passes("api_runs.json")
    assert sum(scored for _, scored in passes("interrupted/results.json.state")) > 0


def test_an_unfinished_run_on_s3_is_reported_from_its_state_or_its_export(server, remote):
    sums(4, "sums.jsonld")
    preset(server, ["adder", "locked"])
    server.script = lambda request: status(401) if request.model == "locked" else None
    karenina(*verify_arguments("--progressive-save", output=remote.output), code=1)
    report = json.loads(karenina("report", remote.state, "--json").stdout)
    assert [(score["passed"], score["scored"], score["pending"]) for score in report["scores"]] == [
        (4, 4, 0),
        (0, 0, 4),
    ]
    assert report == build_report([source_at(remote.output)]).to_dict()


def test_a_models_text_does_not_act_on_the_terminal(server):
    benchmark = sums(0)
    benchmark.add_question(NASTY, NASTY, thing_template())
    benchmark.save("sums.jsonld")
    preset(server, ["[red]a"])
    server.script = lambda request: text({"thing": NASTY})
    said = karenina(*verify_arguments()).said + karenina("report", "out.json").said + karenina("show", "out.json").said
    assert said.count("\\x1b[2J[bold red]</script>\\u202e") == 10
    assert "[red]a" in said
    assert not {"\x1b", "\u202e"} & set(said)
