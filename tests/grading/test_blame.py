"""A row's outcome follows from whose doing it was: the model's, the question's, the service's or the set-up's."""

import json
import re
from pathlib import Path

import pytest

from karenina.importing import import_table
from tests.support.model_server import cut_off, drop, hang, raw, status, text
from tests.support.runs import config, karenina, model, preset, rows, sums, verify_arguments

pytestmark = pytest.mark.usefixtures("folder")

DECLINED = raw(json.dumps({"choices": [{"message": {"refusal": "I will not."}, "finish_reason": "stop"}]}))


def item(request):
    return int(re.search(r"What is (\d+)", request.prompt)[1])


def counts(said):
    """Passed, wrong, unscored and pending."""
    return [int(count) for count in re.search(r"adder +judge +(\d+) +(\d+) +(\d+) +(\d+)", said).groups()]


@pytest.mark.parametrize(
    ("reply", "outcome", "cause"),
    [
        (text(""), "wrong", "empty"),
        (text(None, reasoning="Let me see.", finish="length"), "wrong", "spent_tokens"),
        (cut_off("The sum is 7, or rather"), "wrong", "spent_tokens"),
        (status(400, "max_tokens or model output limit was reached"), "wrong", "spent_tokens"),
        (DECLINED, "wrong", "refusal"),
        (text("The sum is 1.", finish="refusal"), "unscored", None),
        (text("The sum is", finish="content_filter: RECITATION"), "unscored", None),
        (status(400, "The prompt was flagged"), "unscored", None),
    ],
)
def test_no_answer_is_wrong_unless_the_provider_withheld_it(server, reply, outcome, cause):
    server.script = lambda request: reply if request.model == "adder" else None
    benchmark = sums(1)
    results = benchmark.run_verification(config(server))
    assert [(row.outcome, row.metadata.failure.details.get("cause")) for row in results] == [(outcome, cause)]
    if results[0].template.raw_llm_response:
        again = benchmark.regrade(results, config(server), reread=True)
        assert [(row.outcome, row.metadata.failure.details.get("cause")) for row in again] == [(outcome, cause)]


def test_working_that_is_cut_off_and_cannot_be_settled_is_wrong(server, folder):
    (folder / "t.csv").write_text("question,answer\nIs it safe?,yes\n")
    server.script = lambda _: cut_off("Let us look at each risk in turn, starting with")
    [row] = import_table("t.csv").run_verification(config(server, judges=()))
    assert (row.outcome, row.metadata.failure.details) == ("wrong", {"cause": "spent_tokens"})


@pytest.mark.parametrize("reply", [drop("The sum is"), hang("The sum is"), text("The sum is", finish="aborted")])
def test_a_fragment_is_bought_a_few_times_and_left_pending(server, reply):
    server.script = lambda _: reply
    sums(1, "sums.jsonld"), preset(server, request_timeout=0.5)
    assert counts(karenina(*verify_arguments(), code=1).said) == [0, 0, 0, 1]
    assert server.calls() == 3


def test_the_budget_counts_streams_that_break(server):
    server.script = lambda _: drop("word " * 4000)
    priced = [model(server, name, input_price=0, output_price=20) for name in ("adder", "judge")]
    sums(50, "sums.jsonld"), preset(server, priced[:1], priced[1:])
    said = karenina(*verify_arguments("--max-cost", "0.5", "--progressive-save"), code=1).said
    assert "the budget is spent: about $0." in said
    assert 5 <= server.calls() <= 7
    assert re.search(r"adder +answerer .* about \$0\.[5-7]", said)
    for results in ("out.json", "out.json.state"):
        assert re.search(r"adder +answerer .* about \$0\.[5-7]", karenina("report", results, "--html", "p.html").said)
        assert "about $0." in Path("p.html").read_text()


@pytest.mark.parametrize(("name", "reply"), [("adder", status(400, "Model unloaded")), ("judge", text("No JSON."))])
def test_one_failure_on_row_after_row_stops_the_model_and_loses_no_row(server, name, reply):
    working = {0, 1, 10, 11, 12}  # The first five in the order of their ids.
    server.script = lambda request: reply if request.model == name and item(request) not in working else None
    sums(40, "sums.jsonld"), preset(server)
    assert counts(karenina(*verify_arguments("--progressive-save"), code=1).said) == [5, 0, 0, 35]
    assert server.calls(name) <= 5 + 12 * 3
    server.script = None
    assert counts(karenina(*verify_arguments("--progressive-save")).said) == [40, 0, 0, 0]


@pytest.mark.parametrize(("name", "reply", "calls"), [("adder", status(400, "No."), 6), ("judge", text("No JSON."), 8)])
def test_the_same_failure_on_one_row_is_final_and_costs_no_second_try(server, name, reply, calls):
    server.script = lambda request: reply if request.model == name and item(request) == 2 else None
    sums(6, "sums.jsonld"), preset(server)
    assert counts(karenina(*verify_arguments()).said) == [5, 0, 1, 0]
    assert (server.calls(name), len(rows())) == (calls, 6)


def test_a_judge_that_reaches_its_output_limit_costs_that_row_alone(server):
    limit = status(400, "Could not finish, as max_tokens or model output limit was reached")
    server.script = lambda request: limit if request.model == "judge" and item(request) == 0 else None
    first, second = sums(2).run_verification(config(server))
    assert (first.outcome, second.outcome) == ("unscored", "passed")
    assert "Raise the model's max_tokens" in first.metadata.failure.reason
