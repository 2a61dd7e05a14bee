"""What is sent, to where and with which key, and what is left out when a model refuses it."""

from pathlib import Path

import pytest

from karenina.agents import check_model
from karenina.exceptions import InputError
from karenina.models.providers import base_url
from karenina.models.types import Meter
from karenina.schemas.config import ModelConfig
from karenina.schemas.verification.config import VerificationConfig
from tests.support.model_server import status, text
from tests.support.routes import KEY, SCHEMA, answer, both_calls, failure, fill, on

NO_TEMPERATURE = status(400, "Unsupported value: 'temperature' does not support 0.1 with this model.")
PRESETS = Path(__file__).parents[2] / "configs"


@both_calls
async def test_a_refused_default_temperature_is_dropped(server, connect, call):
    server.script = lambda request: NO_TEMPERATURE if "temperature" in request.body else text("3")
    model, meter = connect(), Meter()
    assert [(await call(model, meter=meter)).probes for _ in range(3)] == [1, 0, 0]
    assert meter.warnings == [f"{model.name}: the model refuses a temperature, so none was sent"]
    assert server.calls() == 4


async def test_a_chosen_temperature_is_never_dropped(server, connect):
    server.script = lambda _: NO_TEMPERATURE
    problem = await failure(answer(connect(temperature=0.7)))
    assert (problem.kind, server.calls()) == ("stopped", 1)
    assert problem.message.endswith('Set "temperature" to null to send none.')


async def test_a_null_temperature_sends_none(server, connect):
    await answer(connect(temperature=None))
    assert "temperature" not in server.requests[0].body


@pytest.mark.parametrize(("route", "name"), [("openai", "gpt-5"), ("anthropic", "claude-sonnet-5-5")])
async def test_a_temperature_that_the_client_withholds_is_reported(server, connect, name):
    meter = Meter()
    await answer(connect(model_name=name), meter=meter)
    assert ["temperature" in request.body for request in server.requests] == [False]
    assert ["so none was sent" in warning for warning in meter.warnings] == [True]


@on("endpoint", "openai")
async def test_max_tokens_goes_by_the_name_that_the_server_knows(server, connect, route):
    refused, taken = sorted(["max_tokens", "max_completion_tokens"], reverse=route == "endpoint")
    server.script = lambda request: (
        status(400, f"Unsupported parameter: {refused}") if refused in request.body else None
    )
    model = connect()
    assert [(await answer(model)).probes for _ in range(2)] == [1, 0]
    assert server.requests[-1].body[taken] == 16384


@on("endpoint")
async def test_max_tokens_beyond_the_context_is_left_to_the_server(server, connect):
    too_many = status(400, "This model's maximum context length is 4096 tokens. However, you requested 16384.")
    server.script = lambda request: too_many if "max_tokens" in request.body else None
    model, meter = connect(), Meter()
    assert [(await answer(model, meter=meter)).probes for _ in range(2)] == [1, 0]
    assert "its own limit applied" in meter.warnings[0]


@on("endpoint", "openai")
@pytest.mark.parametrize("parameter", ["stream_options", "stream"])
async def test_a_server_may_refuse_to_stream(server, connect, parameter):
    server.script = lambda request: (
        status(400, f"{parameter} is not supported") if request.body.get(parameter) else None
    )
    model = connect()
    assert [(await answer(model)).probes for _ in range(2)] == [1, 0]


async def test_a_schema_is_sent_strict(server, connect):
    assert (await fill(connect(model_name="judge"))).text == '{"total": 3}'
    sent = server.requests[0].schema
    assert (sent["properties"], sent["additionalProperties"]) == (SCHEMA["properties"], False)


async def test_a_schema_holds_only_what_the_provider_can_enforce(server, connect, route):
    model = connect()
    await fill(model, schema={"type": "object", "properties": {"n": {"type": "integer", "minimum": 1, "default": 2}}})
    await fill(model, schema={"type": "object", "properties": {"free": {"type": "object"}}})
    bounded, free = server.requests
    assert "default" not in bounded.schema["properties"]["n"]
    is_anthropic = route in ("anthropic", "claude")
    assert ("minimum" in bounded.schema["properties"]["n"]) != is_anthropic
    assert free.schema is None if is_anthropic else not free.body["response_format"]["json_schema"]["strict"]


@pytest.mark.parametrize("refusal", [status(400, "response_format is not supported"), status(422, "No.")])
async def test_a_server_without_structured_output_is_asked_once(server, connect, refusal):
    server.script = lambda request: refusal if request.schema else text("{}")
    model = connect()
    assert [(await fill(model)).probes for _ in range(2)] == [1, 0]


@pytest.mark.filterwarnings("ignore:Invalid schema")
async def test_one_refused_schema_does_not_cost_the_others_their_enforcement(server, connect):
    odd = {"type": "object", "properties": {"odd": {"type": "string"}}}
    refusal = status(400, "Invalid schema for response_format 'reply'")
    server.script = lambda request: refusal if "odd" in str(request.schema) else text("{}")
    model = connect()
    assert [(await fill(model, schema=schema)).probes for schema in (odd, SCHEMA, odd)] == [1, 0, 0]
    assert [bool(request.schema) for request in server.requests] == [True, False, True, False]


@on("endpoint", "openrouter", "openai", "anthropic")
async def test_extra_kwargs_reach_the_server_and_win(server, connect):
    options = {"temperature": 0.5, "top_p": 0.9, "default_headers": {"X-Team": "a"}, "max_retries": 5}
    await answer(connect(extra_kwargs=options))
    [sent] = server.requests
    assert (sent.body["temperature"], sent.body["top_p"], sent.headers["x-team"]) == (0.5, 0.9, "a")
    assert "max_retries" not in sent.body


@on("endpoint", "openrouter", "openai")
async def test_extra_body_is_sent_as_it_is(server, connect):
    await answer(connect(extra_kwargs={"extra_body": {"provider": {"order": ["a"]}, "max_tokens": 9}}))
    [sent] = server.requests
    assert (sent.body["provider"], sent.body["max_tokens"]) == ({"order": ["a"]}, 9)
    assert "max_completion_tokens" not in sent.body


@on("endpoint", "openai", "anthropic", "claude")
async def test_a_providers_key_never_goes_to_an_endpoint(server, connect, monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"):
        monkeypatch.setenv(name, "not-for-endpoints")
    await answer(connect(endpoint_api_key=None))
    monkeypatch.setenv("KARENINA_ENDPOINT_API_KEY", "shared-key")
    monkeypatch.setenv("MINE", "named-key")
    await answer(connect(endpoint_api_key=None))
    await answer(connect(endpoint_api_key=None, endpoint_api_key_env="MINE"))
    await answer(connect(endpoint_api_key_env="MINE"))
    sent = [" ".join(request.headers.values()) for request in server.requests]
    assert not any("not-for-endpoints" in headers for headers in sent)
    assert all(key in headers for key, headers in zip(["shared-key", "named-key", KEY], sent[1:], strict=True))


@both_calls
async def test_secrets_are_never_in_error_text(server, connect, call):
    model = connect(extra_kwargs={"default_headers": {"X-Api-Token": "header-secret"}})
    for padding in ("", "." * 280, " " * 3990):
        server.script = lambda _, padding=padding: status(401, f"{padding}{KEY} header-secret \x1b[2J")
        problem = await failure(call(model))
        assert "secret" not in repr(problem)
        assert problem.message.isprintable()
        assert problem.__cause__ is None


async def test_a_redirect_is_not_followed(server, connect):
    server.script = lambda _: status(307, headers={"location": f"{server.url}/elsewhere"})
    assert ((await failure(answer(connect()))).kind, server.calls()) == ("stopped", 1)


@on("openrouter")
async def test_a_model_without_its_key_stops_before_any_request(server, connect):
    problem = await failure(answer(connect(endpoint_api_key=None)))
    assert (problem.kind, server.calls()) == ("stopped", 0)
    assert "OPENROUTER_API_KEY" in problem.message


@pytest.mark.parametrize(
    ("given", "options", "used"),
    [
        ("http://host:1", {}, "http://host:1/v1"),
        ("http://host:1/v1/", {}, "http://host:1/v1"),
        ("http://host:1/v1/chat/completions", {}, "http://host:1/v1"),
        ("http://host:1/api?version=2", {}, "http://host:1/api/v1?version=2"),
        ("http://host:1/api/", {"endpoint_base_url_mode": "raw"}, "http://host:1/api"),
        ("http://host:1", {"base_url": "http://other/api"}, "http://other/api"),
    ],
)
def test_base_urls(given, options, used):
    config = ModelConfig(
        id="m", model_name="m", interface="openai_endpoint", endpoint_base_url=given, extra_kwargs=options
    )
    assert base_url(config) == used


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"interface": "openai_endpoint"}, 'needs "endpoint_base_url"'),
        ({"model_provider": "openai"}, "Set the environment variable OPENAI_API_KEY"),
        ({"model_provider": "opnai"}, 'unknown model_provider "opnai"'),
        ({"model_provider": "upstage"}, "pip install langchain-upstage"),
        ({"interface": "openrouter", "endpoint_api_key": "“key”"}, "characters that no key has"),
        ({"interface": "openrouter", "extra_kwargs": {"extra_body": "x"}}, "extra_body should be an object"),
        ({"interface": "openrouter", "extra_kwargs": {"base_url": "http://[x"}}, "should be an http or https URL"),
    ],
)
def test_a_model_that_cannot_be_called_is_named_early(settings, message):
    with pytest.raises(InputError, match=message):
        check_model(ModelConfig(id="m", model_name="m", **settings))


@pytest.mark.parametrize("name", ["anthropic", "ollama", "openai", "openrouter", "vllm"])
def test_a_preset_needs_nothing_but_its_key(name, monkeypatch):
    monkeypatch.setenv(f"{name.upper()}_API_KEY", KEY)
    config = VerificationConfig.from_preset(PRESETS / f"{name}.json")
    assert [check_model(model) for model in (*config.answering_models, *config.parsing_models)] == [None, None]
