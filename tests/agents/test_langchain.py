import asyncio
import json

import pytest

from karenina.exceptions import VerificationBatchError
from tests.support.mcp_server import adding, looping
from tests.support.model_server import Said, hang, in_turn, misuse, raw, status, text, use
from tests.support.routes import KEY, ROUTES, on
from tests.support.runs import config, model, sums

pytestmark = pytest.mark.usefixtures("folder")
PENDING = "1 of 1 triples are pending"


@pytest.fixture
def ask(server, mcp):
    """The row of an agent that is asked for 0 plus 1. `replies` come first, and then `script` takes over."""

    def run(*replies, script=adding, **settings):
        first = in_turn(*replies)
        server.script = lambda request: None if request.model == "judge" else first(request) or script(request)
        agent = model(server, "agent", mcp_urls_dict={"sums": mcp.url}) | settings
        (row,) = sums(1).run_verification(config(server, [agent], engine="inline", max_requeue_count=1)).results
        return row

    return run


def sent(server, name="agent"):
    return [request for request in server.requests if request.model == name]


def steps(row):
    return [message for message in row.template.trace_messages if message["role"] in ("assistant", "tool")]


def results(row):
    return [(step["content"], step["tool_result"]["is_error"]) for step in steps(row) if step["role"] == "tool"]


@on("endpoint", "openrouter", "openai", "anthropic")
def test_the_tool_decides_the_verdict(ask, server, mcp, route):
    thinking = Said("<think>Or guess?</think>Adding.", "Use the tool.", tool_calls=(("add", {"a": 0, "b": 1}),))
    row = ask(
        thinking,
        **ROUTES[route],
        endpoint_api_key=KEY,
        mcp_tool_filter=["add", "wait"],
        mcp_tool_description_overrides={"add": "Sums."},
    )
    assert row.template.verify_result
    assert sent(server)[0].tools == {"add": "Sums.", "wait": "Waits."}
    assert KEY in sent(server)[0].headers.get("x-api-key", "") + sent(server)[0].headers.get("authorization", "")
    call, result, _ = steps(row)
    assert (call["content"], call["thinking"]["thinking"]) == ("Adding.", "Use the tool.\n\nOr guess?")
    assert (result["content"], result["tool_result"]["tool_use_id"]) == ("1", call["tool_calls"][0]["id"])
    assert call["usage_metadata"]["total_tokens"] == 150
    assert row.template.usage_metadata["answer_generation"]["total_tokens"] == 300
    mcp.off = 1
    assert ask(**ROUTES[route], endpoint_api_key=KEY).metadata.failure.category == "content"


@on("endpoint", "openrouter")
def test_settings_mean_what_they_do_without_tools(ask, server, route, monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "OPENROUTER_API_KEY"):
        monkeypatch.setenv(name, name.lower())
    extra = {"top_k": 5, "reasoning": {"effort": "low"}, "model_kwargs": {"top_a": 1}, "extra_body": {"min_p": 0.1}}
    extra |= {"default_headers": {"X-Title": "sums"}, "base_url": f"{server.url}/v1?version=2"}
    settings = ROUTES[route] | {"model_name": "gpt-5-pro", "extra_kwargs": extra}
    ask(text("The sum is 1."), **settings)
    ask(text("The sum is 1."), **settings, mcp_urls_dict=None)

    def meaning(request):
        names = ("authorization", "x-title", "openai-organization", "openai-project")
        body = {name: value for name, value in request.body.items() if not name.startswith(("stream", "tools"))}
        return request.path, body, [request.headers.get(name) for name in names]

    with_tools, plain = map(meaning, sent(server, "gpt-5-pro"))
    assert with_tools == plain


def test_reasoning_goes_back_with_the_call_that_it_led_to(ask, server):
    call = {"id": "", "type": "function", "function": {"name": "add", "arguments": '{"a": 0, "b": 1}'}}
    message = {"role": "assistant", "tool_calls": [call], "reasoning_details": [{"data": "signed"}]}
    assert ask(raw(json.dumps({"choices": [{"message": message}]}))).template.verify_result
    assert sent(server)[1].body["messages"][-2]["reasoning_details"] == [{"data": "signed"}]


def test_bad_calls_are_told_to_the_model(ask, mcp):
    bad = misuse("add", '{"a": 0, "b'), misuse("add", "[0, 1]"), use("subtract"), use("add", a="x", config=1)
    row = ask(*bad, use("add", a=0, b=1), agent_middleware={"tool_retry": {"max_retries": 0}})
    assert row.template.verify_result
    assert [is_error for _, is_error in results(row)] == [True, True, True, True, False]
    assert results(row)[0][0].endswith('{"a": 0, "b')
    assert mcp.calls == [("add", 0, 1)]


def test_a_failed_tool_is_retried(ask, server, mcp):
    retry = {"max_retries": 2, "initial_delay": 0}
    row = ask(use("fail"), use("add", a=0, b=1), agent_middleware={"tool_retry": retry})
    assert row.template.verify_result
    assert mcp.calls.count(("fail",)) == 3
    assert results(row) == [(sent(server)[1].tool_results[0], True), ("1", False)]
    row = ask(use("fail"), agent_middleware={"tool_retry": retry | {"on_failure": "raise"}})
    assert 'the tool "fail" failed' in row.metadata.failure.reason
    assert "out of order" in row.template.raw_llm_response


@pytest.mark.parametrize(
    ("limits", "turns", "calls"),
    [({}, 25, 25), ({"model_call_limit": 0}, 0, 0), ({"tool_call_limit": 2}, 3, 2)],
)
def test_a_looping_agent_stops_at_its_limit(ask, server, mcp, limits, turns, calls):
    row = ask(script=looping, agent_middleware={"limits": limits})
    assert (row.metadata.failure.category, row.template.recursion_limit_reached) == ("recursion_limit", True)
    assert (server.calls("agent"), len(mcp.calls), len(steps(row))) == (turns, calls, turns + calls)


def test_an_agent_may_go_on_without_tools(ask, mcp):
    limits = {"tool_call_limit": 1, "exit_behavior": "continue"}
    row = ask(use("add", a=0, b=1), use("add", a=2, b=3), text("The sum is 1."), agent_middleware={"limits": limits})
    assert row.template.verify_result
    assert not row.template.recursion_limit_reached
    assert ([is_error for _, is_error in results(row)], len(mcp.calls)) == ([False, True], 1)


@pytest.mark.parametrize(
    ("summarization", "settings", "listed", "writer"),
    [
        ({"trigger_tokens": 900, "model": "openai:brief"}, {}, None, "brief"),
        ({"trigger_fraction": 0.1, "keep_messages": 0}, {"max_context_tokens": 9000}, 10**6, "agent"),
        ({"trigger_fraction": 0.1}, {}, 9000, "agent"),
        ({"trigger_fraction": 0.1}, {}, None, None),
        ({"trigger_tokens": 900, "enabled": False}, {}, None, None),
    ],
)
def test_summaries_are_paid_for_and_leave_the_trace_whole(ask, server, summarization, settings, listed, writer):
    server.context_sizes = {"agent": listed}
    middleware = {"summarization": {"keep_messages": 2} | summarization, "limits": {"model_call_limit": 2}}
    row = ask(
        use("add", "word " * 800, a=0, b=1),
        script=lambda request: text("The sum is 1." if request.tools else "In brief."),
        agent_middleware=middleware,
        **settings,
    )
    *calls, _ = server.requests
    assert row.template.verify_result
    assert [request.model for request in calls if not request.tools] == ([writer] if writer else [])
    assert ("In brief." in calls[-1].prompt, "plus 1?" in calls[-1].prompt) == (bool(writer), not writer)
    assert [step["content"][:4] for step in steps(row)] == ["word", "1", "The "]
    assert row.template.usage_metadata["answer_generation"]["total_tokens"] == 150 * len(calls)


def test_prompt_caching(ask, server):
    def marks(**caching):
        ask(**ROUTES["anthropic"], agent_middleware={"prompt_caching": caching})
        return [request.body["tools"][-1].get("cache_control", {}).get("ttl") for request in sent(server)[-2:]]

    assert marks() == ["5m", "5m"]
    assert marks(ttl="1h", min_messages_to_cache=3) == [None, "1h"]
    assert marks(enabled=False) == [None, None]
    assert "prompt_caching" in str(ask(agent_middleware={"prompt_caching": {"ttl": "1h"}}).metadata.warnings)
    with pytest.raises(VerificationBatchError, match="prompt_caching works only"):
        ask(agent_middleware={"prompt_caching": {"unsupported_model_behavior": "raise"}})


def test_refusals_and_passing_faults_cost_no_turn(ask, server):
    inside = raw('{"error": {"code": 502, "message": "upstream"}}')
    middleware = {"limits": {"model_call_limit": 2}, "model_retry": {"initial_delay": 0}}
    row = ask(status(400, "temperature is not supported"), status(503), inside, agent_middleware=middleware)
    assert row.template.verify_result
    assert ["temperature" in request.body for request in sent(server)] == [True, False, False, False, False]


@pytest.mark.parametrize(
    ("retry", "tries", "category"),
    [(None, 3, "server_error"), ({"on_failure": "raise"}, 2, "server_error"), ({}, 2, "connection")],
)
def test_an_outage_leaves_the_row_pending_with_its_trace(ask, server, mcp, caplog, retry, tries, category):
    middleware = None if retry is None else {"model_retry": {"max_retries": 1, "initial_delay": 0} | retry}
    row = ask(
        script=lambda request: status(500) if request.tool_results else adding(request), agent_middleware=middleware
    )
    assert (row.metadata.failure.category, PENDING in caplog.text) == (category, True)
    assert results(row) == [("1", False)]
    assert (server.calls("agent"), server.calls("judge")) == ((1 + tries) * len(mcp.calls), 0)


def test_a_timeout_keeps_the_trace(ask):
    row = ask(use("add", a=0, b=1), use("wait", seconds=60), agent_timeout=3)
    assert row.template.response_timeout_partial
    assert results(row) == [("1", False)]
    assert not row.template.verify_result


def test_a_request_that_hangs_is_an_outage_and_not_the_agents_time(ask):
    row = ask(use("add", a=0, b=1), hang(), text("The sum is 1."), agent_timeout=3, request_timeout=3.5)
    assert (row.outcome, row.metadata.retry_counts["timeout"]["used"]) == ("passed", 1)


def test_a_server_that_dies_or_is_down_leaves_the_row_pending(ask, server, mcp, caplog):
    async def kill_the_server(request):
        await asyncio.to_thread(mcp.stop)
        return adding(request)

    for runs in (1, 2):
        failure = ask(script=kill_the_server).metadata.failure
        assert (failure.category, caplog.text.count(PENDING)) == ("connection", runs)
        assert 'the MCP server "sums" cannot be reached' in failure.reason
        assert server.calls() == 1


def test_a_gateway_that_loses_its_server_is_an_outage(ask, server, mcp, caplog):
    async def gateway(request):
        return 502 if server.requests else None

    mcp.gateway = gateway
    assert "cannot be reached: HTTP 502" in ask().metadata.failure.reason
    assert (PENDING in caplog.text, server.calls()) == (True, 1)


def test_a_server_that_hangs_at_the_end_costs_no_answer(ask, mcp):
    methods = []

    async def gateway(request):
        methods.append(request.method)
        if request.method == "DELETE":
            await asyncio.Event().wait()
        # Only the older protocol has sessions to end.
        return 400 if request.headers.get("mcp-protocol-version", "") >= "2026" else None

    mcp.gateway = gateway
    assert ask(mcp_http_timeout=2).template.verify_result
    assert "DELETE" in methods


def test_a_mistyped_filter_stops_the_model_before_any_call(ask, server):
    with pytest.raises(VerificationBatchError, match=r"mcp_tool_filter names .*ad"):
        ask(mcp_tool_filter=["ad"])
    assert not server.requests
