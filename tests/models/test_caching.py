"""Which of a judge's prompts are marked for a provider's cache."""

import json

from karenina.models.types import Meter, Request
from karenina.schemas.messages import Message
from tests.support.model_server import status
from tests.support.routes import SCHEMA, on

LONG = "Grade it with care. " * 300


async def marks(server, model, *calls):
    """For each call, with its instructions and its question: whether they were marked, and whether the rest was not."""
    for instructions, question in calls:
        request = Request([Message.system(instructions), Message.user("Well?")], SCHEMA, subject=question)
        await model.call(request, Meter(), "parsing")
    bodies = [json.dumps(seen.body) for seen in server.requests[-len(calls) :]]
    return [("cache_control" in body or "cache_breakpoint" in body, "prompt_cache_options" in body) for body in bodies]


@on("anthropic", "claude")
async def test_anthropic_caches_only_long_instructions_that_questions_share(server, connect):
    model, no, yes = connect(), (False, False), (True, False)
    assert await marks(server, model, *((LONG, question) for question in "aabcd")) == [no, no, no, yes, yes]
    assert await marks(server, model, *((LONG + question, question) for question in "aaaabc")) == [no] * 6
    assert await marks(server, model, *(("Grade it.", question) for question in "abcd")) == [no] * 4


@on("openai")
async def test_openai_is_told_not_to_write_what_would_never_be_read(server, connect):
    calls = [(LONG, question) for question in "abc"]
    charged = connect(model_name="gpt-6-luna")
    assert await marks(server, charged, *calls, ("Grade it.", "d")) == [(False, True)] * 2 + [
        (True, True),
        (False, False),
    ]
    assert await marks(server, connect(model_name="gpt-5"), *calls) == [(False, False)] * 3
    server.script = lambda seen: (
        status(400, "Unknown: prompt_cache_options") if "cache" in json.dumps(seen.body) else None
    )
    assert await marks(server, charged, calls[0]) == [(False, False)]
