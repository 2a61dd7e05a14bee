"""The gate of a build, and its summary for a pull request."""

import json
import random
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from msgspec.structs import replace

from karenina.analysis import load_report
from karenina.analysis.gate import gate_of
from karenina.analysis.rows import PooledRows, pool, source_of
from karenina.schemas.results import Outcome
from tests.support.model_server import status
from tests.support.result_rows import make_row, marked, save_rows
from tests.support.runs import karenina

pytestmark = pytest.mark.usefixtures("folder")


def gate(now, before, *flags, code):
    now, before = (marked(rows) if isinstance(rows, str) else rows for rows in (now, before))
    return karenina(
        "report", save_rows("now.json", now), "--baseline", save_rows("last.json", before), *flags, code=code
    )


def test_a_fall_exits_3_and_lists_the_questions_that_flipped():
    done = gate("-" * 9 + "+" * 11, "+" * 19 + "-", "--markdown", "summary.md", code=3)
    assert "Worse than the baseline on 9 questions\nq0  Question 0?\n" in done.stdout
    assert "Better than the baseline on 1 question\nq19  Question 19?\n" in done.stdout
    fall = "small fell by 40.0 points, from 95.0% to 55.0% (one-sided p = 0.0107), which is more than chance explains."
    assert done.stdout.endswith(f"The gate fails\n{fall}\n")
    assert f"**The gate fails.**\n\n- {fall}\n\nWorse on 9 questions:" in Path("summary.md").read_text()
    found = json.loads(karenina("report", "now.json", "--baseline", "last.json", "--json", code=3).stdout)["gate"]
    assert (found["passed"], found["failures"], len(found["changes"][0]["fell"])) == (False, [fall], 9)
    assert load_report("last.json", baseline="now.json").gate.passed


@pytest.mark.parametrize(
    ("now", "before", "flags", "code", "said"),
    [
        ("--" + "+" * 18, "+" * 20, [], 0, "no more than chance explains"),
        ("--" + "+" * 18, "+" * 20, ["--max-drop", "5"], 3, "more than the 5 points allowed"),
        ("--" + "+" * 18, "+" * 20, ["--max-drop", "10%"], 0, "no more than the 10 points allowed"),
        ("-" * 8 + "+" * 12, "+" * 20, ["--max-drop", "50"], 0, "The gate passes"),
        ("--" + "+" * 18, "+" * 20, ["--min-pass-rate", "0.9"], 0, "The gate passes"),
        ("--" + "+" * 18, "+" * 20, ["--min-pass-rate", "91"], 3, "pass rate of 90.0%, which is under 91.0%"),
        ("??" + "+" * 18, "+" * 20, ["--min-pass-rate", "91%"], 3, "is sure of only 90.0%"),
        *((mark * 8 + "+" * 12, "+" * 20, [], 3, "8 questions unscored, pending or missing") for mark in "?. "),
        ("?" * 20, "+" * 20, [], 3, "no question with a verdict in both runs"),
        ("-" * 8 + "+" * 12, "." * 8 + "+" * 12, [], 3, "it has fallen by up to 40.0 points"),
        ("?" * 8 + "+" * 20, "+" * 20 + "?" * 8, [], 0, "stays at 100.0%"),
        ("+" * 8 + "-" * 8, "?" * 8 + "+" * 8, [], 3, "fell by 100.0 points"),
        ("+" * 12 + "-" * 8, "+" * 12, [], 0, "Not in the baseline, and not compared: 8 questions"),
        ("+++", "   +++", [], 1, "share no question"),
        ("???", "???", [], 1, "share no question that has a verdict"),
        ("+", "+", ["--max-drop", "nan"], 1, "from 0 to 100"),
        ("+", "+", ["--markdown", "last.json"], 1, "is also an input"),
    ],
)
def test_thresholds_and_rows_without_a_verdict(now, before, flags, code, said):
    assert said in gate(now, before, *flags, code=code).said


def test_a_floor_needs_no_baseline_and_a_drop_does():
    save_rows("now.json", marked("+-"))
    assert "The gate fails" in karenina("report", "now.json", "--min-pass-rate", "60%", code=3).stdout
    assert "Add --baseline" in karenina("report", "now.json", "--max-drop", "5", code=1).stderr


def test_models_pair_by_name_and_questions_by_text():
    before = marked("+" * 10) + marked("+" * 10, answerer="old")
    assert (
        "new is compared with the baseline's old"
        in gate(before[:10] + marked("+" * 10, answerer="new"), before, code=0).stdout
    )
    assert "old has no question with a verdict in both runs" in gate(before[:10], before, code=3).stdout
    renumbered = marked("+-" * 5)
    for row in renumbered:
        row.metadata.question_id = f"q{int(row.metadata.question_id[1:]) + 1}"
    assert "stays at 50.0%" in gate(renumbered, "+-" * 5, code=0).stdout
    assert "share no question" in gate([make_row("q0")], "+", code=1).stderr


def test_an_older_export_does_not_pass_for_a_run_that_is_unfinished(server):
    Path("quiz.csv").write_text("question,answer\nWhat is 1 plus 1?,2\nWhat is 2 plus 1?,3\n")
    command = ["verify", "quiz.csv", "--model", f"m@{server.url}", "-o", "now.json", "--no-async"]
    karenina(*command)
    assert karenina("verify-status", "now.json").stdout.startswith("Status     finished")
    server.script = lambda request: status(401) if request.number > 2 else None
    karenina(*command, code=1)
    assert "A newer one is unfinished" in karenina("report", "now.json", "--min-pass-rate", 50, code=1).stderr
    assert "A newer one is unfinished" in karenina("show", "now.json").stderr


def test_runs_are_compared_on_as_many_replicates_as_both_have():
    now = marked("+" * 9, replicate=1) + marked("-" * 9, replicate=2)
    assert "only the first 1 of each is compared" in gate(now, "+" * 9, code=0).stdout


@pytest.mark.parametrize(
    ("before", "now", "unscored", "least", "most"),
    [(0.7, 0.7, 0, 0, 0.05), (0.7, 0.7, 0.05, 0, 0.05), (0.55, 0.45, 0, 0.9, 1)],
)
def test_noise_seldom_trips_the_gate_and_a_fall_of_ten_points_does(before, now, unscored, least, most):
    chance, wrong = random.Random(7), pool([source_of(marked("-" * 500))]).rows
    rows = [(row, replace(row, outcome=Outcome.PASSED), replace(row, outcome=Outcome.UNSCORED)) for row in wrong]

    def run(rate):
        drawn = [each[2 if unscored and chance.random() < unscored else chance.random() < rate] for each in rows]
        return PooledRows([], drawn, {}, [])

    trips = sum(not gate_of(run(now), [], run(before), None, None).passed for _ in range(300))
    assert least <= trips / 300 <= most


def test_text_stays_text_in_markdown():
    nasty = "a|b `c` <img src=x> [d](http://e.org) www.e.org *f* @g #1 :tada: $h$\n# i \x1b[2J"
    about = {"answerer": nasty, "metadata": {"question_text": nasty}}
    done = gate([make_row(nasty, failure="content", **about)], [make_row(nasty, **about)], "--markdown", "-", code=0)
    tokens = MarkdownIt("commonmark").enable("table").parse(done.stdout)
    inline = [child for token in tokens for child in token.children or ()]
    assert {token.type for token in inline} == {"text", "code_inline", "strong_open", "strong_close"}
    assert [token.type for token in tokens].count("td_open") == 7
    plain = " ".join(token.content for token in inline if token.type == "text")
    assert not any(live in plain for live in ("@g", "#1", "http://", "www.", ":tada", "\x1b"))
    assert nasty[:40] in plain.replace("\u2060", "")
