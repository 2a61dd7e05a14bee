"""Which failures are retried, which end one request, and which stop a model."""

import json
import socket
import time
from contextlib import asynccontextmanager
from email.utils import formatdate

import pytest

from karenina.models.replies import RULES, rule_for
from karenina.models.types import Attempt, CallError, Meter, Request
from karenina.schemas.messages import Message
from karenina.schemas.usage import Usage
from tests.support.model_server import drop, hang, in_turn, raw, status, text, unfinished
from tests.support.routes import answer, both_calls, failure, fill, on

PAGE = "<html><head><title>Bad gateway</title></head><body><h1>nginx</h1></body></html>"


def error(message, **labels):
    return {"error": {"message": message, **labels}}


def events(*data):
    return raw("".join(f"event: error\ndata: {json.dumps(d)}\n\n" for d in data), content_type="text/event-stream")


async def outcomes(server, model, call, replies):
    """For each reply given every time, the kind of error and the number of requests."""
    found = {}
    for name, reply in replies.items():
        server.script, before = lambda _, reply=reply: reply, server.calls()
        try:
            found[name] = await call(model)
        except CallError as problem:
            found[name] = (problem.kind, server.calls() - before)
    return found


async def check(server, model, call, expected):
    replies = {name: reply for name, (reply, _) in expected.items()}
    requests = {name: 1 if kind in ("stopped", "rejected") else 2 for name, (_, kind) in expected.items()}
    assert await outcomes(server, model, call, replies) == {
        name: (kind, requests[name]) for name, (_, kind) in expected.items()
    }


@both_calls
async def test_passing_failures_are_retried(server, connect, call):
    expected = {
        "429": (status(429), "rate_limit"),
        "529": (status(529, error("Overloaded", type="overloaded_error")), "rate_limit"),
        "408": (status(408), "timeout"),
        "500": (status(500), "server_error"),
        "page": (raw(PAGE, status=502, content_type="text/html"), "server_error"),
        "page in a 200": (raw(PAGE, content_type="text/html"), "server_error"),
        "empty": (raw(""), "server_error"),
        "torn": (raw('{"choices": [{"mess'), "server_error"),
        "no choices": (raw('{"choices": []}'), "server_error"),
        "null choices": (raw('{"choices": null}'), "server_error"),
        "list": (raw("[]"), "server_error"),
        "dropped": (drop(), "connection"),
    }
    await check(server, connect(), call, expected)


async def test_a_broken_stream_is_no_answer(server, connect):
    expected = {
        "dropped": (drop("The sum"), "connection"),
        "ended": (unfinished("The sum"), "connection"),
        "empty": (events(), "connection"),
        "error": (events(error("Overloaded", type="overloaded_error")), "rate_limit"),
    }
    await check(server, connect(), answer, expected)


@both_calls
async def test_an_error_inside_a_200_goes_by_its_own_code(server, connect, call):
    kinds = {429: "rate_limit", 502: "server_error", 402: "stopped"}
    expected = {code: (raw(json.dumps(error("No.", code=code))), kind) for code, kind in kinds.items()}
    expected["long"] = (raw(json.dumps(error("The maximum context length is 8 tokens"))), "rejected")
    await check(server, connect(), call, expected)


@on("endpoint", "openai")
async def test_an_error_in_a_choice_is_no_reply(server, connect):
    choice = {"message": {"role": "assistant", "content": "{}"}, "finish_reason": "error"}
    await check(server, connect(), fill, {"error": (raw(json.dumps({"choices": [choice]})), "server_error")})


@both_calls
async def test_what_no_request_can_get_past_stops_the_model(server, connect, call):
    model = connect()
    for reply, advice in [
        (status(401, "Incorrect API key provided"), "Check endpoint_api_key."),
        (status(403, "Forbidden"), "Check endpoint_api_key."),
        (status(404, error("The model `m` does not exist", code="model_not_found")), 'Check the model name "m"'),
        (status(400, "m is not a valid model ID"), 'Check the model name "m"'),
        (status(402, "Pay up"), "Add credit"),
        (status(429, error("You exceeded your current quota", type="insufficient_quota")), "Add credit"),
        (status(429, error("No.", details={"error_code": "enforced_spend_limit_reached"})), "Add credit"),
        (status(400, "Your credit balance is too low"), "Add credit"),
        (status(429, headers={"retry-after": "3600"}), "3600 s of rest"),
    ]:
        server.script, before = lambda _, reply=reply: reply, server.calls()
        problem = await failure(call(model))
        assert (problem.kind, server.calls() - before) == ("stopped", 1), problem
        assert advice in problem.message


@both_calls
async def test_a_prompt_that_can_never_work_is_rejected(server, connect, call):
    replies = {
        "openai": status(400, error("Your input exceeds the context window", code="context_length_exceeded")),
        "anthropic": status(400, "prompt is too long: 250000 tokens > 200000 maximum"),
        "vllm": status(400, {"object": "error", "message": "The prompt is longer than the maximum model length of 8"}),
        "llama.cpp": status(500, "the request exceeds the available context size"),
        "proxy": raw(PAGE, status=413, content_type="text/html"),
        "filter": status(400, error("The prompt was filtered", code="content_filter")),
    }
    await check(server, connect(), call, {name: (reply, "rejected") for name, reply in replies.items()})


async def test_a_run_of_unexplained_refusals_stops_a_model_and_sooner_if_it_never_answered(server, connect):
    new, proven = connect(), connect()
    await answer(proven)
    server.script = lambda _: status(400, "No.")
    assert [(await failure(answer(new, f"{n}?"))).kind for n in range(3)] == ["rejected", "rejected", "stopped"]
    assert {(await failure(answer(proven, "The same?"))).kind for _ in range(12)} == {"rejected"}
    assert [(await failure(answer(proven, f"{n}?"))).kind for n in range(9)] == [*["rejected"] * 8, "stopped"]


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.example[1][:30])
def test_each_rule_is_the_one_that_its_example_meets(rule):
    assert rule_for(*rule.example) is rule


async def test_replies_that_a_wait_cures_and_those_that_it_never_does(server, connect):
    per_day = error("Retry in 30s.", details=[{"violations": [{"quotaId": "GenerateRequestsPerDayPerProject"}]}])
    expected = {
        "reserved": (status(402, error("Wait", metadata={"reason": "in_flight_budget_exhausted"})), "rate_limit"),
        "slots": (status(500, "Context size has been exceeded."), "rate_limit"),
        "day": (status(429, per_day), "stopped"),
        "large": (status(429, "Request too large: Limit 30000, Requested 96278"), "rejected"),
        "output": (status(400, "max_tokens or model output limit was reached"), "rejected"),
    }
    await check(server, connect(), answer, expected)


def limit_of(request):
    return request.body.get("max_tokens") or request.body["max_completion_tokens"]


@pytest.mark.parametrize(
    ("refusal", "sent"),
    [
        (status(400, "`max_tokens` must be less than or equal to `8192`, less than the `context_window`"), 8192),
        (status(413, error("Limit 8000, Requested 16414", code="rate_limit_exceeded")), 7970),
    ],
)
async def test_a_call_is_sent_again_within_the_limit_on_its_tokens(server, connect, refusal, sent):
    server.script = lambda request: refusal if limit_of(request) > 8192 else text("3")
    assert (await answer(connect())).text == "3"
    assert list(map(limit_of, server.requests)) == [16384, sent]


@on("endpoint", "openai")
async def test_a_system_message_that_is_refused_joins_the_user_s(server, connect):
    server.script = lambda request: status(400, "System role not supported") if request.body["messages"][1:] else None
    model, request = connect(), Request([Message.system("Be brief."), Message.user("Why?")])
    for _ in range(2):
        await model.call(request, Meter(), "answer")
    assert server.calls() == 3
    assert server.requests[-1].body["messages"] == [{"role": "user", "content": "Be brief.\n\nWhy?"}]


@pytest.mark.parametrize("reason", ["insufficient_system_resource", "aborted", "all_done"])
async def test_a_reply_that_ends_oddly_is_an_outage_unless_that_is_declared_normal(server, connect, reason):
    await check(server, connect(), answer, {reason: (text("The sum", finish=reason), "server_error")})
    assert (await answer(connect(normal_finish_reasons=[reason]))).text == "The sum"


async def test_an_error_page_is_told_without_its_markup(server, connect):
    server.script = lambda _: raw(PAGE, status=502, content_type="text/html")
    assert (await failure(answer(connect()))).message == "HTTP 502: Bad gateway"


async def test_a_closed_port_is_a_connection_error(connect):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        model = connect(endpoint_base_url=f"http://127.0.0.1:{unused.getsockname()[1]}")
        assert (await failure(answer(model))).kind == "connection"


@both_calls
async def test_silence_is_a_timeout(server, connect, call):
    server.script = lambda _: hang()
    problem = await failure(call(connect(request_timeout=0.05)))
    assert (problem.kind, problem.message) == ("timeout", "timed out: the server was silent for 0.05 s")


@on("endpoint")
async def test_the_timeout_escalates(server, connect):
    server.latency = 0.2
    policy = {
        "timeout": {"max_attempts": 1, "backoff_min": 0},
        "timeout_escalation": {"strategy": "additive", "increment": 30},
    }
    assert (await answer(connect(request_timeout=0.05, retry_policy=policy))).finish == "stop"


async def test_retry_after_is_read_in_every_form(server, connect):
    model = connect(retry_policy={"rate_limit": {"max_attempts": 0}})
    for headers, seconds in [
        ({"retry-after": "7"}, 7),
        ({"retry-after": "7", "retry-after-ms": "6500"}, 6.5),
        ({"x-ratelimit-remaining-tokens": "0", "x-ratelimit-reset-tokens": "0m9s"}, 9),
        ({"retry-after": "soon"}, None),
    ]:
        server.script = in_turn(status(429, headers=headers))
        assert (await failure(answer(model))).retry_after == seconds
    server.script = in_turn(status(429, headers={"retry-after": formatdate(time.time() + 100, usegmt=True)}))
    assert (await failure(answer(model))).retry_after == pytest.approx(100, abs=10)


async def test_retry_after_is_waited_for(server, connect):
    server.script = in_turn(status(429, headers={"retry-after-ms": "150"}), drop(), status(500), text("3"))
    meter = Meter()
    assert (await answer(connect(), meter=meter)).text == "3"
    assert server.requests[1].at - server.requests[0].at >= 0.15
    assert meter.retries == {"rate_limit": 1, "connection": 1, "server_error": 1}


async def test_custom_patterns_come_before_the_built_in_rules(server, connect):
    patterns = [
        {"pattern": "WARMING up", "category": "rate_limit"},
        {"pattern": "never", "category": "permanent"},
        {"pattern": "PermissionDeniedError", "category": "connection", "match_type": "type_name"},
    ]
    expected = {
        "text": (status(404, "Warming up"), "rate_limit"),
        "permanent": (status(500, "Never again"), "rejected"),
        "type": (status(403), "connection"),
    }
    await check(server, connect(run={"custom_error_patterns": patterns}), answer, expected)


@on("endpoint")
async def test_the_gate_sees_every_attempt(server, connect):
    seen = []

    class Recorder:
        @asynccontextmanager
        async def admit(self, request):
            try:
                yield (attempt := Attempt())
            except CallError as problem:
                seen.append(problem.kind)
                raise
            seen.append(attempt.usage)

        def gave_up(self, problem):
            seen.append(f"gave up: {problem.kind}")

    server.script = in_turn(status(429), text("3"), drop(), drop())
    model = connect(gate=Recorder())
    await answer(model)
    await failure(answer(model))
    assert seen == ["rate_limit", Usage(100, 50), "connection", "connection", "gave up: connection"]
