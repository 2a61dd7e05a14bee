"""Rows of release 1.0 come up to today's rules without a call. That release made the files."""

import shutil
from pathlib import Path

import pytest

from karenina import Benchmark
from karenina.benchmark import ResultsIOManager
from karenina.importing import import_table
from tests.support.runs import config, karenina, preset, sum_template, sums

load = ResultsIOManager.load_result_set_from_json


@pytest.fixture(autouse=True)
def stored(folder):
    shutil.copytree(Path(__file__).with_name("1.0-regrading"), folder, dirs_exist_ok=True)


def having(outcome, results):
    return {row.metadata.question_id for row in results if row.outcome == outcome}


def test_a_table_that_is_imported_again_and_corrected_uses_the_old_readings(server):
    Path("quiz.csv").write_text(Path("quiz.csv").read_text().replace("Quito", "Lima"))
    prior = load("quiz.json")
    results = import_table("quiz.csv").regrade(prior, config(server))
    assert having("passed", prior) == {"why"}
    assert (having("passed", results), having("wrong", results)) == ({"law", "port", "slip", "why"}, {"miss"})
    assert server.calls() == 0


def test_an_unchanged_benchmark_gets_today_s_rules_and_only_reread_calls(server):
    results = Benchmark.load("quiz.jsonld").regrade(load("quiz.json"), config(server))
    assert (having("unscored", results), server.calls()) == ({"port"}, 0)
    karenina("regrade", "quiz.json", "quiz.jsonld", "--preset", preset(server), "--reread", "--output", "out.json")
    assert (server.calls("judge"), server.calls()) == (5, 5)


def test_reworded_prompts_buy_no_reading_again(server):
    benchmark = sums(1)
    benchmark.add_answer_template("q0", sum_template(2))
    checks = config(server, abstention_enabled=True, sufficiency_enabled=True, deep_judgment_mode="full")
    prior = load("checked.json")
    assert having("passed", prior) == having("wrong", benchmark.regrade(prior, checks)) == {"q0"}
    assert server.calls() == 0
