"""Every interface from the command line. The Claude CLI and TaskEval have end-to-end tests of their own."""

import hashlib
import json
from pathlib import Path

import pytest

from tests.support.faults import on_ray
from tests.support.mcp_server import McpServer, adding, looping
from tests.support.runs import karenina, preset, rows, sums, verify_arguments

pytestmark = pytest.mark.usefixtures("folder")


@pytest.fixture
def faulty():
    running = McpServer()
    running.off = 1
    running.start()
    yield running
    running.stop()


def routes(server):
    at_endpoint = {"endpoint_base_url": server.url}
    return {
        "langchain": {"model_provider": "anthropic", "anthropic_base_url": server.url},
        "openrouter": at_endpoint,
        "openai_endpoint": at_endpoint,
        "claude_tool": {"anthropic_base_url": server.url},
        "langchain_deep_agents": {"model_provider": "openai", **at_endpoint},
    }


def test_a_tools_result_decides_the_verdict_and_a_loop_is_stopped(server, mcp, faulty, monkeypatch):
    for variable in ("ANTHROPIC_API_KEY", "OPENROUTER_API_KEY"):
        monkeypatch.setenv(variable, "dummy")
    sums(1, "sums.jsonld")
    limit = {"agent_middleware": {"limits": {"model_call_limit": 3}}}
    answerers = [
        {"id": name, "model_name": name, "interface": interface, "mcp_urls_dict": {"sums": tools.url}, **route, **limit}
        for interface, route in routes(server).items()
        for name, tools in (("right", mcp), ("misled", faulty), ("looping", mcp))
    ]
    preset(server, answerers)
    server.script = lambda request: (looping if request.model == "looping" else adding)(request)
    karenina(*verify_arguments(*on_ray(4)))

    found = {
        (row["metadata"]["answering"]["interface"], row["metadata"]["answering"]["model_name"]): row for row in rows()
    }
    for interface in routes(server):
        right, misled, looped = (found[interface, name] for name in ("right", "misled", "looping"))
        assert [row["template"]["verify_result"] for row in (right, misled, looped)] == [True, False, False], interface
        assert misled["template"]["parsed_llm_response"] == {"total": 2}
        assert right["template"]["agent_metrics"]["tool_call_counts"] == {"add": 1}
        assert right["template"]["usage_metadata"]["answer_generation"]["input_tokens"] == 200
        assert right["template"]["answering_mcp_servers"] == ["sums"]
        failure, trace = looped["metadata"]["failure"], looped["template"]["raw_llm_response"]
        assert (failure["category"], failure["stage"]) == ("recursion_limit", "RecursionLimitAutoFail")
        assert looped["template"]["recursion_limit_reached"]
        assert (trace.count("--- Tool Message"), trace.splitlines()[-1][:7]) == (3, "[Note: ")
    assert server.calls("looping") == 3 * len(routes(server))


@pytest.mark.parametrize(
    ("flag", "total"), [("--use-full-trace-for-template", 1), ("--use-final-message-for-template", 0)]
)
def test_a_manual_trace_is_read_whole_or_by_its_final_message(server, flag, total):
    sums(1, "sums.jsonld")
    preset(server)
    trace = "--- Tool Message (call_id: 1) ---\nThe sum is 1\n\n--- AI Message ---\nSee above."
    Path("traces.json").write_text(json.dumps({hashlib.md5(b"What is 0 plus 1?").hexdigest(): trace}))
    karenina(*verify_arguments("--interface", "manual", "--manual-traces", "traces.json", flag))
    assert rows()[0]["template"]["parsed_llm_response"] == {"total": total}
