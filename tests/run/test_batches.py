"""Runs that go through batches, against a server that follows the SDKs' types."""

import json
import re
import signal
import sys
from pathlib import Path

import pytest
from aiohttp import web

from karenina.schemas import LLMRubricTrait, Rubric
from tests.support import batch_server
from tests.support.batch_server import Job
from tests.support.model_server import cut_off, default_reply, status, text
from tests.support.routes import KEY, ROUTES, on
from tests.support.runs import check_whole, export, karenina, model, preset, rows, start, sums, verify_arguments
from tests.support.sheets import ADDER, PNG

pytestmark = pytest.mark.usefixtures("folder")

PRICES = {"input_price": 10, "output_price": 20}
A_CALL = (100 * 10 + 50 * 20) / 1e6
IMPATIENT = [
    sys.executable,
    "-c",
    "import karenina.run.batch_sender as s, karenina.cli.app as a; "
    "s.FIRST_WAIT_SECONDS, s.LIST_LAG_SECONDS, s._SAVED_AT_ONCE = 0.01, 0.1, 2; a.main()",
]


def set_up(server, route="endpoint", count=20, judges=("judge",), **own):
    def routed(name):
        return model(server, name, endpoint_api_key=KEY, **PRICES, **own) | ROUTES[route]

    sums(count, "sums.jsonld")
    preset(server, [routed("adder")], list(map(routed, judges)))


def verify(*flags, code=0, output="out.json"):
    return karenina(*verify_arguments("--batch", *flags, output=output), code=code)


def check_once(server, triples, calls):
    check_whole(export(), triples)
    assert {row["template"]["verify_result"] for row in rows()} == {True}
    assert (len(server.bought()), set(server.bought().values())) == (calls, {1})
    assert [path.name for path in Path().glob("out.json*")] == ["out.json"]


def comparable(name):
    """The rows less their times and costs, and the dollars that they show."""
    found = rows(name)
    dollars = sum(row["cost"]["judge_usd"] + row["cost"]["answer_usd"] / 2 for row in found)
    varying = r'"(execution_time|timestamp|result_id|\w+_usd)": ("[^"]*"|[\d.e-]+)'
    return [re.sub(varying, "", json.dumps(row)) for row in found], dollars


@on("endpoint", "openai", "anthropic", "claude")
def test_rows_equal_a_direct_runs_at_half_the_cost(batches, route):
    def script(seen):
        if seen.model == "adder":
            return text(default_reply(seen).text.partition(" [")[0] + "\u2028", reasoning="Hm.")
        return text("No JSON.") if "sum is 3." in seen.prompt and "cannot be used" not in seen.prompt else None

    set_up(batches, route, judges=("judge", "judge-wrong"))
    benchmark = sums(20)
    benchmark.set_global_rubric(Rubric.from_traits([LLMRubricTrait(name="kind", description="Kind?", kind="boolean")]))
    benchmark.save("sums.jsonld")
    batches.script, flags = script, ["--evaluation-mode", "template_and_rubric", "--replicate-count", 2]
    karenina(*verify_arguments(*flags, output="direct.json"))
    direct, bodies = comparable("direct.json"), [seen.body for seen in batches.requests]
    batches.requests.clear()
    said = verify(*flags).stdout
    assert "In batches, at half price: adder, judge, judge-wrong." in said
    assert comparable("out.json") == (direct[0], pytest.approx(direct[1] / 2 + 3 * A_CALL / 2))
    assert [seen.model for seen in batches.requests] == ["adder", "judge", "judge-wrong"]

    def sent(body):
        return json.dumps(
            {name: value for name, value in body.items() if not name.startswith("stream")}, sort_keys=True
        )

    assert sorted(sent(seen.body) for seen in [*batches.requests, *batches.batched]) == sorted(map(sent, bodies))


@on("endpoint", pytest.param("claude", marks=pytest.mark.slow))
def test_a_kill_at_each_step_loses_nothing_and_buys_nothing_twice(batches, route):
    set_up(batches, route)
    steps = ["before upload", "after upload"] * (route == "endpoint") + ["before creation", "after creation", "polling"]
    for step in [*steps, "half-way"]:
        with start(*verify_arguments("--batch"), command=IMPATIENT) as run:
            batches.at[step] = lambda: run.kill() or (run.wait() and "drop")
            assert run.wait() == -signal.SIGKILL, run.stdout.read()
        if step == "after creation":
            # Others' batches of the same size push ours off the list's first page.
            others = [line | {"custom_id": f"other-{n}"} for n, line in enumerate(batches.jobs[0].lines)]
            batches.jobs += [Job(f"other_{n}", route == "claude", others, "other", done=0) for n in range(5)]
    saved = Path("out.json.batches.jsonl").read_text()
    assert (3 < saved.count('"received"') < 20, KEY in saved) == (True, False)
    verify()
    check_once(batches, 20, 40)


@on("endpoint", "claude")
def test_a_creation_whose_reply_is_lost_is_found_and_one_that_was_refused_is_repeated(batches, route):
    set_up(batches, route)
    batches.at = {
        "before creation": web.HTTPTooManyRequests,
        "after creation": web.HTTPBadGateway,
        "polling": lambda: "drop",
    }
    assert "Found batch batch_0 again" in verify().stderr
    check_once(batches, 20, 40)


@on("endpoint", "claude")
@pytest.mark.parametrize("ending", ["expired", "cancelled"])
def test_only_the_unfinished_lines_of_a_batch_are_sent_again(batches, route, ending):
    set_up(batches, route)
    batches.on_job = lambda job: job.id == "batch_0" and vars(job).update(ending=ending, done=12)
    failures = [status(500, {"type": "error", "error": {"type": "api_error", "message": "Internal error"}})]
    batches.script = lambda seen: failures.pop() if failures and "What is 10 plus" in seen.prompt else None
    verify()
    assert [len(job.lines) for job in batches.jobs if '"adder"' in json.dumps(job.lines[0])] == [19, 8]
    check_once(batches, 20, 40)


def test_batches_are_split_to_fit_the_queue_and_the_limits_on_size(batches, monkeypatch):
    set_up(batches, count=30)
    batches.queue_limit = 12
    verify()
    assert [job.ending for job in batches.jobs[:2]] == ["failed", "failed"]
    check_once(batches, 30, 60)
    for limit, value in (("most_requests", 7), ("most_bytes", 4000)):
        batches.jobs, batches.queue_limit = [], None
        monkeypatch.setattr(f"karenina.models.batch_apis._OpenAIBatches.{limit}", value)
        verify(output=f"{limit}.json")
        assert max(len(job.lines) for job in batches.jobs) == 7
    assert max(len(batches.files[job.file]) for job in batches.jobs) <= 4000


@on("endpoint", "claude")
def test_a_bad_line_costs_its_row_and_spent_credit_only_stops_the_run(batches, route):
    def refusal(message):
        return status(400, {"type": "error", "error": {"type": "invalid_request_error", "message": message}})

    set_up(batches, route, judges=("judge",))
    errors = {"3": "prompt is too long: 9 tokens > 8 maximum", "4": "Your credit balance is too low"}
    batches.script = lambda seen: (why := errors.get(seen.prompt.partition("What is ")[2][:2].strip())) and refusal(why)
    assert "credit balance" in verify(code=1).stderr
    del errors["4"]
    verify()
    assert {row["metadata"]["question_id"] for row in rows() if row["metadata"]["failure"]} == {"q3"}
    assert set(batches.bought().values()) == {1}


def test_a_line_that_keeps_failing_is_left_pending(batches):
    set_up(batches, count=5)
    batches.script = lambda seen: status(500) if "What is 3 plus" in seen.prompt else None
    assert "gave up on 1 request" in verify(code=1).stderr
    batches.script = None
    verify()
    check_once(batches, 5, 10)


def test_one_ordinary_call_shows_a_bad_setting_and_teaches_the_batches(batches):
    set_up(batches)
    batches.script = lambda seen: status(401)
    assert ("HTTP 401" in verify(code=1).stderr, batches.calls(), batches.jobs) == (True, 1, [])
    batches.script = lambda seen: status(400, "Unsupported: temperature") if "temperature" in seen.body else None
    verify()
    assert ([len(job.lines) for job in batches.jobs], len(batches.batched)) == ([19, 19], 38)
    assert all("refuses a temperature" in str(row["metadata"]["warnings"]) for row in rows())


def test_a_server_without_batches_says_so(batches):
    set_up(batches)
    batches.at["before upload"] = web.HTTPNotFound
    assert "its server takes no batches (HTTP 404). Run it without --batch" in verify(code=1).stderr


@on("endpoint", "claude")
def test_batches_are_left_running_shown_and_collected_or_cancelled(batches, route):
    set_up(batches, route)
    batches.is_slow = True
    for _ in range(2):
        assert "1 batch goes on at the provider" in verify("--no-wait").stdout
    [shown] = json.loads(karenina("verify-status", "out.json", "--json").stdout)["batches"]
    assert (shown["id"], shown["requests"], len(batches.jobs)) == ("batch_0", 19, 1)
    assert "batch_0" in karenina("verify-status", "out.json").stdout
    assert "still running" in verify("--overwrite", code=1).stderr

    said = karenina("verify", "--resume", "out.json.state", "--preset", "preset.json", "--cancel-batches").stdout
    assert ("1 of 20 results saved, and 9 answers not yet judged" in said, len(batches.jobs)) == (True, 1)
    verify("--no-wait")
    # Without the flag, what was sent is still collected, and only the rest is asked directly.
    batches.is_slow = False
    karenina(*verify_arguments())
    check_once(batches, 20, 40)
    assert (len(batches.jobs), batches.calls()) == (3, 12)


def test_ctrl_c_leaves_the_batches_running_and_another_machine_collects_from_s3(batches, s3):
    set_up(batches)
    batches.is_slow, output = True, f"{s3.url}/out.json"
    with start(*verify_arguments("--batch", output=output), command=IMPATIENT) as run:
        batches.at["polling"] = lambda: run.send_signal(signal.SIGINT)
        assert ("1 batch goes on at the provider" in run.communicate()[0], run.returncode) == (True, 130)
    batches.is_slow = False
    verify(output=output)
    assert s3.names() == ["out.json"]
    s3.fs.get(output, "out.json")
    check_once(batches, 20, 40)


def test_the_estimate_and_the_budget_use_batch_prices(batches):
    set_up(batches, count=100, max_tokens=100)
    direct, batched = (karenina(*verify_arguments("--dry-run", *flags)).stdout for flags in ([], ["--batch"]))
    assert [float(re.search(r"total +\$(\S+)", said)[1]) for said in (direct, batched)] == pytest.approx(
        [1.05, 0.525], rel=0.1
    )
    assert "the budget is spent" in verify("--max-cost", 0.08, code=1).stderr
    assert 0.07 < (batches.calls() + len(batches.batched) / 2) * A_CALL <= 0.08
    verify()
    check_once(batches, 100, 200)


def test_a_budget_holds_where_the_first_questions_are_the_cheap_ones(batches, monkeypatch):
    def whole(seen, reply):
        long = int(re.search(r"What is (\d+)", seen.prompt)[1]) >= 200
        return usual(seen, reply) | {"usage": {"prompt_tokens": 100, "completion_tokens": 2000 if long else 50}}

    usual = batch_server._openai_whole
    monkeypatch.setattr(batch_server, "_openai_whole", whole)
    Path("quiz.csv").write_text(
        "question,answer\n" + "".join(f"What is {n} plus 1?,{n + 1}\n" for n in range(140, 440))
    )
    preset(batches, [model(batches, "adder", **PRICES)], [])
    said = karenina("verify", "quiz.csv", "--preset", "preset.json", "--batch", "--max-cost", 1, code=1).stderr
    assert 0.9 < float(re.search(r"spent: \$(\S+)", said)[1]) <= 1


def test_a_new_limit_on_tokens_buys_only_what_the_old_one_cut_off_and_a_finished_run_buys_nothing(batches):
    set_up(batches, count=5)
    batches.script = lambda seen: (
        cut_off("The") if seen.body["max_tokens"] == 60 and "is 3 plus" in seen.prompt else None
    )
    verify("--no-wait", "--max-tokens", 60)
    verify("--max-tokens", 70)
    assert sorted(batches.bought().values()) == [1] * 9 + [2]
    assert {row["template"]["verify_result"] for row in rows()} == {True}
    assert "Nothing was called" in verify("--max-tokens", 70, "--no-wait").stdout


@on("endpoint", "claude")
def test_results_that_are_late_damaged_or_broken_off_cost_only_their_own_lines(batches, route):
    set_up(batches, route, count=6)
    odd = [text("The", finish="error")]
    batches.script = lambda seen: odd.pop() if odd and route == "endpoint" and "is 2 plus" in seen.prompt else None
    batches.edits = [lambda lines: [], lambda lines: [lines[0][:30] + b"\n", *lines[1:]]]
    verify()
    assert sum(batches.bought().values()) == 13 + (route == "endpoint")
    if route == "endpoint":
        assert [row["cost"]["answer_usd"] for row in rows()][2] == pytest.approx(A_CALL)


def test_a_batch_of_another_key_is_given_up_only_when_that_is_asked_twice(batches):
    set_up(batches)
    batches.at["before creation"] = web.HTTPServiceUnavailable
    verify("--no-wait")
    assert [len(job.lines) for job in batches.jobs] == [19]
    batches.jobs = []
    Path("preset.json").write_text(Path("preset.json").read_text().replace(KEY, "another-key"))
    assert "sent with another key" in verify("--cancel-batches", code=1).stderr
    assert "is given up" in verify("--cancel-batches").stderr


@pytest.mark.slow
def test_a_function_runs_directly_beside_a_batched_judge_and_is_refused_alone(batches):
    set_up(batches)
    Path("app.py").write_text(ADDER)
    verify("--model", "app.py:answer", "--engine", "ray")
    check_whole(export(), 20)
    assert ([len(job.lines) for job in batches.jobs], batches.calls()) == ([19], 1)
    Path("quiz.csv").write_text("question,answer\nWhat is 1 plus 1?,2\n")
    for name, why in (("app.py:answer", "your own function"), ("openrouter:m", "only OpenAI, Anthropic")):
        said = karenina("verify", "quiz.csv", "--model", name, "--batch", code=1).stderr
        assert re.search(rf'{name}" cannot go in a batch: .*{why}', said)


def test_an_extension_an_image_and_a_judges_exam_go_in_batches(batches):
    Path("a.png").write_bytes(PNG)
    Path("quiz.csv").write_text(
        "question,image,answer\n" + "".join(f"What is no. {n}?,a.png,a big cat\n" for n in range(9))
    )

    def script(seen):
        if seen.schema is None:
            return text("It looks like a large feline to me, on the whole.")
        is_comparison = seen.schema["properties"]["answer"].get("type") == "boolean"
        return text({"answer": "feline" in seen.prompt if is_comparison else "a large feline"})

    batches.script, flags = script, ["quiz.csv", "--model", f"m@{batches.url}", "--batch"]
    karenina("verify", *flags, "-o", "first.json")
    assert all("base64" in json.dumps(seen.body) for seen in batches.batched)
    karenina("extend", "template", "first.json", *flags, "--judge", f"j@{batches.url}", "-o", "out.json")
    assert [row["decided_by"] for row in rows() if row["template"]["verify_result"]] == ["comparison"] * 9
    assert (batches.calls(), set(batches.bought().values())) == (2, {1})


def test_a_template_that_is_different_on_every_try_does_not_buy_for_ever(batches):
    set_up(batches, count=1)
    benchmark = sums(1)
    source = benchmark.get_template("q0").replace('"The sum"', "str(random.random())")
    benchmark.add_answer_template("q0", f"import random\n{source}")
    benchmark.save("sums.jsonld")
    assert "different on every try" in verify(code=1).stderr
    assert len(batches.batched) < 12
