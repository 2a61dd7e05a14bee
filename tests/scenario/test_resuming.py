"""No turn is lost or bought twice, whatever stops a run or changes between two."""

import json
from pathlib import Path

import pytest

from karenina.scenario import last_turn
from tests.support.model_server import cut_off, status
from tests.support.runs import export, karenina, model, preset, rows, verify_arguments
from tests.support.scenarios import asking, check_conversations, holding, line, pushback

JUDGES = ["judge", "judge-wrong"]


def verify(*more, code=0):
    return karenina(*verify_arguments(*more), code=code).said


@pytest.fixture
def two(server, folder):
    holding(pushback(1), pushback(2), path="sums.jsonld")
    preset(server, judges=JUDGES)


def interrupted(server):
    """The judge is down for the last turn of one path, whose answer is then saved and not judged."""
    server.script = lambda call: status(503) if call.model == "judge" and "Really" in call.prompt else None
    said = verify("--progressive-save")
    server.script = None
    return said, server.calls("adder"), server.calls()


def test_a_resume_buys_only_the_calls_that_failed(server, two):
    said, answers, calls = interrupted(server)
    assert "2 of 4 conversations saved, and 8 turns" in said
    assert [run["status"] for run in export()["scenario_results"]] == ["pending", "completed"] * 2
    assert "Pending triples: 2" in karenina("report", "out.json.state").said
    assert "\n2 calls ahead" in verify("--dry-run")
    karenina("verify", "--resume", "out.json.state")
    assert (len(check_conversations(export(), 4)), answers, server.calls() - calls) == (8, 8, 2)


@pytest.mark.parametrize(("log", "more"), [("answers", 2), ("results", 4)])
def test_a_damaged_first_line_costs_no_answer(server, two, log, more):
    _, answers, calls = interrupted(server)
    path = Path(f"out.json.{log}.jsonl")
    lines = path.read_bytes().splitlines(keepends=True)
    at = next(at for at, item in enumerate(lines) if b"judge-wrong" not in item)
    path.write_bytes(b"".join([*lines[:at], lines[at].replace(b"The sum", b"The sun"), *lines[at + 1 :]]))
    karenina("verify", "--resume", "out.json.state")
    check_conversations(export(), 4)
    assert (server.calls("adder"), server.calls() - calls) == (answers, more)


def test_an_unfinished_run_refuses_an_edit_and_another_limit(server, two):
    _, _, calls = interrupted(server)
    preset(server, judges=JUDGES, scenario_turn_limit=2)
    assert "scenario_turn_limit was 20, and is now 2" in verify(code=1)
    (edited := pushback(2)).add_outcome("late", lambda run: run.turn_count > 2)
    holding(pushback(1), edited, path="sums.jsonld")
    assert 'were edited: "s2"' in karenina("verify", "--resume", "out.json.state", code=1).said
    assert server.calls() == calls


def test_a_finished_run_keeps_all_that_a_change_does_not_touch(server, two):
    def bought_by(*scenarios, **models):
        holding(*scenarios, path="sums.jsonld")
        preset(server, **{"judges": JUDGES} | models)
        before = server.calls()
        verify()
        return sorted(call.model for call in server.requests[before:])

    verify()
    (edited := pushback(2)).add_outcome("last", last_turn(verify_result=True))
    assert bought_by(pushback(1), edited) == []
    assert [run["outcome_results"].get("last") for run in export()["scenario_results"]] == [None, None, True, False]
    assert bought_by(pushback(1), edited, judges=[*JUDGES, "judge-2"]) == ["judge-2"] * 6
    edited.add_node("end", question=asking("Thank you."))
    edited.add_edge("insist", "end")
    assert bought_by(pushback(1), edited) == ["adder"]
    check_conversations(export(), 4)
    assert bought_by(pushback(1), edited, answerers=[model(server, "adder", temperature=1)]).count("adder") == 9


@pytest.mark.parametrize("is_finished", [True, False])
def test_a_higher_limit_asks_again_from_the_turn_that_was_cut_off(server, folder, is_finished):
    holding(line(*(asking(f"What is {n} plus 1?", n + 1) for n in range(3))), path="sums.jsonld")

    def script(call):
        if call.model == "adder" and (turn := len(call.body["messages"]) // 2) > 1:
            return cut_off("Well") if turn == 2 else None if is_finished else status(503)
        return None

    server.script = script
    preset(server, [model(server, "adder", max_tokens=100)])
    verify("--progressive-save")
    server.script, before = None, server.calls("adder")
    preset(server, [model(server, "adder", max_tokens=200)])
    verify()
    assert (server.calls("adder") - before, [row["template"]["verify_result"] for row in rows()]) == (2, [True] * 3)


def test_a_budget_stops_between_turns_and_counts_them_all(server, folder):
    holding(*map(pushback, range(5)), path="sums.jsonld")
    prices = {"input_price": 1000, "output_price": 0}
    preset(server, [model(server, "adder", **prices)], [model(server, "judge", **prices)])
    assert "the budget is spent" in verify("--max-cost", "1", code=1)
    assert "$3.00" in karenina("verify", "--resume", "out.json.state", "--max-cost", "5").said
    assert (len(check_conversations(export(), 5)), server.calls()) == (15, 30)


def test_batches_take_a_conversation_a_turn_at_a_time(batches, folder):
    # Twelve turns that are each sent the very same, and each want a reply of their own.
    (loop := line(asking("What is 1 plus 1?", 2))).add_edge("a", "a", handover=lambda said, state: [])
    holding(loop, pushback(), path="sums.jsonld")
    own = {"endpoint_api_key": "key"}
    preset(
        batches,
        [model(batches, "adder", **own)],
        [model(batches, name, **own) for name in JUDGES],
        scenario_turn_limit=12,
    )
    verify("--batch")
    assert [run["turn_count"] for run in export()["scenario_results"]] == [12, 12, 3, 2]
    assert len({row["template"]["raw_llm_response"] for row in rows()}) == 16


def test_a_journal_of_the_original_keeps_its_answers(samples, server, folder):
    stem = samples / "scenarios" / "branching"
    theirs, config = export(f"{stem}.export.json"), export(f"{stem}.preset.json")["config"]
    config = json.loads(json.dumps(config).replace("http://127.0.0.1:8765", server.url))
    tasks = [f"branching\topenai_endpoint:{name}:\topenai_endpoint:judge:" for name in ("steady", "pliable", "never")]
    state = {"format_version": "2.0", "created_at": "", "last_updated_at": "", "output_path": "out.json"}
    state |= {"benchmark_path": f"{stem}.jsonld", "config": config, "task_manifest": tasks}
    Path("out.json.state").write_text(json.dumps(state))
    Path("out.json.results.jsonl").write_text("".join(json.dumps(row) + "\n" for row in theirs["results"][:5]))
    karenina("verify", "--resume", "out.json.state")
    assert {call.model for call in server.requests} == {"judge", "never"}
    assert len(export()["scenario_results"]) == 3
