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


@pytest.mark.parametrize(("name", "reply", "calls"), [("adder", status(400, "No."), 7), ("judge", text("No JSON."), 8)])
def test_the_same_failure_on_one_row_is_final_and_is_tried_again_only_if_that_is_free(server, name, reply, calls):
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


@pytest.mark.parametrize(("last", "code", "first_counts"), [(13, 0, [20, 0, 0, 0]), (99, 1, [12, 0, 0, 8])])
def test_a_short_series_of_refusals_is_never_final(server, last, code, first_counts):
    first = 6 if code == 0 else 12

    def script(request):
        is_down = request.model == "adder" and first < server.calls("adder") <= last
        return status(400, "Model unloaded") if is_down else None

    server.script = script
    sums(20, "sums.jsonld"), preset(server)
    assert counts(karenina(*verify_arguments("--strict"), code=code).said) == first_counts
    server.script = None
    karenina(*verify_arguments("--progressive-save"))
    assert ([row["template"]["verify_result"] for row in rows()], server.calls("judge")) == ([True] * 20, 20)


def test_many_questions_that_are_refused_among_others_do_not_stop_the_model(server):
    server.script = lambda request: status(400, "No.") if request.model == "adder" and item(request) % 2 else None
    sums(41, "sums.jsonld"), preset(server, task_ordering="generation_order")
    assert counts(karenina(*verify_arguments()).said) == [21, 0, 20, 0]


@pytest.mark.parametrize("reply", [drop(""), hang("")])
def test_a_stream_that_breaks_while_the_model_thinks_unseen_is_bought_a_few_times(server, reply):
    server.script = lambda _: reply
    sums(1, "sums.jsonld"), preset(server, request_timeout=0.5)
    said = karenina(*verify_arguments(), code=1).said
    assert (counts(said), server.calls()) == ([0, 0, 0, 1], 3)
    assert re.search(r"adder +answerer +about", said)


@pytest.mark.parametrize(("name", "role"), [("adder", "answerer"), ("judge", "judge")])
def test_the_report_still_counts_broken_streams_once_their_rows_are_done(server, name, role):
    server.script = lambda request: drop("word " * 400) if request.model == name else None
    priced = [model(server, each, input_price=0, output_price=200) for each in ("adder", "judge")]
    sums(2, "sums.jsonld"), preset(server, priced[:1], priced[1:])
    karenina(*verify_arguments(), code=1), karenina(*verify_arguments(), code=1)
    server.script = None
    line = rf"{name} +{role} .* (about \$[\d.]+)"
    paid = re.search(line, karenina(*verify_arguments()).said)[1]
    assert re.search(line, karenina("report", "out.json").said)[1] == paid


def test_answers_that_a_higher_limit_sets_aside_still_count_against_the_budget(server):
    server.script = lambda request: cut_off("Well") if request.model == "adder" else None
    priced = {"input_price": 0, "output_price": 2000}
    sums(20, "sums.jsonld"), preset(server, [model(server, "adder", **priced)], [model(server, "judge", **priced)])
    karenina(*verify_arguments("--max-cost", "1"), code=1)
    calls = server.calls()
    preset(server, [model(server, "adder", max_tokens=30_000, **priced)], [model(server, "judge", **priced)])
    assert "the budget is spent" in karenina(*verify_arguments("--max-cost", "1"), code=1).said
    assert server.calls() == calls


@pytest.mark.parametrize(
    ("said", "outcome"), [("Tom has 8 apples initially.\nHe buys 5", "wrong"), ("He has 8 now, since he", "passed")]
)
def test_a_judge_cannot_pick_an_answer_out_of_unfinished_working(server, folder, said, outcome):
    (folder / "t.csv").write_text("question,answer\nTom has 8 apples. He buys 5 and eats 5. How many has he now?,8\n")
    server.script = lambda request: cut_off(said) if request.model == "adder" else text({"answer": "8"})
    assert [row.outcome for row in import_table("t.csv").run_verification(config(server))] == [outcome]


def test_imported_rows_that_stop_an_unreadable_judge_stay_pending(server, folder):
    (folder / "t.csv").write_text("question,answer\n" + "".join(f"Is bridge {n} safe?,yes\n" for n in range(20)))
    import_table("t.csv").save("sums.jsonld"), preset(server)
    answer = text("Engineers walk over it every day.")
    server.script = lambda request: answer if request.model == "adder" else text("No JSON.")
    assert counts(karenina(*verify_arguments(), code=1).said) == [0, 0, 0, 20]
    server.script = lambda call: answer if call.model == "adder" else text({"answer": "bridge" in call.prompt})
    assert counts(karenina(*verify_arguments()).said) == [20, 0, 0, 0]


@pytest.mark.parametrize("prompt", ["字词句" * 20_000, "ACGT" * 15_000, "plain words " * 5000])
def test_a_prompt_that_the_server_shortens_is_unscored_in_any_script(server, prompt):
    reply = {"choices": [{"message": {"content": "No."}, "finish_reason": "stop"}]}
    server.script = lambda _: raw(json.dumps(reply | {"usage": {"prompt_tokens": 2050, "completion_tokens": 2}}))
    benchmark = sums(1)
    benchmark.update_question_metadata("q0", question=prompt)
    [row] = benchmark.run_verification(config(server))
    assert (row.outcome, "read only 2,050 tokens" in row.metadata.failure.reason) == ("unscored", True)


@pytest.mark.parametrize(
    ("refusal", "when_cut_off"),
    [
        (status(400, "Invalid max_tokens value, the valid range of max_tokens is [1, 8192]"), "wrong"),
        (status(413, "Request too large for model, please reduce max_tokens"), "unscored"),
        (status(400, "Please reduce the length of the messages or completion."), "unscored"),
        (status(413, "Request too large on tokens per minute: Limit 6000, Requested 16400"), "unscored"),
    ],
)
def test_a_refused_token_limit_is_lowered_and_only_the_models_own_counts_against_it(server, refusal, when_cut_off):
    def script(request):
        if request.body["max_tokens"] > 8192:
            return refusal
        return cut_off("Well") if request.model == "adder" and item(request) else None

    server.script = script
    assert [row.outcome for row in sums(2).run_verification(config(server))] == ["passed", when_cut_off]


@pytest.mark.parametrize(
    ("more", "output", "advice"),
    [([], "out.json", "repeat the command to"), (["--overwrite"], "o.json", "without --o"), ([], "o.csv", "a new run")],
)
def test_the_advice_on_spent_tokens_holds_for_the_command(server, more, output, advice):
    server.script = lambda request: cut_off("Well") if request.model == "adder" else None
    sums(1, "sums.jsonld"), preset(server)
    assert advice in karenina(*verify_arguments(*more, output=output)).said


def test_an_export_that_is_damaged_within_is_not_called_complete(server):
    sums(10, "sums.jsonld"), preset(server)
    karenina(*verify_arguments("--progressive-save"))
    lines = Path("out.json").read_bytes().splitlines(keepends=True)
    Path("out.json").write_bytes(b"".join([*lines[:8], lines[8][:50] + bytes(99) + lines[8][149:], *lines[9:]]))
    assert "damaged" in karenina(*verify_arguments("--progressive-save")).said
    assert (len(rows()), server.calls("adder")) == (10, 13)
