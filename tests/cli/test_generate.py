"""`karenina generate`."""

import os

import pytest

from karenina import Benchmark
from tests.benchmark.test_generating import by_house, houses, reply
from tests.support.model_server import status, text
from tests.support.runs import config, preset, sum_template, sums

pytestmark = pytest.mark.usefixtures("folder")


def test_it_goes_on_after_an_outage_and_its_templates_grade(server, typed):
    houses()
    command = f"generate houses.jsonld --preset {preset(server)} --output out.jsonld"
    server.script = lambda call: status(503) if "House 3" in call.prompt else by_house(call)
    assert "Drafted 2 of 3" in typed(command, code=1).err
    server.script, server.requests = by_house, []
    said = typed(command).out
    assert ("How many rooms has it? -> 30" in said, "Saved 3 new" in said, server.calls()) == (True, True, 1)
    assert sorted(os.listdir()) == ["houses.jsonld", "out.jsonld", "preset.json"]
    server.script = lambda call: text({"owner": "Ada", "rooms": "20"} if call.schema else "Ada has 20.")
    results = Benchmark.load("out.jsonld").run_verification(config(server))
    assert [row.outcome for row in results] == ["wrong", "passed", "wrong"]


def test_a_question_that_fails_keeps_its_template(server, typed):
    sums(2, "sums.jsonld")
    server.script = lambda _: reply(("total", "What is the sum?", "2"))
    command = f"generate sums.jsonld --model writer@{server.url} --output out.jsonld"
    assert "--replace" in typed(command, code=1).err
    said = typed(f"{command} --replace", code=1)
    assert ('"2" is not in the response' in " ".join(said.out.split()), "1 question" in said.err) == (True, True)
    saved = Benchmark.load("out.jsonld")
    assert (saved.get_template("q0"), "AnswerMatch" in saved.get_template("q1")) == (sum_template(1), True)
    assert "already exists" in typed(f"{command} --replace --question-ids q0", code=1).err
