"""Every way to reach the scripted server, as fixtures."""

import pytest

from karenina.models.model import Model
from karenina.models.providers import find_price
from karenina.models.types import CallError, Meter, Request
from karenina.schemas.config import ModelConfig
from karenina.schemas.messages import Message
from karenina.schemas.verification.config import VerificationConfig
from tests.support.gates import OpenGate

KEY = "secret-0123456789"
SCHEMA = {"type": "object", "properties": {"total": {"type": "integer"}}, "required": ["total"]}
ROUTES = {
    "endpoint": {"interface": "openai_endpoint"},
    "openrouter": {"interface": "openrouter"},
    "openai": {"interface": "langchain", "model_provider": "openai"},
    "anthropic": {"interface": "langchain", "model_provider": "anthropic"},
    "claude": {"interface": "claude_tool"},
}
ONE_QUICK_RETRY = {
    kind: {"max_attempts": 1, "backoff_min": 0, "backoff_max": 0}
    for kind in ("connection", "timeout", "rate_limit", "server_error")
}


def on(*routes):
    return pytest.mark.parametrize("route", routes)


@pytest.fixture(params=ROUTES)
def route(request):
    return request.param


@pytest.fixture
async def connect(server, route):
    """Makes models on the route. Keywords are the model's settings, and `run` holds the run's."""
    models = []

    def make(*, run=None, gate=None, **settings):
        usual = {"id": "m", "model_name": "m", "endpoint_base_url": server.url, "endpoint_api_key": KEY}
        config = ModelConfig(**(usual | ROUTES[route] | settings))
        run = {"retry_policy": ONE_QUICK_RETRY, **(run or {})}
        whole = VerificationConfig(answering_models=[config], parsing_models=[config], **run)
        models.append(Model(config, whole, None, gate or OpenGate(), find_price(config)))
        return models[-1]

    yield make
    for model in models:
        await model.close()


async def answer(model, prompt="What is 1 plus 2?", meter=None):
    """A call as an answerer gets it: streamed."""
    return await model.call(Request([Message.user(prompt)], stream=True), meter or Meter(), "answer")


async def fill(model, prompt="The sum is 3.", meter=None, schema=SCHEMA):
    """A call as a judge gets it: whole, with a schema."""
    return await model.call(Request([Message.user(prompt)], schema), meter or Meter(), "parsing")


both_calls = pytest.mark.parametrize("call", [answer, fill])


async def failure(call):
    with pytest.raises(CallError) as caught:
        await call
    return caught.value
