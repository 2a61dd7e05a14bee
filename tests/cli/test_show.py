"""Reading answers in the terminal: `show`, the end of a run, and a run that is going on."""

import json
from pathlib import Path

import pytest

from karenina.display import pace
from karenina.storage.journal import claimed, is_claimed
from tests.support.model_server import text
from tests.support.result_rows import make_row, marked, save_rows
from tests.support.runs import karenina, start, wait_for

pytestmark = pytest.mark.usefixtures("folder")

LONG_ID = f"urn:{'long-' * 30}4b7e54d8"


def ids_in(output):
    return [line.replace("  (", " ").removesuffix(")") for line in output.splitlines() if line.startswith("q")]


def test_an_answer_is_shown_with_each_judges_reading():
    about = {"answer": "It is 6.\nVerdict   passed", "metadata": {"raw_answer": "five"}, "parsed_gt_response": {"n": 5}}
    rows = [
        make_row(LONG_ID, failure="content", parsed_llm_response={"n": 6}, field_results={"n": False}, **about),
        make_row(
            LONG_ID,
            judge="kind",
            abstention_reasoning="It tries.",
            rubric={"llm_trait_scores": {"curt": True}},
            **about,
        ),
    ]
    assert karenina("show", save_rows("r.json", rows), "--id", "4b7e54d8").stdout.splitlines() == [
        f"{LONG_ID}  (small)",
        "  Question  What is 2 plus 3?",
        "  Expected  five",
        "  Answer    It is 6.",
        "            Verdict   passed",
        "  Verdict   wrong, by strict",
        "  Read      n: 6, expected 5",
        "  Why       it failed",
        "  Verdict   passed, by kind",
        "  Judge     On abstention: It tries.",
        "  Traits    curt: yes",
        "",
    ]
    assert f"\n{LONG_ID}  small: passed by kind; failed by strict\n" in karenina("report", "r.json").stdout


@pytest.mark.parametrize(
    ("flags", "shown"),
    [
        (["--wrong"], ["q1 a", "q0 b"]),
        (["--unscored"], ["q2 a", "q3 a"]),
        (["--disputed"], ["q0 b"]),
        (["--wrong", "--unscored", "--model", "a"], ["q1 a", "q2 a", "q3 a"]),
        (["--id", "q1", "--id", "q3"], ["q1 a", "q3 a", "q1 b"]),
        (["--search", 'B "no. 1"'], ["q1 b"]),
        (["-n", "2"], ["q0 a", "q1 a"]),
    ],
)
def test_answers_are_chosen(flags, shown):
    save_rows(
        "r.json", marked("+-?.", answerer="a") + marked("++", answerer="b") + marked("-", answerer="b", judge="x")
    )
    assert ids_in(karenina("show", "r.json", *flags).stdout) == shown


def test_a_name_that_is_not_there_is_an_error_and_a_long_list_says_how_to_see_it_all():
    save_rows("r.json", marked("+" * 25))
    assert 'They are "small"' in karenina("show", "r.json", "--model", "big", code=1).stderr
    assert 'no question has the id "q99"' in karenina("show", "r.json", "--id", "q99", code=1).stderr
    assert karenina("show", "r.json").stderr == "Found 25 of 25 answers. These are the first 20. For all, add: -n 0\n"
    assert len(ids_in(karenina("show", "r.json", "-n", 0).stdout)) == 25


def quiz(count):
    Path("sums.csv").write_text(
        "id,question,answer\n" + "".join(f"q{n},What is {n} plus 1?,{n + 1}\n" for n in range(count))
    )
    return "sums.csv"


def test_a_run_ends_with_its_first_failures_and_its_report_is_named(server):
    server.script = lambda _: text("It is 1.")
    said = karenina("verify", quiz(6), "--model", f"m@{server.url}", "--no-async").stdout
    assert ids_in(said) == ["q1 m", "q2 m", "q3 m"]
    assert "Wrong, 3 of 5 rows:\nq1  (m)\n  Question  What is 1 plus 1?\n  Expected  2\n  Answer    It is 1.\n" in said
    assert "karenina show sums-results.json --wrong" in said
    assert karenina("report", "sums-results.json").stdout.startswith("6 rows on 6 questions (sums, 20")


def test_a_live_run_is_followed_to_its_end_and_a_dead_one_is_told_from_it(server):
    def status():
        return json.loads(karenina("verify-status", "out.json", "--json").stdout)

    command = ["verify", quiz(6), "--model", f"m@{server.url}", "--no-async", "-o", "out.json"]
    server.holds = lambda request: request.number >= 2
    with start(*command) as run:
        wait_for(lambda: server.calls() > 2 and status()["progress"]["completed_count"] == 2)
        assert status()["is_running"]
        assert "Status     running" in karenina("verify-status", "out.json.state").stdout
        run.kill()
    assert not status()["is_running"]
    stopped = karenina("show", "out.json", "--follow", "-n", 1)
    assert (ids_in(stopped.stdout), stopped.stderr) == (["q1 m"], "The run has stopped, with 4 triples pending.\n")
    with start(*command):
        wait_for(lambda: server.calls() > 3)
        with start("show", "out.json", "--follow") as follower:
            first = follower.stdout.readline()
            server.holds = None
            said = first + follower.stdout.read()
    assert ids_in(said) == [f"q{n} m" for n in range(6)]
    assert said.endswith("The run has finished.\n")


def test_a_claim_on_s3_shows_that_its_run_is_alive(s3):
    with claimed(output := f"{s3.url}/out.json"):
        assert is_claimed(output)
    assert not is_claimed(output)


def test_slow_rows_are_counted_by_the_minute_or_the_hour():
    assert [pace(rate, "rows") for rate in (2.5, 1 / 30, 1 / 600)] == ["2.5 rows/s", "2.0 rows/min", "6.0 rows/h"]
