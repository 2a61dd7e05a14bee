"""A model server on loopback that costs next to nothing, so that a benchmark times the runner. It prints its port.

It speaks OpenAI's chat completions, and GET /stats gives its counts. A model named judge* reads the last "The sum is N"
of its prompt. Any other answers "What is A plus B?".
"""

import argparse
import asyncio
import json
import random
import re
import time
from collections import Counter

import uvloop

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--latency", type=float, default=0, help="the median seconds to a reply")
parser.add_argument("--sigma", type=float, default=0, help="their log-normal spread")
parser.add_argument("--capacity", type=int, help="calls at once for each model, beyond which it gives a 429")
parser.add_argument("--credit", type=int, help="judge calls, after which they are refused until GET /pay")
parser.add_argument("--answer-bytes", type=int, default=1000)
OPTIONS = parser.parse_args()

WORKING = ("I line the numbers up, and then I add each place in turn. " * OPTIONS.answer_bytes)[: OPTIONS.answer_bytes]
USAGE = {"prompt_tokens": 100, "completion_tokens": 50, "total_tokens": 150}
LENGTH = re.compile(rb"(?i)\r\ncontent-length: *(\d+)")
STATS = {"calls": Counter(), "statuses": Counter(), "peak_in_flight": Counter(), "busy_seconds": 0.0}
STATS |= {"first_call_at": None, "last_reply_at": None}
IN_FLIGHT, DRAWS = Counter(), random.Random(0)


def said(model, prompt):
    if model.startswith("judge"):
        total = int(["0", *re.findall(r"The sum is (\d+)", prompt)][-1])
    else:
        total = sum(map(int, [(0, 0), *re.findall(r"What is (\d+) plus (\d+)\?", prompt)][-1]))
    return f'{{"total": {total}}}' if model.startswith("judge") else f"{WORKING}\nThe sum is {total}."


def reply_to(request):
    """The content type and the body."""
    message = {"role": "assistant", "content": said(request["model"], str(request["messages"][-1]["content"]))}
    head = {"id": "reply", "created": 0, "model": request["model"], "usage": USAGE}
    if not request.get("stream"):
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        return "application/json", json.dumps(head | {"object": "chat.completion", "choices": [choice]})
    choices = [[{"index": 0, "delta": message}], [{"index": 0, "delta": {}, "finish_reason": "stop"}], []]
    head["object"] = "chat.completion.chunk"
    events = (json.dumps(head | {"choices": own, "usage": None if own else USAGE}) for own in choices)
    return "text/event-stream", "".join(f"data: {event}\n\n" for event in (*events, "[DONE]"))


class Connection(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport, self.received = transport, b""

    def data_received(self, data):
        head, is_whole, body = (received := self.received + data).partition(b"\r\n\r\n")
        if not is_whole or len(body) < int((LENGTH.search(head) or [0, 0])[1]):
            self.received = received
            return
        self.received = b""
        if head.startswith(b"POST"):
            self.take(json.loads(body))
        else:
            OPTIONS.credit = None if b" /pay " in head else OPTIONS.credit
            self.send(200, "application/json", json.dumps({"data": []} if b"/v1/" in head else STATS))

    def take(self, request):
        model = request["model"]
        STATS["first_call_at"] = STATS["first_call_at"] or time.time()
        if OPTIONS.capacity and IN_FLIGHT[model] >= OPTIONS.capacity:
            STATS["statuses"][429] += 1
            self.send(429, "application/json", '{"error": {"message": "Too many requests at once."}}')
            return
        if model == "judge" and STATS["calls"][model] == OPTIONS.credit:
            self.send(402, "application/json", '{"error": {"message": "Insufficient credits."}}')
            return
        IN_FLIGHT[model] += 1
        STATS["peak_in_flight"][model] = max(STATS["peak_in_flight"][model], IN_FLIGHT[model])
        if seconds := OPTIONS.latency and OPTIONS.latency * DRAWS.lognormvariate(0, OPTIONS.sigma):
            asyncio.get_running_loop().call_later(seconds, self.answer, request, seconds)
        else:
            self.answer(request, 0)

    def answer(self, request, seconds):
        IN_FLIGHT[request["model"]] -= 1
        STATS["calls"][request["model"]] += 1
        STATS["statuses"][200] += 1
        STATS["busy_seconds"] += seconds
        STATS["last_reply_at"] = time.time()
        self.send(200, *reply_to(request))

    def send(self, status, kind, body):
        if not self.transport.is_closing():
            head = f"HTTP/1.1 {status} -\r\ncontent-type: {kind}\r\ncontent-length: {len(body)}\r\n\r\n"
            self.transport.write((head + body).encode())


async def serve():
    server = await asyncio.get_running_loop().create_server(Connection, "127.0.0.1", 0, backlog=4096)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


uvloop.run(serve())
