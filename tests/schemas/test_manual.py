import pickle

import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage

from karenina.adapters.manual import ManualTraceError, ManualTraces
from karenina.encoding import md5_hex
from karenina.ports.messages import Message, ToolUseContent
from karenina.schemas.recorded import ManualTrace

QUESTION = "What is 2 plus 3?"
HASH = md5_hex(QUESTION)
BENCHMARK = [{"id": "my-own-id", "question": QUESTION}]


@pytest.mark.parametrize(("name", "map_to_id"), [(HASH, False), (HASH.upper(), False), (QUESTION, True)])
def test_text_is_kept_verbatim_whatever_the_questions_id(name, map_to_id):
    traces = ManualTraces(BENCHMARK)
    traces.register_trace(name, " Five \ud83d\n", map_to_id=map_to_id)
    assert pickle.loads(pickle.dumps(traces)).get(QUESTION) == ManualTrace(" Five \ud83d\n")
    assert traces.get("Another question?") is None


def test_traces_belong_to_one_object():
    first, second = ManualTraces(), ManualTraces()
    first.register_trace(QUESTION, "5", map_to_id=True)
    assert (first.get(QUESTION).text, second.get(QUESTION)) == ("5", None)


def test_langchain_messages_are_read_like_our_own():
    ours, theirs = ManualTraces(), ManualTraces()
    ours.register_trace(
        HASH,
        [
            Message.system("Add."),
            Message.user(QUESTION),
            Message.assistant(tool_calls=[ToolUseContent("c1", "add", {"a": 2})]),
            Message.tool_result("c1", "b?", is_error=True),
            Message.assistant("5", thinking="By hand, then."),
        ],
    )
    theirs.register_trace(
        HASH,
        [
            SystemMessage("Add."),
            HumanMessage(QUESTION),
            AIMessage("", tool_calls=[{"id": "c1", "name": "add", "args": {"a": 2}}]),
            ToolMessage("b?", tool_call_id="c1", status="error"),
            AIMessage([{"type": "thinking", "thinking": "By hand, then."}, {"type": "text", "text": "5"}]),
        ],
    )
    trace = theirs.get(QUESTION)
    assert trace == ours.get(QUESTION)
    assert trace.text.endswith("--- AI Message ---\n5")
    assert trace.metrics["suspect_failed_tools"] == ["add"]


@pytest.mark.parametrize(
    ("name", "trace", "message"),
    [
        (QUESTION, "5", "not a question hash"),
        (HASH[:-1], "5", "not a question hash"),
        (HASH, " \n", "blank"),
        (HASH, [], "blank"),
        (HASH, [Message.user(QUESTION)], "blank"),
        (HASH, 5, "should be text or a list"),
        (HASH, ["5"], "holds a str"),
    ],
)
def test_one_bad_trace_registers_nothing(name, trace, message):
    traces = ManualTraces()
    with pytest.raises(ManualTraceError, match=message):
        traces.register_traces({md5_hex("Fine?"): "Yes.", name: trace})
    assert traces.get("Fine?") is None


def test_an_unknown_question_is_refused():
    with pytest.raises(ValueError, match="no question 'What is 2 plus 4"):
        ManualTraces(BENCHMARK).register_trace("What is 2 plus 4?", "6", map_to_id=True)
