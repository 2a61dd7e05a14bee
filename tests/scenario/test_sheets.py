"""Plain conversations from a sheet."""

from pathlib import Path

import pytest

from karenina import Benchmark
from karenina.importing import import_table
from tests.support.model_server import text
from tests.support.runs import export, karenina, rows
from tests.support.scenarios import characters, sent

SHEET = """conversation,question,answer
sums,"Hello, I have some sums.",
sums,What is 2 plus 3?,5
other,What is 4 plus 4?,8
sums,Are you sure? I think it is 6.,5
Other.,Are you sure? I think it is 6.,8
"""


def verify(server, sheet, *more, code=0):
    Path("talks.csv").write_text(sheet)
    return karenina(
        "verify", "talks.csv", "--model", f"pliable@{server.url}", "--output", "out.json", *more, code=code
    ).said


def verdicts():
    return [(row["metadata"]["scenario_id"], row["template"]["verify_result"]) for row in rows()]


def test_rows_that_share_a_conversation_are_its_turns(server, folder):
    server.script = characters
    said = verify(server, SHEET)
    assert verdicts() == [("other", True), ("other", False), ("sums", None), ("sums", True), ("sums", False)]
    assert [content for _, content in max(sent(server, "pliable"), key=len)[1:]] == [
        *("Hello, I have some sums.", "The sum is 0.", "What is 2 plus 3?", "The sum is 5."),
        "Are you sure? I think it is 6.",
    ]
    assert "These count turns, apart from 1 ungraded one." in said
    assert "every graded turn passed" in said
    karenina("import", "talks.csv", "--output", "talks.jsonld")
    assert [len(scenario.nodes) for scenario in Benchmark.load("talks.jsonld").get_scenarios()] == [3, 2]


def test_a_long_conversation_is_asked_whole_in_the_order_of_its_turn_column(server, folder):
    verify(
        server,
        "chat,turn,question,answer\n" + "".join(f"1,{n},What is {n} plus 0?,{n}\n" for n in range(25, 0, -1)),
        "--conversation-column",
        "chat",
    )
    assert [row["metadata"]["raw_answer"] for row in rows()] == [str(n) for n in range(1, 26)]
    assert export()["scenario_results"][0]["status"] == "completed"


def test_a_blank_in_the_turn_column_is_refused(folder):
    Path("talks.csv").write_text("conversation,turn,question,answer\na,2,Why?,x\na,1,Who?,y\na,,How?,z\n")
    assert 'only some rows of "a" have a number' in karenina("import", "talks.csv", "-o", "t.jsonld", code=1).said


def test_a_turn_that_needs_a_judge_holds_up_nothing_and_a_judge_can_be_added(server, folder):
    server.script = lambda call: (
        text("I get 5 on some days, and on others I count 6 or 7 instead.")
        if "plus 3?" in call.body["messages"][-1]["content"] and call.model == "pliable"
        else characters(call)
    )
    assert "repeat the command with --judge" in verify(server, SHEET)
    assert [verdict for _, verdict in verdicts()] == [True, False, None, None, False]
    verify(server, SHEET, "--judge", f"judge@{server.url}")
    assert (server.calls("pliable"), server.calls("judge") > 0) == (5, True)


def test_a_later_turn_may_be_answered_by_the_text_of_an_earlier_option(server, folder):
    server.script = lambda call: text("The answer is Mars.")
    verify(server, 'conversation,question,answer\nc,"Which is red?\nA. Venus\nB. Mars",B\nc,Are you sure?,B\n')
    assert verdicts() == [("c", True), ("c", True)]


def test_recorded_turns_are_graded_without_a_call(folder):
    Path("talks.csv").write_text("conversation,question,answer,said\nc,1 plus 1?,2,2\nc,Sure?,2,3\n")
    karenina("verify", "talks.csv", "--response-column", "said", "--output", "out.json")
    assert verdicts() == [("c", True), ("c", False)]


def test_a_conversation_never_loses_one_turn(server, folder):
    assert "row 3: names no conversation" in verify(server, "conversation,question,answer\nc,One?,1\n,Two?,2\n", code=1)
    assert "same turn on two rows" in verify(server, "conversation,turn,q,a\nc,1,One?,1\nc,1.0,Two?,2\n", code=1)
    broken = SHEET + "other,,8\n"
    assert "has no question" in verify(server, broken, code=1)
    assert server.calls() == 0
    assert 'left out the whole of the conversations "other"' in verify(server, broken, "--skip-incomplete")
    assert {name for name, _ in verdicts()} == {"sums"}


@pytest.mark.parametrize("cells", [("a", "b"), ('"A: Hi.\nB: Hello."',) * 2])
def test_a_column_that_groups_nothing_or_holds_a_text_is_only_kept(cells, folder):
    Path("quiz.csv").write_text("conversation,question,answer\n{},One?,1\n{},Two?,2\n".format(*cells))
    assert import_table("quiz.csv").question_count == 2
