import pytest

from karenina.schemas.config import ModelConfig
from karenina.schemas.verification import ModelIdentity

SERVERS = {"wiki": "http://127.0.0.1:1", "calc": "http://127.0.0.1:2"}


@pytest.mark.parametrize(
    ("model_id", "role", "key", "shown"),
    [
        ("qwen:7b", "parsing", "openrouter:qwen:7b:", "openrouter:qwen:7b"),
        ("a", "parsing", "openrouter:qwen:7b:a:", "openrouter:qwen:7b (a)"),
        ("a", "answering", "openrouter:qwen:7b:a:calc|wiki", "openrouter:qwen:7b (a) +[calc, wiki]"),
    ],
)
def test_names(model_id, role, key, shown):
    config = ModelConfig(id=model_id, model_name="qwen:7b", interface="openrouter", mcp_urls_dict=SERVERS)
    identity = ModelIdentity.from_model_config(config, role=role)
    assert (identity.canonical_key, identity.display_string) == (key, shown)
    assert {identity} == {ModelIdentity.model_validate(identity.model_dump())}
