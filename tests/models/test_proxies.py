"""The proxy variables, on every route. The scripted server plays the proxy for an address where nothing listens."""

import asyncio

import pytest

from karenina.models.openai import proxy_for
from tests.support.routes import answer, failure

BEHIND = "127.0.0.1:9"


@pytest.mark.parametrize("variable", ["ALL_PROXY", "all_proxy", "HTTP_PROXY"])
@pytest.mark.parametrize("scheme", ["http://", ""])
async def test_a_call_goes_through_the_proxy(server, connect, monkeypatch, variable, scheme):
    monkeypatch.setenv(variable, scheme + server.url.removeprefix("http://"))
    await answer(connect(endpoint_base_url=f"http://{BEHIND}"))
    assert [request.headers["host"] for request in server.requests] == [BEHIND]


@pytest.mark.parametrize("exempt", ["127.0.0.1", "127.0.0.0/8", "*"])
async def test_no_proxy_is_heeded(connect, monkeypatch, exempt):
    monkeypatch.setenv("ALL_PROXY", BEHIND)
    monkeypatch.setenv("NO_PROXY", exempt)
    await answer(connect())


async def test_a_socks_proxy_stops_the_model(server, connect, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", f"socks5://me:hunter2@{BEHIND}")
    problem = await failure(answer(connect()))
    assert (problem.kind, server.calls()) == ("stopped", 0)
    assert ("a socks5 proxy" in problem.message, "hunter2" in problem.message) == (True, False)


def test_a_schemes_own_proxy_comes_first(monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "127.0.0.1:1")
    monkeypatch.setenv("HTTPS_PROXY", "127.0.0.1:2")
    assert [proxy_for(f"{scheme}://{BEHIND}") for scheme in ("http", "https")] == [
        "http://127.0.0.1:1",
        "http://127.0.0.1:2",
    ]


@pytest.mark.parametrize("variable", ["HTTPS_PROXY", "ALL_PROXY"])
async def test_a_proxy_without_a_scheme_is_asked_for_a_tunnel(connect, monkeypatch, variable):
    asked = set()

    async def refuse(reader, writer):
        asked.add((await reader.readuntil(b"\r\n\r\n")).decode().splitlines()[0])
        writer.write(b"HTTP/1.1 503 No\r\ncontent-length: 0\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(refuse, "127.0.0.1", 0) as proxy:
        monkeypatch.setenv(variable, f"127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
        problem = await failure(answer(connect(endpoint_base_url=f"https://{BEHIND}")))
    assert (asked, problem.kind) == ({f"CONNECT {BEHIND} HTTP/1.1"}, "connection")
