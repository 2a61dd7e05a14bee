"""The server that the Claude CLI takes for the API, so that each of its calls is a turn and it never holds the key."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from aiohttp import web

from karenina.adapters.agents.session import Session, SessionOverError
from karenina.adapters.claude.messages import Json, as_stream, traced
from karenina.adapters.claude.transport import ClaudeTransport
from karenina.schemas.messages import Message, ToolUseContent

_LARGEST_REQUEST = 64 * 2**20
_PASSED_ON = ("anthropic-", "x-app", "x-claude-", "user-agent")
_REPORT_SECONDS = 5


class Relay:
    """It also keeps the trace: replies as the model gave them, in the order in which the CLI reports them."""

    def __init__(self, session: Session, transport: ClaudeTransport, names: dict[str, str]) -> None:
        self.token = secrets.token_urlsafe(32)
        self.is_waiting = False
        self._session, self._transport, self._names = session, transport, names
        self._unreported: tuple[str, Message] | None = None
        self._awaited: set[str] = set()
        self._reports = asyncio.Event()

    @asynccontextmanager
    async def listening(self) -> AsyncIterator[str]:
        """Gives its URL."""
        app = web.Application(client_max_size=_LARGEST_REQUEST)
        app.router.add_post("/v1/messages", self._handle)
        runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.01)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            yield f"http://127.0.0.1:{runner.addresses[0][1]}"
        finally:
            await runner.cleanup()
            # The CLI keeps quiet about a last reply that is empty.
            if self._unreported and not self._session.is_over:
                self._session.record(self._unreported[1])

    def report_reply(self, message_id: str | None) -> None:
        """The CLI reports a reply block by block, makes some up itself, and leaves out its summaries."""
        if self._unreported and self._unreported[0] == message_id:
            self._session.record(self._unreported[1])
            self._unreported = None

    def report_result(self, call_id: str, text: str, is_error: bool) -> None:
        if not self._session.is_over:
            self._session.record(Message.tool_result(call_id, text, is_error))
        self._awaited.discard(call_id)
        self._reports.set()

    async def _handle(self, request: web.Request) -> web.Response:
        offered = request.headers.get("x-api-key", "")
        if not (offered.isascii() and secrets.compare_digest(offered, self.token)):
            raise web.HTTPUnauthorized
        body = await request.json()
        headers = {name.lower(): text for name, text in request.headers.items() if name.lower().startswith(_PASSED_ON)}
        await self._catch_up()
        try:
            message = await self._turn(body, headers)
        except SessionOverError:
            raise web.HTTPBadRequest from None
        if body.get("stream"):
            return web.Response(text=as_stream(message), content_type="text/event-stream")
        return web.json_response(message)

    async def _catch_up(self) -> None:
        """A request can overtake the CLI's report of its tools' results, and this turn may end the session."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_REPORT_SECONDS):
                while self._awaited:
                    self._reports.clear()
                    await self._reports.wait()

    async def _turn(self, body: Json, headers: dict[str, str]) -> Json:
        # The CLI would ask again after a refusal, perhaps of another model, but the refusal is this model's answer.
        if self._session.transcript.finish == "refusal":
            raise SessionOverError
        self.is_waiting = True
        message = await self._session.turn(lambda _, draft: self._transport.exchange(body, draft, headers))
        self.is_waiting = False
        said = traced(message, self._names)
        self._unreported = (message.setdefault("id", f"msg_{self._session.turns}"), said)
        self._awaited = {call.id for call in said.blocks(ToolUseContent)}
        return message
