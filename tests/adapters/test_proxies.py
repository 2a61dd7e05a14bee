"""The proxy variables, on every route. The scripted server plays the proxy for an address where nothing listens."""

import pytest

from karenina.adapters.proxies import proxy_for
from tests.adapters.routes import answer, failure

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
