"""A real MCP server on loopback, and scripts for models that use it."""

import asyncio
import re
import socket
import threading

import pytest

from tests.support.model_server import text, use
from tests.support.runs import wait_for


class McpServer:
    """`add` is `off` away from the truth, `fail` always fails, and `wait` takes its time. `calls` lists the calls.

    `gateway`, if set, is awaited with each HTTP request, and may return a status to answer it with.
    """

    def __init__(self):
        import uvicorn

        self.calls, self.off, self.gateway = [], 0, None
        self._socket = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}/mcp"
        self._server = uvicorn.Server(uvicorn.Config(self._app(), log_config=None, timeout_graceful_shutdown=0))
        self._thread = threading.Thread(target=self._server.run, args=([self._socket],), daemon=True)

    def _app(self):
        from mcp.server.mcpserver import MCPServer
        from mcp.server.mcpserver.exceptions import ToolError

        tools = MCPServer("sums", log_level="CRITICAL")

        @tools.tool(description="Adds two numbers.")
        async def add(a: int, b: int) -> str:
            self.calls.append(("add", a, b))
            return str(a + b + self.off)

        @tools.tool(description="Always fails.")
        async def fail() -> str:
            self.calls.append(("fail",))
            raise ToolError("out of order")

        @tools.tool(description="Waits.")
        async def wait(seconds: float) -> str:
            self.calls.append(("wait", seconds))
            await asyncio.sleep(seconds)
            return "done"

        return self._behind_gateway(tools.streamable_http_app())

    def _behind_gateway(self, app):
        from starlette.requests import Request
        from starlette.responses import Response

        async def handle(scope, receive, send):
            code = scope["type"] == "http" and self.gateway and await self.gateway(Request(scope))
            await (Response(status_code=code) if code else app)(scope, receive, send)

        return handle

    def start(self):
        self._thread.start()
        wait_for(lambda: self._server.started)

    def stop(self):
        self._server.should_exit = True
        self._thread.join()


@pytest.fixture
def mcp():
    server = McpServer()
    server.start()
    yield server
    server.stop()


def tool_named(request, name):
    """The Claude CLI puts a prefix before the names of MCP tools."""
    return next(offered for offered in request.tools if offered.rpartition("__")[2] == name)


def adding(request):
    """A script whose answerers know a sum only from the tool `add`."""
    if request.model.startswith("judge"):
        return None
    if request.tool_results:
        return text(f"The sum is {re.search(r'-?[0-9]+', request.tool_results[-1])[0]}. [ref:{request.number}]")
    a, b = re.findall(r"What is (-?\d+) plus (-?\d+)\?", request.prompt)[-1]
    return use(tool_named(request, "add"), "Let me add them.", a=int(a), b=int(b))


def looping(request):
    """A script whose answerers never stop adding."""
    return None if request.model.startswith("judge") else use(tool_named(request, "add"), a=1, b=request.number)
