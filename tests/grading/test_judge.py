import pytest

from karenina.grading.judge import Judge, Prompt, UnreadableReplyError
from karenina.models.types import Meter
from tests.support.model_server import cut_off, in_turn, status, text
from tests.support.routes import SCHEMA, connect, failure, on, route

__all__ = ["connect", "route"]

NO_SCHEMAS = status(400, "response_format is not supported")


def total_of(fields):
    if not isinstance(fields["total"], int):
        raise ValueError("total should be a whole number")
    return fields["total"]


async def ask(model, system_prompt=None, **options):
    judge = Judge(model, Meter(), system_prompt)
    return await judge.ask(
        Prompt.of(["Read the total."], ["The sum is 42."]), SCHEMA, total_of, stage="parsing", **options
    )


async def test_one_call_reads_an_answer(server, connect):
    assert await ask(connect(model_name="judge"), "Be exact.", temperature=0.0) == 42
    [sent] = server.requests
    assert sent.prompt.startswith("Be exact.\n\nRead the total.\n\nReply with one JSON object")
    assert (sent.schema["required"], sent.body["temperature"]) == (["total"], 0.0)


async def test_the_schema_in_the_prompt_serves_where_none_is_enforced(server, connect):
    server.script = lambda request: NO_SCHEMAS if request.schema else None
    assert await ask(connect(model_name="judge")) == 42
    assert server.calls() == 2


async def test_the_judge_is_shown_what_was_wrong(server, connect):
    server.script = in_turn(text(" "), text({"total": "many\ud800"}), text('```json\n{"total": 7}\n```'))
    assert await ask(connect()) == 7
    assert "(no reply)\n\nThat reply cannot be used: it holds no JSON object" in server.requests[1].prompt
    assert "total should be a whole number" in server.requests[2].prompt


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (cut_off('{"total": 4'), "cut off"),
        (cut_off('{"total": 4} Wait, it is'), "cut off"),
        (text('{"total": 4'), "never closed"),
        (text('<think>{"total": 4}'), "cut off"),
        (text('<think>{"total": 4}</think>Unsure.'), "no JSON object"),
        (text(None, reasoning='{"total": 4}'), "no JSON object"),
        (text('{"total": 4}', finish="refusal"), "refusal"),
    ],
)
async def test_no_verdict_is_guessed_in_three_calls(server, connect, reply, cause):
    server.script = lambda _: reply
    with pytest.raises(UnreadableReplyError, match=f"after 3 calls: .*{cause}"):
        await ask(connect())
    assert server.calls() == 3


@on("endpoint")
@pytest.mark.parametrize("took_a_schema", [False, True])
async def test_a_refused_schema_counts_as_a_call(server, connect, took_a_schema):
    model = connect(model_name="judge")
    if took_a_schema:
        await ask(model)
    server.requests.clear()
    server.script = lambda request: NO_SCHEMAS if request.schema else text("Unsure.")
    with pytest.raises(UnreadableReplyError) as caught:
        await ask(model)
    assert (server.calls(), caught.value.reply) == (3, "Unsure.")


@on("endpoint")
async def test_an_outage_is_not_an_unreadable_reply(server, connect):
    server.script = lambda _: status(503)
    assert (await failure(ask(connect()))).kind == "server_error"
    assert all(request.schema for request in server.requests)
