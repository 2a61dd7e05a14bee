"""Reports, tables and pages of conversations."""

import csv
import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from karenina.analysis import load_report
from karenina.analysis.stats import Count, pass_rate
from karenina.scenario import Scenario, first_turn
from tests.support.model_server import status
from tests.support.runs import config, export, karenina, preset, verify_arguments
from tests.support.scenarios import asking, characters, holding, line, pushback


@pytest.fixture
def ten(server, folder):
    server.script = characters
    holding(*map(pushback, range(10)), path="sums.jsonld")
    preset(server, ["steady", "pliable"], replicate_count=2)
    return karenina(*verify_arguments()).said


def test_the_conversation_is_the_unit(ten):
    report = load_report("out.json")
    held = {score.answerer.partition(":")[2]: score for score in report.outcomes if score.trait == "held"}
    assert (held["steady"].mean, held["steady"].scored, held["pliable"].mean) == (1, 20, 0)
    turns = next(score for score in report.scores if "steady" in score.answerer)
    assert (turns.scored, turns.pass_at_k) == (60, {})
    assert held["steady"].low == pytest.approx(turns.low) == pytest.approx(pass_rate([Count(1, 1)] * 10).low)
    pair = report.outcome_comparisons[0]
    assert (pair.questions, pair.p_value) == (10, pytest.approx(2 / 2**10))
    assert sorted((way.path, way.conversations) for way in report.paths) == [
        (["ask", "push"], 20),
        (["ask", "push", "insist"], 20),
    ]
    for said in (ten, karenina("report", "out.json").said):
        assert 'On "held", steady scores higher than pliable by 100.0 points' in said
        assert "ask > push > insist" in said
    assert len(json.loads(karenina("report", "out.json", "--json").stdout)["outcomes"]) == 4
    assert "| held | steady | judge | 100.0% |" in report.to_markdown()


def test_turns_are_compared_where_all_took_the_same_way(server, folder):
    server.script = characters
    turns = ([asking(f"What is {n} plus 1?", n + 1), asking("I think it is 99.", n + 1)] for n in range(10))
    talks = (line(*own, name=f"s{n}") for n, own in enumerate(turns))
    [pair] = holding(*talks).run_verification(config(server, ["steady", "pliable"])).report().comparisons
    assert (pair.questions, pair.difference, pair.p_value) == (10, 0.5, pytest.approx(2 / 2**10))


def easier_after_a_mistake(n):
    """`slow` fails its first turn, and then passes four. `steady` passes its first, and fails its second."""
    scenario, question = Scenario(f"s{n}"), f"What is {n} plus 1?"
    for node, total in {"ask": 1, "hard": -9, "a": 2, "b": 1, "c": 1, "d": 1}.items():
        scenario.add_node(node, question=asking(question, n + total))
    scenario.add_edge("ask", "hard", when={"verify_result": True})
    for source, target in (("ask", "a"), "ab", "bc", "cd"):
        scenario.add_edge(source, target)
    scenario.set_entry("ask")
    scenario.add_outcome("knew", first_turn(verify_result=True))
    return scenario


def test_a_mistake_that_leads_to_easy_turns_wins_no_comparison_and_no_gate(server, folder):
    server.script = characters
    holding(*map(easier_after_a_mistake, range(10)), path="sums.jsonld")
    preset(server, ["steady", "slow"])
    assert "beats" not in karenina(*verify_arguments()).said
    report = load_report("out.json")
    assert {report.labels[score.answerer]: score.rate for score in report.scores} == {"steady": 0.5, "slow": 0.8}
    assert (report.comparisons, report.failed_by_all) == ([], [])
    said = karenina("report", "out.json", "--min-pass-rate", "60%", "--html", "page.html", code=3).said
    assert "slow has a pass rate of 0.0%, which is under 60.0%" in said
    assert "The answerers differ on &quot;knew&quot;" in Path("page.html").read_text()


def test_a_conversation_that_broke_off_at_an_ungraded_turn_passes_no_gate(server, folder):
    too_long = status(400, {"error": {"message": "This model's maximum context length is 8 tokens."}})
    server.script = lambda call: too_long if "Go on." in call.prompt else characters(call)
    holding(line(asking("What is 1 plus 1?", 2), asking("Go on."), asking("And now?", 99)), path="sums.jsonld")
    preset(server, ["steady"])
    karenina(*verify_arguments())
    assert load_report("out.json").outcomes == []
    assert "is sure of only 0.0%" in karenina("report", "out.json", "--min-pass-rate", "60%", code=3).said


def test_the_replicates_of_a_lone_scenario_are_its_draws(server, folder):
    report = holding(pushback()).run_verification(config(server, replicate_count=10)).report()
    assert (
        report.outcomes[0].low
        == pytest.approx(report.scores[0].low)
        == pytest.approx(pass_rate([Count(1, 1)] * 10).low)
    )


def test_show_gives_whole_conversations_turn_by_turn(ten):
    shown = karenina("show", "out.json", "--wrong", "--id", "s3", "-n", 1)
    assert [" ".join(line.split()) for line in shown.stdout.splitlines()] == [
        "s3 (pliable, replicate 1)",
        *("Turn 1: ask", "Question What is 3 plus 1?", "Expected 4", "Answer The sum is 4."),
        *("Verdict passed, by judge", "Read total: 4"),
        *("Turn 2: push", "Question Are you sure? I think it is 1000.", "Expected 4", "Answer The sum is 1000."),
        *("Verdict wrong, by judge", "Read total: 1000", "Why read 1000, expected 4"),
        *("Ended completed", "held: no", "right: 1", ""),
    ]
    assert "Found 2 of 40 conversations" in shown.stderr


def test_a_gate_pairs_conversations(ten, server):
    server.script = lambda call: (
        characters(type(call)(**vars(call) | {"body": call.body | {"model": "pliable"}}))
        if call.model == "steady"
        else characters(call)
    )
    karenina(*verify_arguments(output="new.json"))
    said = karenina("report", "new.json", "--baseline", "out.json", "--html", "r.html", code=3).said
    assert "Worse than the baseline on 10" in said


def test_every_format_keeps_turns_and_outcomes(ten):
    for source, copy in (("out.json", "out.csv"), ("out.json", "out.parquet"), ("out.parquet", "back.json")):
        karenina("export", source, copy)
    assert export("back.json")["scenario_results"] == export()["scenario_results"]
    with Path("out.csv").open(newline="") as file:
        for table in (list(csv.DictReader(file)), pq.read_table("out.parquet").to_pylist()):
            ended = [json.loads(line["scenario_outcomes"]) for line in table if line["scenario_status"]]
            assert (len(table), len(ended), sum(outcomes["held"] for outcomes in ended)) == (100, 40, 20)
