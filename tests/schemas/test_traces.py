import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from karenina.ports.messages import Message, Role, TextContent, ThinkingContent, ToolUseContent
from karenina.schemas.messages import (
    NoFinalMessageError,
    agent_metrics,
    final_message,
    render_trace,
    split_reasoning,
    to_trace_dicts,
)

SEARCH = ToolUseContent("a1", "search", {"q": "BCL2"})
AGENT_RUN = [
    Message.system("Be brief."),
    Message.user("What is BCL2?"),
    Message.assistant("Let me look.", [SEARCH, ToolUseContent("a2", "clock")]),
    Message.tool_result("a1", "a gene"),
    Message.tool_result("a2", "stopped", is_error=True),
    Message.assistant("A gene.", thinking="Or a protein?"),
]


def both_ways(messages):
    return [(render_trace(messages), None), (render_trace(messages), to_trace_dicts(messages))]


def test_an_agents_run_is_rendered_without_its_prompt():
    assert render_trace(AGENT_RUN) == (
        "--- AI Message ---\nLet me look.\n\nTool Calls:\n"
        "  search (call_a1)\n   Call ID: a1\n   Args: {'q': 'BCL2'}\n"
        "  clock (call_a2)\n   Call ID: a2\n\n"
        "--- Tool Message (call_id: a1) ---\na gene\n\n"
        "--- Tool Message (call_id: a2) ---\n[ERROR] stopped\n\n"
        "--- Thinking ---\nOr a protein?\n\n"
        "--- AI Message ---\nA gene."
    )


def test_messages_survive_their_stored_form():
    signed = Message(Role.ASSISTANT, [ThinkingContent("Hm.", "signed"), TextContent("Yes.")], {"input_tokens": 3})
    items = json.loads(json.dumps(to_trace_dicts([*AGENT_RUN, signed])))
    assert [Message.from_dict(item) for item in items] == [*AGENT_RUN, signed]
    assert items[3] == {
        "role": "tool",
        "content": "a gene",
        "block_index": 3,
        "tool_result": {"tool_use_id": "a1", "is_error": False},
    }


def test_a_plain_answer_is_stored_as_the_original_stores_it(samples):
    stored = json.loads((samples / "cli_results.json").read_text())["results"][0]["template"]
    messages = [Message.assistant(final_message(stored["raw_llm_response"]))]
    assert render_trace(messages) == stored["raw_llm_response"]
    assert to_trace_dicts(messages) == stored["trace_messages"]
    assert agent_metrics(messages) == stored["agent_metrics"]


@pytest.mark.parametrize(("trace", "messages"), both_ways(AGENT_RUN))
def test_the_final_message_leaves_out_reasoning_and_tools(trace, messages):
    assert final_message(trace, messages) == "A gene."


@pytest.mark.parametrize(("trace", "messages"), both_ways(AGENT_RUN[:3]))
def test_the_final_message_stops_before_tool_calls(trace, messages):
    assert final_message(trace, messages) == "Let me look."


@pytest.mark.parametrize(
    ("trace", "expected"),
    [
        (" No headers.\n", "No headers."),
        ("--- AI Message ---\nFirst\n--- Summary ---\nSecond", "First\n--- Summary ---\nSecond"),
        ("--- AI Message ---\nTool Calls:\nare costly.", "Tool Calls:\nare costly."),
        ("--- Thinking ---\r\n4?\r\n\r\n--- AI Message ---\r\n5\r\n", "5"),
        ("--- AI Message ---\n<think>4?</think>\n5", "5"),
        ("--- AI Message ---\n4?</think>5", "5"),
        ("5 \ud83d", "5 \ud83d"),
    ],
)
def test_only_known_headers_divide_a_trace(trace, expected):
    assert final_message(trace) == expected


def test_messages_are_trusted_over_an_imitated_header():
    text = "A trace looks like this:\n--- Thinking ---\nand so on"
    messages = [Message.assistant(text)]
    assert final_message(render_trace(messages), to_trace_dicts(messages)) == text


@pytest.mark.parametrize(
    ("trace", "messages", "reason"),
    [
        (" \n", None, "empty"),
        ("--- Thinking ---\nIt is 5", None, "does not end with an AI message"),
        ("<think>It is 5", None, "cut off"),
        ("<think>It is 5</think>", None, "only reasoning"),
        *[(*way, "does not end with an AI message") for way in both_ways(AGENT_RUN[:4])],
        *[(*way, "empty") for way in both_ways([Message.assistant(tool_calls=[SEARCH])])],
        *[(*way, "empty") for way in both_ways([Message.assistant(thinking="It is 5")])],
    ],
)
def test_a_trace_may_have_no_final_message(trace, messages, reason):
    with pytest.raises(NoFinalMessageError, match=reason):
        final_message(trace, messages)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" 5 ", (" 5 ", "", True)),
        ("<think>\n4?\n</think>\n\n5", ("5", "4?", True)),
        ("<think>\n\n</think>\n\n5", ("5", "", True)),
        ("<think>a</think>5 <think>b</think>apples", ("5 apples", "a\n\nb", True)),
        ("<think>a <think> b</think>5", ("5", "a <think> b", True)),
        ("4? No.</think>5", ("5", "4? No.", True)),
        ("<think>a</think>4?</think>5", ("5", "a\n\n4?", True)),
        ("use `x`</think>It is `5`", ("It is `5`", "use `x`", True)),
        ("<think>so it is 5", ("", "so it is 5", False)),
        ("5\n<think>or", ("5", "or", False)),
        ("It opens with <think> each time.", ("It opens with <think> each time.", "", True)),
        ("It ends with `</think>`.", ("It ends with `</think>`.", "", True)),
        ("Write `<think>...</think>`.", ("Write `<think>...</think>`.", "", True)),
    ],
)
def test_reasoning_is_split_from_the_answer(text, expected):
    assert split_reasoning(text) == expected


@given(st.lists(st.sampled_from(["<think>", "</think>", "\n", " ", "`", "x"])).map("".join))
def test_splitting_loses_no_words(text):
    answer, reasoning, _ = split_reasoning(text)
    assert answer.count("x") + reasoning.count("x") == text.count("x")


@given(st.text(), st.text().filter(str.strip))
def test_any_answer_is_found_again_behind_any_reasoning(thinking, answer):
    for way in both_ways([Message.assistant(answer, thinking=thinking)]):
        assert final_message(*way) == answer.strip()


def test_tool_use_is_counted():
    assert agent_metrics(AGENT_RUN) == {
        "iterations": 2,
        "limit_reached": False,
        "tool_calls": 2,
        "tools_used": ["clock", "search"],
        "tool_call_counts": {"search": 1, "clock": 1},
        "suspect_failed_tool_calls": 1,
        "suspect_failed_tools": ["clock"],
    }


@pytest.mark.parametrize(("output", "suspects"), [("NOT FOUND", 1), ("HTTP 503", 1), ("a terror of 5000 bats", 0)])
def test_suspect_results_are_found_by_whole_words(output, suspects):
    messages = [Message.assistant(tool_calls=[SEARCH]), Message.tool_result("a1", output)]
    assert agent_metrics(messages)["suspect_failed_tool_calls"] == suspects
