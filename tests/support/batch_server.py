"""A model server that also takes batches, as OpenAI's and Anthropic's SDKs describe them.

Each line is answered as the same request would be directly. What the server sends is checked against the SDKs' types.
"""

import asyncio
import json
import random
import re
import time
from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime

import pytest
from aiohttp import web
from anthropic.types.messages import MessageBatch
from openai.types import Batch, FileObject

from tests.support.model_server import ModelServer, Raw, Seen, _anthropic_whole, _openai_whole, default_reply

PAGE = 2


@dataclass
class Job:
    """`done` is how many of its lines are run before it ends as `ending`."""

    id: str
    is_anthropic: bool
    lines: list
    file: str | None = None
    metadata: dict | None = None
    ending: str = "completed"
    done: int | None = None
    created_at: float = field(default_factory=time.time)
    results: list | None = None
    errors: dict | None = None


class BatchServer(ModelServer):
    def __init__(self):
        super().__init__()
        self.jobs, self.files, self.batched = [], {}, []
        self.is_slow = False
        """While it is set, no batch ends unless it is cancelled."""
        self.on_job = lambda job: None
        self.at = {}
        """What to call at a step, once. It may return the response, or "drop" to break the connection."""
        self.queue_limit = None
        self.edits = []
        """What happens to the lines of each download in turn."""

    def bought(self):
        """How often each prompt was answered, directly or in a batch."""
        return Counter((seen.model, json.dumps(seen.body["messages"])) for seen in [*self.requests, *self.batched])

    def routes(self, app):
        for method, path, handler in (
            ("POST", "files", self._upload),
            ("GET", "files/{id}/content", self._download),
            ("GET", "messages/batches/{id}/results", self._download),
            *(
                (method, f"{base}{rest}", handler)
                for base in ("batches", "messages/batches")
                for method, rest, handler in (
                    ("POST", "", self._create),
                    ("GET", "", self._list),
                    ("GET", "/{id}", self._poll),
                    ("POST", "/{id}/cancel", self._cancel),
                )
            ),
        ):
            app.router.add_route(method, f"/v1/{path}", handler)

    async def _step(self, name, http):
        if (action := self.at.pop(name, None)) and (outcome := action()) == "drop":
            http.transport.abort()
            raise asyncio.CancelledError
        if action and isinstance(outcome, web.HTTPException):
            raise outcome

    async def _upload(self, http):
        form = await http.post()
        await self._step("before upload", http)
        self.files[name := f"file-{len(self.files)}"] = data = form["file"].file.read()
        await self._step("after upload", http)
        made = {
            "id": name,
            "bytes": len(data),
            "created_at": 1,
            "filename": "f",
            "object": "file",
            "status": "uploaded",
        }
        return web.json_response(FileObject(**made, purpose=form["purpose"]).to_dict())

    async def _create(self, http):
        body, is_anthropic = json.loads(await http.read()), "messages" in http.path
        await self._step("before creation", http)
        lines = (
            body["requests"] if is_anthropic else list(map(json.loads, self.files[body["input_file_id"]].splitlines()))
        )
        assert len({line["custom_id"] for line in lines}) == len(lines)
        for line in lines:
            assert re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", line["custom_id"])
            assert not line["params" if is_anthropic else "body"].keys() & {"stream", "stream_options"}
        job = Job(f"batch_{len(self.jobs)}", is_anthropic, lines, body.get("input_file_id"), body.get("metadata"))
        queued = sum(len(other.lines) for other in self.jobs if other.results is None)
        if self.queue_limit and queued + len(lines) > self.queue_limit:
            error = {"code": "token_limit_exceeded", "message": "Enqueued token limit reached.", "line": None}
            job.ending, job.results, job.errors = "failed", [], {"object": "list", "data": [error]}
        self.jobs.append(job)
        self.on_job(job)
        await self._step("after creation", http)
        return web.json_response(self._shown(job))

    def _job(self, http):
        name = http.match_info["id"].partition("-")[0]
        if job := next((job for job in self.jobs if job.id == name), None):
            return job
        raise web.HTTPNotFound

    async def _poll(self, http):
        await self._step("polling", http)
        if (job := self._job(http)).results is None and not self.is_slow:
            self._end(job)
        return web.json_response(self._shown(job))

    async def _cancel(self, http):
        job = self._job(http)
        job.ending, job.done = "cancelled", len(job.lines) // 2
        self._end(job)
        return web.json_response(self._shown(job))

    async def _list(self, http):
        jobs = [job for job in self.jobs[::-1] if job.is_anthropic == ("messages" in http.path)]
        after = http.query.get("after") or http.query.get("after_id")
        rest = jobs[[job.id for job in jobs].index(after) + 1 :] if after else jobs
        for job in rest[:PAGE] if not self.is_slow else ():
            self._end(job) if job.results is None else None
        ends = {"first_id": rest[0].id, "last_id": rest[:PAGE][-1].id} if rest else {}
        return web.json_response({"data": list(map(self._shown, rest[:PAGE])), "has_more": len(rest) > PAGE, **ends})

    def _end(self, job):
        job.results = [self._result(job, line, job.done is None or at < job.done) for at, line in enumerate(job.lines)]
        random.Random(1).shuffle(job.results)

    def _result(self, job, line, is_run):
        """Whether the line succeeded, and its result."""
        known = {"custom_id": line["custom_id"]}
        if not is_run:
            if job.is_anthropic:
                return False, known | {"result": {"type": "expired" if job.ending == "expired" else "canceled"}}
            return False, known | {"response": None, "error": {"code": f"batch_{job.ending}", "message": "Not run."}}
        path = "/v1/messages" if job.is_anthropic else line["url"]
        seen = Seen(len(self.batched), path, line["params" if job.is_anthropic else "body"], {}, time.time())
        reply = (self.script(seen) if self.script else None) or default_reply(seen)
        if isinstance(reply, Raw):
            body = json.loads(reply.body)
            if job.is_anthropic:
                return False, known | {"result": {"type": "errored", "error": body}}
            return False, known | {"response": {"status_code": reply.status, "body": body}, "error": None}
        self.batched.append(seen)
        if job.is_anthropic:
            return True, known | {"result": {"type": "succeeded", "message": _anthropic_whole(seen, reply)}}
        return True, known | {"response": {"status_code": 200, "body": _openai_whole(seen, reply)}, "error": None}

    def _shown(self, job):
        has_ended, results = job.results is not None, job.results or []
        good = sum(worked for worked, _ in results)
        if job.is_anthropic:
            counts = {"processing": len(job.lines) - len(results), "succeeded": good, "errored": len(results) - good}
            created = datetime.fromtimestamp(job.created_at, UTC)
            return MessageBatch(
                id=job.id,
                type="message_batch",
                created_at=created,
                expires_at=created,
                processing_status="ended" if has_ended else "in_progress",
                request_counts=counts | {"canceled": 0, "expired": 0},
                results_url=f"{self.url}/v1/messages/batches/{job.id}/results" if has_ended else None,
            ).to_dict(mode="json")
        return Batch(
            id=job.id,
            object="batch",
            completion_window="24h",
            created_at=int(job.created_at),
            endpoint="/v1/chat/completions",
            input_file_id=job.file,
            metadata=job.metadata,
            errors=job.errors,
            status=job.ending if has_ended else "in_progress",
            request_counts={"total": len(job.lines), "completed": good, "failed": len(results) - good},
            output_file_id=f"{job.id}-out" if good else None,
            error_file_id=f"{job.id}-errors" if good < len(results) else None,
        ).to_dict(mode="json")

    async def _download(self, http):
        job, kind = self._job(http), http.match_info["id"].partition("-")[2]
        results = [result for worked, result in job.results if not kind or worked == (kind == "out")]
        response = web.StreamResponse(headers={"content-type": "application/binary"})
        await response.prepare(http)
        lines = [json.dumps(result, ensure_ascii=False).encode() + b"\n" for result in results]
        for at, line in enumerate(self.edits.pop(0)(lines) if self.edits else lines):
            if at == len(lines) // 2 and "half-way" in self.at:
                await asyncio.sleep(0.5)
                await self._step("half-way", http)
            await response.write(line)
        return response


@pytest.fixture
def batches(monkeypatch):
    """The server, for a run in this process that does not keep it waiting."""
    monkeypatch.setattr("karenina.run.batch_sender.FIRST_WAIT_SECONDS", 0.01)
    monkeypatch.setattr("karenina.run.batch_sender.LIST_LAG_SECONDS", 0.1)
    with BatchServer() as running:
        yield running
