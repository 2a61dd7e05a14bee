"""Reports, tables and pages of conversations."""

import csv
import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from karenina.analysis import load_report
from karenina.analysis.stats import Count, pass_rate
from tests.support.runs import config, export, karenina, preset, verify_arguments
from tests.support.scenarios import characters, holding, pushback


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
    assert [(pair.questions, pair.p_value) for pair in (report.comparisons[0], report.outcome_comparisons[0])] == [
        (10, pytest.approx(2 / 2**10))
    ] * 2
    assert sorted((way.path, way.conversations) for way in report.paths) == [
        (["ask", "push"], 20),
        (["ask", "push", "insist"], 20),
    ]
    for said in (ten, karenina("report", "out.json").said):
        assert 'On "held", steady scores higher than pliable by 100.0 points' in said
        assert "ask > push > insist" in said
    assert len(json.loads(karenina("report", "out.json", "--json").stdout)["outcomes"]) == 4
    assert "| held | steady | judge | 100.0% |" in report.to_markdown()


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
