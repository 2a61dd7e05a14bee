"""What is made of a reply that arrives."""

import asyncio
import json
import time

import genai_prices
import pytest
from hypothesis import given
from hypothesis import strategies as st

from karenina.models.model import within
from karenina.models.openai import CompletionReader
from karenina.models.replies import reply_of
from karenina.models.types import Meter, PartialReply, Reply
from karenina.schemas.messages import has_reasoning_tags
from karenina.schemas.usage import Usage
from tests.support.model_server import cut_off, drip, drop, hang, in_turn, raw, text
from tests.support.routes import answer, both_calls, failure, fill, on

USAGE = Usage(100, 50)


@both_calls
async def test_a_reply_is_returned_and_metered(server, connect, call):
    server.script = lambda _: text("Grüße 🙂")
    model, meter = connect(max_tokens=64000), Meter()
    assert [await call(model, meter=meter) for _ in range(2)] == [Reply("Grüße 🙂", usage=USAGE)] * 2
    [entry] = meter.usage.values()
    assert (entry["input_tokens"], entry["output_tokens"], entry["total_tokens"]) == (200, 100, 300)
    assert (server.calls(), meter.warnings, meter.usage_unavailable) == (2, [], False)
    sent = server.requests[0].body
    assert (sent["temperature"], sent.get("max_tokens") or sent["max_completion_tokens"]) == (0.1, 64000)


async def test_null_content_is_an_empty_reply(server, connect):
    server.script = lambda _: text(None)
    assert await answer(connect()) == Reply("", usage=USAGE)
    assert server.calls() == 1


@pytest.mark.parametrize(("reasoning", "calls"), [("{}", 4), (None, 5)])
async def test_a_server_that_gives_no_text_for_a_schema_is_asked_without(server, connect, reasoning, calls):
    server.script = lambda request: text(None, reasoning=reasoning) if request.schema else text("{}")
    model = connect()
    assert [(await fill(model)).text for _ in range(3)] == ["{}"] * 3
    assert server.calls() == calls


@on("endpoint", "openrouter", "openai")
@both_calls
async def test_missing_usage_is_not_zero(server, connect, call):
    server.script = lambda _: text("3", usage=False)
    meter = Meter()
    assert await call(connect(), meter=meter) == Reply("3")
    assert (meter.usage, meter.usage_unavailable) == ({}, True)


@both_calls
async def test_a_cut_off_or_refused_reply_is_marked_and_bought_once(server, connect, call):
    server.script = in_turn(cut_off('{"total": 1'), text("No.", finish="refusal"))
    model = connect()
    assert await call(model) == Reply('{"total": 1', finish="length", usage=USAGE)
    assert await call(model) == Reply("No.", finish="refusal", usage=USAGE)
    assert server.calls() == 2


@both_calls
async def test_reasoning_is_kept_apart(server, connect, call):
    server.script = in_turn(
        text("It is 3.", reasoning="Maybe 4."),
        text("<think>Maybe 4.</think>\n\nIt is 3."),
        text("Maybe 4.</think>It is 3."),
        text("[THINK]Maybe 4.[/THINK]It is 3."),
        text("<|begin_of_thought|>Maybe 4.<|end_of_thought|>It is 3."),
        text("<think>Maybe 4."),
        text(None, reasoning="Maybe 4.", finish="length"),
    )
    model = connect()
    whole, cut = Reply("It is 3.", "Maybe 4.", usage=USAGE), Reply("", "Maybe 4.", "length", USAGE)
    assert [await call(model) for _ in range(7)] == [*[whole] * 5, cut, cut]


async def test_a_tag_quoted_in_json_is_not_reasoning(server, connect):
    server.script = lambda _: text('{"quote": "a </think> b"}')
    assert (await fill(connect())).text == '{"quote": "a </think> b"}'


@both_calls
async def test_lone_surrogates_break_nothing(server, connect, call):
    server.script = lambda _: text("a\ud83d b")
    reply = await call(connect(), "x\udc00y 🙂")
    assert server.requests[0].prompt == "x\ufffdy 🙂"
    assert (reply.text, server.calls()) == ("a\ud83d b", 1)


async def test_a_character_cut_between_two_events_is_joined(server, connect):
    server.script = lambda _: text("a\ud83d\ude42b")
    assert (await answer(connect())).text == "a🙂b"


async def test_a_server_that_does_not_stream_is_paid_once(server, connect):
    server.script = lambda _: text("3", ignore_stream=True)
    assert await answer(connect()) == Reply("3", usage=USAGE)
    assert server.calls() == 1


async def test_a_stream_that_stalls_is_no_answer_and_is_counted(server, connect, only_hangs_time_out):
    model, meter = connect(request_timeout=0.25), Meter()
    await answer(model)
    server.script = in_turn(hang("First try"), hang("The sum"))
    problem = await failure(answer(model, meter=meter))
    assert (problem.kind, problem.was_billed, meter.retries) == ("timeout", True, {"timeout": 1})
    assert (len(meter.bought), meter.usage["answer"]["estimated"]) == (2, 2)


async def test_a_try_that_broke_off_is_on_the_bill_of_the_one_that_worked(server, connect):
    server.script, meter = in_turn(drop("word " * 400), text("3")), Meter()
    await answer(connect(input_price=0, output_price=1e6), meter=meter)
    assert meter.usage["answer"]["cost_usd"] == pytest.approx(550, abs=5)


async def test_a_steady_stream_outlasts_the_limit_on_silence_but_not_the_one_on_the_whole(server, connect):
    model = connect(run={"reply_timeout": 2.5}, request_timeout=1)
    await answer(model)
    server.script = lambda _: drip("word ", times=15 if server.calls() == 2 else 1000)
    whole, endless = await answer(model), await answer(model)
    assert (whole.text, whole.finish, endless.finish, server.calls()) == ("word " * 15, "stop", "timeout", 3)


def completion(usage, **more):
    choice = {"message": {"role": "assistant", "content": "3"}, "finish_reason": "stop"}
    return raw(json.dumps({"choices": [choice], "usage": usage, **more}))


@on("endpoint", "openai")
async def test_reasoning_that_only_the_total_shows_is_counted(server, connect):
    server.script = lambda _: completion({"prompt_tokens": 20, "completion_tokens": 198, "total_tokens": 623})
    assert (await fill(connect())).usage == Usage(20, 603)


@on("endpoint")
@pytest.mark.parametrize("total", [{"total_tokens": 399}, {"total_tokens": 13}, {}])
async def test_reasoning_beside_the_reply_is_counted_as_genai_prices_does(server, connect, total):
    usage = {"prompt_tokens": 12, "completion_tokens": 1, "completion_tokens_details": {"reasoning_tokens": 386}}
    server.script = lambda _: completion(usage | total)
    theirs = genai_prices.extract_usage({"model": "grok-4", "usage": usage}, provider_id="x-ai", api_flavor="chat")
    assert (await fill(connect())).usage.output_tokens == theirs.usage.output_tokens == 387


@on("openrouter")
async def test_what_the_server_says_it_charged_is_the_cost(server, connect):
    server.script = lambda _: completion({"prompt_tokens": 20, "completion_tokens": 1, "cost": 0.25})
    assert (await fill(connect(input_price=1, output_price=1))).usage.cost == 0.25


@on("openai")
async def test_a_reply_is_priced_at_its_service_tier(server, connect):
    usage = {"prompt_tokens": 1000, "completion_tokens": 1000}
    server.script = in_turn(*(completion(usage, service_tier=tier) for tier in ("default", "flex", "priority")))
    model = connect(model_name="gpt-6-luna")
    usual, flex, priority = [(await fill(model)).usage.cost for _ in range(3)]
    assert flex < usual < priority


@on("endpoint")
@pytest.mark.parametrize(
    ("words", "counted", "is_cut"), [(12_000, 2050, True), (4600, 4096, True), (3000, 4096, False)]
)
async def test_a_prompt_that_the_server_shortened_gives_no_answer(server, connect, words, counted, is_cut):
    server.script = lambda _: completion({"prompt_tokens": counted, "completion_tokens": 1})
    call = answer(connect(), "word " * words)
    assert "context size" in (await failure(call)).message if is_cut else (await call).text == "3"


async def test_a_blocked_event_loop_is_not_a_timeout():
    loop = asyncio.get_running_loop()
    reply = loop.create_future()

    def slow_template():
        time.sleep(0.3)
        loop.call_later(0.01, reply.set_result, "read from the socket")

    loop.call_soon(slow_template)
    await within(0.1, reply)
    assert reply.result() == "read from the socket"


@on("endpoint")
async def test_an_oversized_reply_is_rejected(server, connect):
    server.script = lambda _: raw(b" " * (65 * 2**20))
    error = await failure(fill(connect()))
    assert (error.kind, error.message) == ("rejected", "the reply is larger than 64 MB")


@on("openai", "anthropic", "claude")
@both_calls
async def test_the_sdks_keep_to_the_size_limit_too(server, connect, call, monkeypatch):
    monkeypatch.setattr("karenina.models.sdk.LARGEST_REPLY", 1000)
    server.script = lambda _: text("word " * 300)
    error = await failure(call(connect()))
    assert (error.kind, error.message, server.calls()) == ("rejected", "the reply is larger than 64 MB", 1)


@on("anthropic", "claude")
@both_calls
async def test_cache_writes_are_counted(server, connect, call):
    usage = {"input_tokens": 1, "output_tokens": 2, "cache_creation_input_tokens": 400}
    usage["cache_creation"] = {"ephemeral_5m_input_tokens": 400, "ephemeral_1h_input_tokens": 0}
    message = {"type": "message", "role": "assistant", "content": [{"type": "text", "text": "3"}], "usage": usage}
    server.script = lambda _: raw(json.dumps(message))
    assert (await call(connect())).usage == Usage(401, 2, cache_write_tokens=400)


@on("endpoint", "openai")
async def test_a_service_tier_hides_no_tokens(server, connect):
    usage = {"prompt_tokens": 9, "completion_tokens": 5}
    usage["prompt_tokens_details"] = {"cached_tokens": 6, "cache_write_tokens": 2}
    usage["completion_tokens_details"] = {"reasoning_tokens": 4}
    choice = {"message": {"role": "assistant", "content": "{}"}, "finish_reason": "stop"}
    server.script = lambda _: raw(json.dumps({"choices": [choice], "usage": usage, "service_tier": "flex"}))
    assert (await fill(connect())).usage == Usage(9, 5, cached_tokens=6, reasoning_tokens=4, cache_write_tokens=2)


@given(st.lists(st.text()), st.sampled_from(["\n", "\r\n"]), st.integers(1, 40))
def test_a_stream_reads_the_same_wherever_it_is_cut(pieces, newline, size):
    choices = [*({"delta": {"content": piece}} for piece in pieces), {"finish_reason": "stop"}]
    lines = [": keep-alive", *(f"data: {json.dumps({'choices': [c]}, ensure_ascii=False)}" for c in choices)]
    stream = (newline * 2).join(lines).encode()
    reader = CompletionReader(draft := PartialReply())
    for start in range(0, len(stream), size):
        reader.read_events(stream[start : start + size])
    reader.end_events()
    assert "".join(draft.text) == "".join(pieces)
    assert has_reasoning_tags("".join(pieces)) or reply_of(draft, 0) == Reply("".join(pieces))
