"""A scripted model server on loopback, which speaks OpenAI chat completions and Anthropic messages.

Unless `server.script` says otherwise, a model named `judge*` fills the schema from the last "The sum is N" in its
prompt, and any other answers "What is A plus B?". A name that holds "wrong" is off by one.

    server.script = lambda request: status(429, headers={"retry-after": "1"}) if request.model == "a" else None
    server.script = in_turn(drop(), text("The sum is 3."))
    server.script = lambda request: text(request.tool_results[-1]) if request.tool_results else use("add", a=1, b=2)

To order events without counting on time, keep replies back for as long as a condition holds:

    server.holds = lambda request: request.number >= 30
"""

import asyncio
import inspect
import json
import re
import threading
import time
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import pytest
from aiohttp import web

from karenina.models.model import within

INPUT_TOKENS, OUTPUT_TOKENS = 100, 50


@dataclass
class Seen:
    """A request. `number` counts from 0 in order of arrival; times are `time.time()`."""

    number: int
    path: str
    body: dict
    headers: Any
    at: float
    replied_at: float | None = None
    was_abandoned: bool = False

    @property
    def model(self):
        return self.body.get("model", "")

    @property
    def is_anthropic(self):
        return self.path.partition("?")[0].endswith("/messages")

    @property
    def prompt(self):
        """The text of every message, the system message included."""
        contents = [self.body.get("system"), *(message.get("content") for message in self.body.get("messages", ()))]
        texts = (c if isinstance(c, str) else "".join(block.get("text", "") for block in c) for c in contents if c)
        return "\n\n".join(texts)

    @property
    def tools(self):
        """The description of each tool on offer, by name."""
        offered = (tool.get("function", tool) for tool in self.body.get("tools") or ())
        return {tool["name"]: tool.get("description") for tool in offered}

    @property
    def tool_results(self):
        """The text of each tool result so far."""
        results = []
        for message in self.body.get("messages", ()):
            blocks = message["content"] if isinstance(message.get("content"), list) else []
            results += [message] if message["role"] == "tool" else [b for b in blocks if b["type"] == "tool_result"]
        contents = (result.get("content") or "" for result in results)
        return [c if isinstance(c, str) else "".join(block.get("text", "") for block in c) for c in contents]

    @property
    def schema(self):
        """The schema that the server was asked to enforce, or None."""
        openai = (self.body.get("response_format") or {}).get("json_schema")
        return (openai or (self.body.get("output_config") or {}).get("format") or {}).get("schema")


@dataclass(frozen=True)
class Said:
    """A reply in the request's own protocol. `then` is how a stream goes on after the text."""

    text: str | None
    reasoning: str | None = None
    finish: str = "stop"
    usage: bool = True
    ignore_stream: bool = False
    then: str = "finish"
    tool_calls: tuple = ()
    times: int = 1


@dataclass(frozen=True)
class Raw:
    body: bytes
    status: int = 200
    headers: dict = field(default_factory=dict)


def text(content, *, reasoning=None, finish="stop", usage=True, ignore_stream=False):
    """`content` is text, None, or data to send as JSON. `finish` is stop, length or refusal."""
    content = content if content is None or isinstance(content, str) else json.dumps(content)
    return Said(content, reasoning, finish, usage, ignore_stream)


def use(tool, saying=None, /, **arguments):
    """A call to a tool."""
    return Said(saying, tool_calls=((tool, arguments),))


def misuse(tool, arguments):
    """A call whose arguments are this text, JSON or not. Only OpenAI's protocol can carry one."""
    return Said(None, tool_calls=((tool, arguments),))


def cut_off(content):
    """A reply that ran into its token limit."""
    return Said(content, finish="length")


def status(code, body=None, headers=None):
    """An error. `body` is its message, or the whole JSON body."""
    if body is None or isinstance(body, str):
        body = {"type": "error", "error": {"message": body or "scripted failure"}}
    return raw(json.dumps(body), status=code, headers=headers)


def raw(body, *, status=200, content_type="application/json", headers=None):
    return Raw(
        body.encode() if isinstance(body, str) else body, status, {"content-type": content_type, **(headers or {})}
    )


def drop(after=None):
    """Cut the connection: at once, or after streaming some text."""
    return Said(after, then="drop")


def hang(after=None):
    """Say no more: from the start, or after streaming some text."""
    return Said(after, then="hang")


def drip(piece, times):
    """Stream a piece of text ten times a second."""
    return Said(piece, then="drip", times=times)


def unfinished(after):
    """End a stream cleanly, but without saying that the reply is whole."""
    return Said(after, then="end")


def in_turn(*replies):
    """A script that gives these replies in order, and the default after them."""
    waiting = iter(replies)
    return lambda request: next(waiting, None)


class ModelServer:
    def __init__(self):
        self.requests = []
        self.in_flight = 0
        self.peak = Counter()
        self.peak_overall = 0
        self.latency = 0.0
        self.script = self.holds = None
        self.hangs = 0
        self.context_sizes = {}
        self._busy = Counter()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def calls(self, model=None):
        return sum(model in (None, request.model) for request in list(self.requests))

    def __enter__(self):
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._stop(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def routes(self, app):
        app.router.add_get("/v1/models", self._list_models)

    async def _start(self):
        app = web.Application(client_max_size=2**28)
        self.routes(app)
        app.router.add_post("/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=2048).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    async def _stop(self):
        await self._runner.cleanup()
        leftovers = asyncio.all_tasks() - {asyncio.current_task()}
        for task in leftovers:
            task.cancel()
        await asyncio.gather(*leftovers, return_exceptions=True)

    async def _list_models(self, http):
        """As vLLM lists them. It is not among `requests`."""
        return web.json_response({"data": [{"id": name, "max_model_len": n} for name, n in self.context_sizes.items()]})

    async def _handle(self, http):
        body = json.loads(await http.read())
        request = Seen(len(self.requests), http.path_qs, body, http.headers, time.time())
        self.requests.append(request)
        self._count(request.model, 1)
        try:
            reply = self.script(request) if self.script else None
            reply = await reply if inspect.isawaitable(reply) else reply
            while (holds := self.holds) and holds(request):
                await asyncio.sleep(0.01)
            if self.latency:
                await asyncio.sleep(self.latency)
            response = await _respond(http, request, reply := reply or default_reply(request))
            if isinstance(reply, Said) and reply.then == "hang":
                self.hangs += 1
                await asyncio.Event().wait()
            return response
        except asyncio.CancelledError:
            request.was_abandoned = True
            raise
        finally:
            request.replied_at = time.time()
            self._count(request.model, -1)

    def _count(self, model, change):
        self.in_flight += change
        self._busy[model] += change
        self.peak[model] = max(self.peak[model], self._busy[model])
        self.peak_overall = max(self.peak_overall, self.in_flight)


@pytest.fixture
def server():
    with ModelServer() as running:
        yield running


@pytest.fixture
def only_hangs_time_out(server, monkeypatch):
    """A call's time starts when the server falls silent, so a short timeout is safe on a busy machine."""

    async def from_the_hang(seconds, work, heard_at):
        before, call = server.hangs, asyncio.ensure_future(work)
        while not call.done() and server.hangs == before:
            await asyncio.wait([call], timeout=0.01)
        await within(seconds, call, heard_at)

    monkeypatch.setattr("karenina.models.model.within", from_the_hang)


def default_reply(request):
    off = "wrong" in request.model
    if request.model.startswith("judge"):
        claim = int(["0", *re.findall(r"The sum is (-?\d+)", request.prompt)][-1])
        schema = request.schema or _schema_in(request.prompt)
        return text(_fill(schema, claim + off, schema))
    a, b = [(0, 0), *re.findall(r"What is (-?\d+) plus (-?\d+)\?", request.prompt)][-1]
    return text(f"The sum is {int(a) + int(b) + off}. [ref:{request.number}]")


def _schema_in(prompt):
    found = re.search(r"schema:\n(\{.*)", prompt)
    return json.loads(found[1]) if found else {}


def _fill(schema, claim, root):
    if "$ref" in schema:
        return _fill(root["$defs"][schema["$ref"].rpartition("/")[2]], claim, root)
    if "anyOf" in schema:
        return _fill(schema["anyOf"][0], claim, root)
    if "enum" in schema:
        return schema["enum"][0]
    if schema.get("type", "object") == "object":
        return {name: _fill(part, claim, root) for name, part in schema.get("properties", {}).items()}
    return {"integer": claim, "number": claim, "string": str(claim), "boolean": True, "array": []}.get(schema["type"])


async def _respond(http, request, reply):
    if isinstance(reply, Raw):
        return web.Response(body=reply.body, status=reply.status, headers=reply.headers)
    streams = request.body.get("stream") and not reply.ignore_stream
    if reply.then == "finish" and not streams:
        return web.json_response((_anthropic_whole if request.is_anthropic else _openai_whole)(request, reply))
    opening, ending = (_anthropic_events if request.is_anthropic else _openai_events)(request, reply)
    if reply.then == "finish":
        return web.Response(text="".join(opening + ending), content_type="text/event-stream")
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    if streams and reply.text is not None:
        await response.prepare(http)
        await response.write("".join(opening).encode())
    if reply.then == "drip":
        for _ in range(reply.times - 1):
            await asyncio.sleep(0.1)
            await response.write(
                "".join(event for event in opening if "_start" not in event and "_stop" not in event).encode()
            )
        await response.write("".join(ending).encode())
    if reply.then == "drop":
        http.transport.close()
    return response


def _halves(content):
    return [half for half in (content[: len(content) // 2], content[len(content) // 2 :]) if half] if content else []


def _openai_whole(request, reply):
    message = {"role": "assistant", "content": reply.text, "reasoning": reply.reasoning}
    finish = {"refusal": "content_filter"}.get(reply.finish, reply.finish)
    for index, (name, arguments) in enumerate(reply.tool_calls):
        call = {"index": index, "id": f"call_{request.number}_{index}", "type": "function"}
        written = arguments if isinstance(arguments, str) else json.dumps(arguments)
        message.setdefault("tool_calls", []).append(call | {"function": {"name": name, "arguments": written}})
        finish = "tool_calls"
    usage = {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS, "total_tokens": 150}
    return {
        "id": f"chatcmpl-{request.number}",
        "object": "chat.completion",
        "created": 0,
        "model": request.model,
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        "usage": usage if reply.usage else None,
    }


def _openai_events(request, reply):
    whole = _openai_whole(request, reply)

    def event(*choices, usage=None):
        chunk = {**whole, "object": "chat.completion.chunk", "choices": choices, "usage": usage}
        return f"data: {json.dumps(chunk)}\n\n"

    deltas = [{"role": "assistant", "content": None}]
    deltas += [{"reasoning": half} for half in _halves(reply.reasoning)]
    deltas += [{"content": half} for half in _halves(reply.text)]
    deltas += [{"tool_calls": [call]} for call in whole["choices"][0]["message"].get("tool_calls", ())]
    ending = [event({"index": 0, "delta": {}, "finish_reason": whole["choices"][0]["finish_reason"]})]
    if reply.usage and request.body.get("stream_options", {}).get("include_usage"):
        ending.append(event(usage=whole["usage"]))
    return [event({"index": 0, "delta": delta}) for delta in deltas], [*ending, "data: [DONE]\n\n"]


def _anthropic_whole(request, reply):
    thinking = [{"type": "thinking", "thinking": reply.reasoning, "signature": ""}] if reply.reasoning else []
    calls = [
        {"type": "tool_use", "id": f"toolu_{request.number}_{index}", "name": name, "input": arguments}
        for index, (name, arguments) in enumerate(reply.tool_calls)
    ]
    return {
        "id": f"msg_{request.number}",
        "type": "message",
        "role": "assistant",
        "model": request.model,
        "content": thinking + ([{"type": "text", "text": reply.text}] if reply.text else []) + calls,
        "stop_reason": {"stop": "tool_use" if calls else "end_turn", "length": "max_tokens"}.get(
            reply.finish, reply.finish
        ),
        "usage": {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS},
    }


def _anthropic_events(request, reply):
    whole = _anthropic_whole(request, reply)

    def event(name, **data):
        return f"event: {name}\ndata: {json.dumps({'type': name, **data})}\n\n"

    opening = [event("message_start", message={**whole, "content": [], "stop_reason": None})]
    for index, block in enumerate(whole["content"]):
        kind = block["type"]
        if kind == "tool_use":
            empty, deltas = {"input": {}}, [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
        else:
            empty, deltas = {kind: ""}, [{"type": f"{kind}_delta", kind: half} for half in _halves(block[kind])]
        opening.append(event("content_block_start", index=index, content_block=block | empty))
        opening += [event("content_block_delta", index=index, delta=delta) for delta in deltas]
        opening.append(event("content_block_stop", index=index))
    ending = event("message_delta", delta={"stop_reason": whole["stop_reason"]}, usage=whole["usage"])
    return opening, [ending, event("message_stop")]
