"""Runs that stop once the answer is known, and the statistics that allow it."""

import asyncio
import json
import random
import re
from pathlib import Path

import pytest
from scipy import stats

import karenina as package
from karenina.analysis.stats import Count, lead_p_value, sequential_rate
from karenina.schemas.run import place_in_order
from tests.support.model_server import status, text
from tests.support.runs import export, karenina, rows

pytestmark = pytest.mark.usefixtures("folder")

QUESTIONS = 300


def asked(seen):
    return int(re.search(r"What is (\d+)", seen.prompt)[1])


async def skilled(seen):
    """A model named p70 passes 70% of the questions, and is slower over its wrong answers."""
    if is_wrong := random.Random(f"{seen.model} {asked(seen)}").random() * 100 >= int(seen.model[1:3]):
        await asyncio.sleep(0.02)
    return text(str(asked(seen) + 1 + is_wrong))


def verify(server, names, *flags, code=0):
    lines = "".join(f"q{n},What is {n} plus 1?,{n + 1}\n" for n in range(QUESTIONS))
    Path("quiz.csv").write_text(f"id,question,answer\n{lines}")
    server.script = server.script or skilled
    models = [word for name in names.split() for word in ("--model", f"{name}@{server.url}")]
    return karenina("verify", "quiz.csv", *models, "-o", "out.json", *flags, code=code)


def report():
    return json.loads(karenina("report", "out.json", "--json").stdout)


def order(count, seed=0):
    return set(sorted((f"q{n}" for n in range(QUESTIONS)), key=lambda key: place_in_order(seed, key))[:count])


def questions_of(name):
    return {row["metadata"]["question_id"] for row in rows() if row["metadata"]["answering"]["model_name"] == name}


@pytest.mark.parametrize("engine", ["inline", pytest.param("ray", marks=pytest.mark.slow)])
def test_a_decided_run_is_complete_and_goes_on_without_the_flag(server, engine):
    said = verify(server, "p90 p50", "--stop-when-decided", "--engine", engine).stdout
    count, found = len(rows()) // 2, report()
    assert 10 < count < 100
    assert (questions_of("p90"), questions_of("p50"), server.calls()) == (order(count), order(count), 2 * count)
    assert export()["metadata"]["job_summary"]["is_complete"]
    assert (
        f"The run stopped early, after {count} of 300 questions. That saved {1 - count / 300:.0%}" in found["notes"][0]
    )
    [pair] = found["comparisons"]
    assert (pair["winner"][-3:], pair["test"], pair["low"] > 0) == ("p90", "anytime-valid", True)
    assert (found["notes"][0] in said, pair["conclusion"] in said) == (True, True)

    verify(server, "p90 p50", "--stop-when-decided", "--progressive-save")
    assert server.calls() == 2 * count
    verify(server, "p90 p50", "--progressive-save")
    assert (len(rows()), server.calls(), report()["comparisons"][0]["test"]) == (600, 600, "exact McNemar")


def test_each_answerer_is_dropped_once_its_place_is_settled(server):
    done = verify(server, "p95 p78 p10", "--stop-when-decided", "--stop-seed", 5, "--replicate-count", 2)
    counts = [len(questions_of(name)) for name in ("p95", "p78", "p10")]
    assert counts[2] < counts[1] == counts[0] < QUESTIONS
    assert (questions_of("p10"), server.calls()) == (order(counts[2], 5), 2 * sum(counts))
    assert f"Enough is known of p10 after {counts[2]} questions" in done.stderr
    assert [bool(pair["winner"]) for pair in report()["comparisons"]] == [True] * 3
    models = [word for name in ("p95", "p78", "p10") for word in ("--model", f"{name}@{server.url}")]
    karenina("regrade", "out.json", "quiz.csv", *models, "-o", "fixed.json")
    assert json.loads(karenina("report", "fixed.json", "--json").stdout)["comparisons"] == report()["comparisons"]


def test_a_run_stops_at_a_margin_and_a_close_one_keeps_the_method_to_its_end(server):
    verify(server, "p80", "--stop-at-margin", 15)
    [score] = report()["scores"]
    assert score["scored"] < 150
    assert 0.12 < max(score["rate"] - score["low"], score["high"] - score["rate"]) <= 0.15
    verify(server, "p60a p60b", "--stop-when-decided", "--overwrite")
    [pair] = report()["comparisons"]
    assert (len(rows()), pair["test"], pair["winner"]) == (600, "anytime-valid", None)


def test_an_outage_decides_nothing_and_rows_of_other_questions_do_not_count(server):
    server.script = lambda seen: status(401) if seen.number >= 100 else skilled(seen)
    verify(server, "p90 p50", code=1)
    server.script = lambda seen: status(401) if seen.model == "p50" else skilled(seen)
    verify(server, "p90 p50", "--stop-when-decided", code=1)
    assert not Path("out.json").exists()
    server.script = skilled
    karenina("verify", "--resume", "out.json.state")
    found = report()
    assert found["rows"] == 2 * found["questions"] < len(rows())
    assert f"They leave out {len(rows()) - found['rows']} rows of later questions" in found["notes"][0]


def test_batches_stop_early_too(batches):
    batches.script = lambda seen: text(str(asked(seen) + (seen.model == "p99")))
    verify(batches, "p99 p00", "--stop-when-decided", "--batch")
    assert (len(rows()), len(batches.batched), batches.calls()) == (400, 398, 2)
    # Batches that a command without the flag has sent are collected and kept, though they decide nothing.
    verify(batches, "p99 p00", "--batch", "--no-wait")
    verify(batches, "p99 p00", "--stop-when-decided", "--batch")
    assert (len(rows()), report()["rows"], set(batches.bought().values())) == (600, 400, {1})


def test_results_in_python_are_reported_by_the_same_method():
    def right(question):
        return question

    quiz = [{"question": str(n + 5), "answer": n + 5} for n in range(100)]
    results = package.evaluate(quiz, [right, lambda question: "0"], stop_when_decided=True)
    assert (len(results), results.report().comparisons[0].test) == (20, "anytime-valid")


@pytest.mark.parametrize(
    ("names", "flags", "said"),
    [
        ("p50", ["--stop-when-decided"], "this run has one"),
        ("p50", ["--stop-at-margin", 0], "above 0"),
        ("p50", ["--stop-at-margin", 5, "-o", "out.csv"], "a CSV file cannot say"),
    ],
)
def test_what_cannot_stop_early_is_refused(server, names, flags, said):
    assert (said in verify(server, names, *flags, code=1).stderr, server.calls()) == (True, 0)


def test_equal_models_seldom_get_a_winner_however_often_the_test_is_looked_at():
    chance, winners = random.Random(1), 0
    for _ in range(300):
        gaps = [(chance.random() < 0.6) - (chance.random() < 0.6) for _ in range(600)]
        looks = (gaps[:end] for end in range(10, 600, 15))
        winners += any(min(lead_p_value(seen), lead_p_value(-gap for gap in seen)) < 0.05 for seen in looks)
    assert 0 < winners / 300 <= 0.05


def test_the_interval_holds_at_every_look_and_is_not_much_wider_than_the_usual():
    chance, misses = random.Random(2), 0
    for _ in range(60):
        counts = [Count(chance.random() < 0.8, 1) for _ in range(400)]
        misses += any(
            not (found := sequential_rate(counts[:end])).low <= 0.8 <= found.high for end in range(20, 401, 76)
        )
    usual = stats.binomtest(sum(count.passed for count in counts), 400).proportion_ci(method="wilson")
    assert misses <= 3
    assert 1.3 < (found.high - found.low) / (usual.high - usual.low) < 1.8
