import json
import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import SecretStr, ValidationError

from karenina.adapters.manual import ManualTraces
from karenina.schemas.config import ModelConfig
from karenina.schemas.config.secrets import MASK

SECRET = "hunter2"


def model(**settings):
    return ModelConfig(**{"id": "m", "model_name": "m", "interface": "openai_endpoint"} | settings)


def reloaded(config):
    return ModelConfig.model_validate(json.loads(json.dumps(config.to_stored())))


@pytest.mark.parametrize("key", [MASK, SecretStr(MASK), "", " "])
def test_a_masked_or_blank_key_is_no_key(key):
    assert model(endpoint_api_key=key).endpoint_api_key is None


def test_a_plain_key_reaches_another_process():
    config = pickle.loads(pickle.dumps(model(endpoint_api_key=f"{SECRET}\n")))
    assert config.endpoint_api_key.get_secret_value() == SECRET


@pytest.mark.parametrize(
    ("field", "value", "left"),
    [
        ("endpoint_api_key", SECRET, None),
        ("anthropic_api_key", SECRET, None),
        ("endpoint_base_url", f"https://me:{SECRET}@host:8/v1", "https://host:8/v1"),
        ("anthropic_base_url", f"https://{SECRET}@host?api-key={SECRET}", "https://host"),
        ("mcp_urls_dict", {"auth": f"http://h/mcp?myApiKey={SECRET}&v=2"}, {"auth": "http://h/mcp?v=2"}),
        ("mcp_urls_dict", {"padded": f" http://me:{SECRET}@h "}, {"padded": " http://h "}),
        ("extra_kwargs", {"api_key": SECRET, "seed": 7}, {"seed": 7}),
        ("extra_kwargs", {"aws_secret_access_key": SECRET, "azure_ad_token": SECRET}, {}),
        ("extra_kwargs", {"credentials": {"private": SECRET}}, {}),
        ("extra_kwargs", {"headers": {"Authorization": SECRET, "X-Title": "t"}}, {"headers": {"X-Title": "t"}}),
        ("extra_kwargs", {"headers": {"X-Gate": f"Bearer {SECRET}"}}, {"headers": {}}),
        ("extra_kwargs", {"headers": [("x-api-key", SECRET), ("a", "b")]}, {"headers": [["a", "b"]]}),
        ("extra_kwargs", {"proxies": [f"socks5://me:{SECRET}@h"]}, {"proxies": ["socks5://h"]}),
        ("extra_kwargs", {"other": SecretStr(SECRET), "client": RuntimeError(SECRET)}, {}),
    ],
)
def test_secrets_are_neither_stored_nor_shown_and_masks_are_not_read_back(field, value, left):
    config = model(interface="claude_tool", **{field: value})
    assert SECRET not in f"{config.to_stored()} {config!r} {config}"
    assert getattr(reloaded(config), field) == left


def test_a_key_assigned_later_is_masked_too():
    config = model()
    config.endpoint_api_key = SECRET
    assert config.to_stored()["endpoint_api_key"] == MASK


def test_settings_that_only_look_secret_are_kept():
    config = model(
        system_prompt="sk-\ud83d https://me:you@example.org?key=1",
        endpoint_base_url="http://host?user=me@example.org",
        extra_kwargs={
            "max_completion_tokens": 5,
            "prompt_cache_key": "june",
            "extra_body": {"eos_token": "</s>", "stop": ["Basic idea", "\ud83d"], "use_auth": False},
        },
    )
    assert reloaded(config) == config


JSON = st.recursive(
    st.none() | st.integers() | st.text() | st.sampled_from([MASK, "http://a:b@c?key=d&e=f"]),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["api_key", "headers", "stop"]), inner),
    max_leaves=8,
)


@given(JSON)
def test_no_mask_survives_reading(value):
    assert MASK not in str(reloaded(model(extra_kwargs={"extra_body": value})).extra_kwargs)


def test_an_addition_is_written_only_when_set():
    assert "endpoint_api_key_env" not in model().to_stored()
    assert reloaded(model(endpoint_api_key_env="MY_KEY")).endpoint_api_key_env == "MY_KEY"


def test_a_provider_may_be_typed_in_any_case():
    assert model(interface="langchain", model_provider=" OpenAI ").model_provider == "openai"


def test_no_temperature_stays_none():
    assert reloaded(model(temperature=None)).temperature is None


def test_a_manual_model_names_itself_and_stores_no_traces():
    stored = ModelConfig(interface="manual", manual_traces=ManualTraces()).to_stored()
    assert (stored["id"], stored["model_name"], "manual_traces" in stored) == ("manual", "manual", False)
    assert ModelConfig.model_validate(stored, context={"stored": True}).manual_traces is None


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"interface": "manual"}, "needs manual_traces"),
        ({"interface": "manual", "mcp_urls_dict": {"a": "http://h"}}, "calls no tools"),
        ({"interface": "langchain"}, 'needs "model_provider"'),
        ({"interface": "langchain", "model_provider": "openai", "anthropic_api_key": SECRET}, "need a claude"),
        ({"endpoint_api_key_env": f"sk-{SECRET}"}, "name of an environment variable"),
        ({"endpoint_base_url": "localhost:8000"}, "http or https URL"),
        ({"endpoint_base_url": f"http://me:{SECRET}"}, "http or https URL"),
        ({"api_key": SECRET}, "Extra inputs"),
        ({"id": " "}, "not blank"),
        ({"model_name": "a\tb"}, "without tabs"),
        ({"temperature": float("nan")}, "temperature"),
        ({"max_tokens": 0}, "greater than 0"),
    ],
)
def test_bad_settings_are_refused_without_quoting_a_key(settings, message):
    with pytest.raises(ValidationError, match=message) as refusal:
        model(endpoint_api_key=SECRET, **settings)
    assert SECRET not in str(refusal.value)
