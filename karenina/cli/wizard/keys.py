"""A model's key. It is typed hidden and held in memory only."""

import re

from karenina.adapters.readiness import check_ready
from karenina.adapters.settings import base_url, find_key, key_source
from karenina.cli.editing import changed
from karenina.cli.prompts import ask
from karenina.exceptions import InputError
from karenina.schemas import ModelConfig


def ask_key(model: ModelConfig, earlier: list[ModelConfig], *, is_needed: bool) -> ModelConfig:
    """Asked for an endpoint, which may need none, and otherwise only when it is lacking."""

    def read(text: str) -> ModelConfig:
        result = _with_key(model, text, earlier) if text else model
        try:
            check_ready(result, need_key=is_needed)
        except InputError:
            lacking = f"this model needs a key. Paste it here. Next time, {source} in .env will spare you that."
            raise InputError("that holds characters that no key has. Copy it again." if text else lacking) from None
        return result

    check_ready(model, need_key=False)
    twins = (other for other in earlier if other.endpoint_api_key and _server(other) == _server(model))
    if not (model.endpoint_api_key or model.endpoint_api_key_env) and (twin := next(twins, None)):
        model = changed(model, endpoint_api_key=twin.endpoint_api_key, endpoint_api_key_env=twin.endpoint_api_key_env)
    source, is_found = key_source(model), find_key(model) is not None
    is_variable = source.isupper() or source == model.endpoint_api_key_env
    if not (is_variable or source == "endpoint_api_key") or (is_found and not model.endpoint_base_url):
        return model
    hint = f"none; {source} is not set" if not is_found else source if is_variable else "the one given"
    return ask("API key (hidden)", "", read, hint=hint, hidden=True)


def key_variable(model: ModelConfig) -> str:
    """Where the key will be looked for once it is no longer in memory."""
    return key_source(model.model_copy(update={"endpoint_api_key": None, "anthropic_api_key": None}))


def _with_key(model: ModelConfig, key: str, earlier: list[ModelConfig]) -> ModelConfig:
    rivals = [other for other in earlier if find_key(other) not in (None, key)]
    taken = {key_variable(other) for other in rivals}
    if key_variable(model) not in taken:
        return changed(model, endpoint_api_key=key)
    # A saved preset would otherwise send one variable's key to both servers.
    variable = f"KARENINA_{re.sub(r'[^A-Z0-9]', '_', model.id.upper())}_API_KEY"
    while variable in taken:
        variable += "_2"
    return changed(model, endpoint_api_key=key, endpoint_api_key_env=variable)


def _server(model: ModelConfig) -> tuple[str, str | None, str | None]:
    return model.interface, model.model_provider, base_url(model)
