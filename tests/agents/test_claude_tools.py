"""The Anthropic SDK's interfaces: keys, routes, caching and the tool runner. tests/models covers their failures."""

import json

import pytest

from karenina.agents import check_model
from karenina.exceptions import InputError
from karenina.models.providers import parser_url
from karenina.models.types import Meter
from karenina.schemas import ModelConfig
from karenina.schemas.messages import render_trace
from karenina.schemas.usage import Usage
from tests.support.claude import KEY, claude, open_model, results, work
from tests.support.mcp_server import adding, looping
from tests.support.model_server import Said, drop, in_turn, raw, status, text, use
from tests.support.routes import answer, fill


async def once(call, settings, meter=None):
    model = open_model(settings)
    try:
        return await call(model, meter=meter)
    finally:
        await model.close()


def with_tools(server, mcp, **settings):
    return claude(server, "claude_tool", mcp_urls_dict={"sums": mcp.url}, **settings)


async def test_cached_tokens_are_counted_and_extra_kwargs_are_reported(server):
    usage = {"input_tokens": 1, "output_tokens": 2, "cache_read_input_tokens": 30, "cache_creation_input_tokens": 400}
    server.script = lambda _: raw(json.dumps({"content": [{"type": "text", "text": "3"}], "usage": usage}))
    meter = Meter()
    reply = await once(answer, claude(server, "claude_tool", extra_kwargs={"temperature": 1, "top_p": 0.5}), meter)
    assert reply.usage == Usage(431, 2, cached_tokens=30, cache_write_tokens=400)
    [sent], [warning] = server.requests, meter.warnings
    assert (sent.body["temperature"], "top_p" in sent.body) == (0.1, False)
    assert all(word in warning for word in ("ignores", "temperature", "top_p"))


async def test_max_tokens_is_lowered_to_the_models_limit_since_it_must_be_sent(server):
    too_many = status(400, "max_tokens: 16384 > 8192, which is the maximum allowed number of output tokens")
    server.script = lambda request: too_many if request.body["max_tokens"] > 8192 else None
    await once(answer, claude(server, "claude_tool"))
    assert [request.body["max_tokens"] for request in server.requests] == [16384, 8192]


async def test_tokens_stand_in_for_the_key_of_claude_agent_sdk_only(server, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
    settings = {"id": "m", "model_name": "judge", "interface": "claude_agent_sdk"}
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "gateway")
    with pytest.raises(InputError, match="Set the environment variable ANTHROPIC_API_KEY"):
        check_model(ModelConfig(**settings | {"interface": "claude_tool"}))
    await once(fill, settings)
    for name, value in {"CLAUDE_CODE_OAUTH_TOKEN": "sk-ant-oat-dummy", "ANTHROPIC_API_KEY": KEY}.items():
        monkeypatch.setenv(name, value)
        await once(fill, settings)
    assert all(request.is_anthropic and request.schema for request in server.requests)
    assert [tuple(map(r.headers.get, ("authorization", "anthropic-beta"))) for r in server.requests] == [
        ("Bearer gateway", None),
        ("Bearer sk-ant-oat-dummy", "oauth-2025-04-20"),
        (f"Bearer {KEY}", None),
    ]


@pytest.mark.parametrize(
    ("base", "own", "used"),
    [
        ("https://api.anthropic.com", None, None),
        ("http://host:1/anthropic", None, "http://host:1/v1"),
        ("http://host:1", "http://other/api", "http://other/api"),
    ],
)
def test_where_claude_agent_sdk_judges(base, own, used):
    options = {"claude_sdk_parser_openai_base_url": own}
    settings = {"interface": "claude_agent_sdk", "anthropic_base_url": base, "extra_kwargs": options}
    assert parser_url(ModelConfig(id="m", model_name="m", **settings)) == used


async def test_the_runner_uses_the_tools_through_outages(server, mcp):
    outages = in_turn(status(529), None, drop("The sum"))
    server.script, mcp.off, meter = lambda request: outages(request) or adding(request), 10, Meter()
    tools = {"mcp_tool_filter": ["add"], "mcp_tool_description_overrides": {"add": "Sums."}}
    transcript = await work(with_tools(server, mcp, **tools), meter)
    assert (transcript.error, mcp.calls) == (None, [("add", 1, 2)])
    assert [message.text for message in transcript.messages] == ["Let me add them.", "", "The sum is 13. [ref:3]"]
    assert meter.retries == {"rate_limit": 1, "connection": 1}
    first, broken, last = meter.bought
    assert (first, broken.is_estimate, last) == (Usage(100, 50), True, Usage(100, 50))
    assert [(m.usage_metadata or {}).get("total_tokens") for m in transcript.messages] == [150, None, 150]
    last = server.requests[-1]
    assert (last.tools, last.body["temperature"], len(last.body["messages"])) == ({"add": "Sums."}, 0.1, 3)
    assert last.body["cache_control"] == last.body["system"][0]["cache_control"] == {"type": "ephemeral"}


@pytest.mark.filterwarnings("ignore:Tool .absent. not found")
async def test_failed_and_unknown_tools_are_told_to_the_model(server, mcp):
    calls = (("fail", {}), ("add", {"a": 1, "b": 1}), ("add", {"a": 2, "b": 2}), ("absent", {}))
    server.script = in_turn(Said(None, reasoning="Hm.", tool_calls=calls), text("Done."))
    transcript = await work(with_tools(server, mcp))
    assert [(r.tool_use_id[-1], r.is_error) for r in results(transcript)] == list(
        zip("0123", [True, False, False, True], strict=True)
    )
    assert [result.content for result in results(transcript)] == server.requests[1].tool_results
    assert render_trace(transcript.messages).startswith("--- Thinking ---\nHm.")


async def test_a_limit_a_timeout_and_an_outage_keep_the_trace(server, mcp):
    server.script = looping
    limited = await work(with_tools(server, mcp), max_turns=2)
    assert (limited.limit_reached, len(limited.messages), server.calls()) == (True, 4, 2)

    server.script = in_turn(Said(None, tool_calls=(("add", {"a": 1, "b": 1}), ("wait", {"seconds": 60}))))
    late = await work(with_tools(server, mcp), seconds=4)
    assert (late.finish, late.error, [result.content for result in results(late)]) == ("timeout", None, ["2"])

    server.script = lambda request: status(500) if request.tool_results else use("add", a=1, b=1)
    failed = await work(with_tools(server, mcp))
    assert (failed.error.kind, len(failed.messages)) == ("server_error", 2)
