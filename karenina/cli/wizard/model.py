"""One model: how it is reached, and what it is sent."""

import itertools
from dataclasses import dataclass
from typing import get_args

from karenina.adapters.readiness import check_ready
from karenina.adapters.settings import base_url
from karenina.cli.editing import changed, edit
from karenina.cli.prompts import ask, choose, required
from karenina.cli.wizard.form import Form
from karenina.cli.wizard.keys import ask_key
from karenina.cli.wizard.tools import ask_tools
from karenina.exceptions import InputError
from karenina.schemas import ModelConfig
from karenina.schemas.config.options import without_keys
from karenina.storage.project import Defaults

_CALLED = get_args(Defaults.model_fields["default_interface"].annotation)
_KEYS = ("endpoint_api_key", "anthropic_api_key", "endpoint_api_key_env")
_ACCESS = (*_KEYS, "endpoint_base_url", "anthropic_base_url")
_HIGHEST_TEMPERATURE = 2


@dataclass(frozen=True)
class Place:
    role: str
    peers: list[ModelConfig]
    """The models already chosen in this role."""
    earlier: list[ModelConfig]
    """Those in any role, whose URL and key need not be typed twice."""

    def free_id(self) -> str:
        ids = (f"{self.role}-{number}" for number in itertools.count(len(self.peers) + 1))
        return next(name for name in ids if all(peer.id != name for peer in self.peers))


def ask_model(form: Form, before: ModelConfig, place: Place) -> ModelConfig:
    def is_free(model: ModelConfig) -> None:
        if any(peer.id == model.id for peer in place.peers):
            raise InputError(f'another model has the id "{model.id}"')

    def in_range(model: ModelConfig) -> None:
        if model.temperature != before.temperature and (model.temperature or 0) > _HIGHEST_TEMPERATURE:
            raise InputError(f"should be from 0 to {_HIGHEST_TEMPERATURE}, or none to send no temperature")

    interfaces = (*_CALLED, "manual") if place.role == "answering" else _CALLED
    interface = choose("Interface", interfaces, before.interface, str)
    if interface == "manual":
        manual = ModelConfig.model_validate({"interface": "manual"}, context={"stored": True})
        return edit(before if before.interface == "manual" else manual, "id", "Id in the results", is_free)
    if before.interface == "manual":
        before = ModelConfig(id=place.free_id(), model_name=form.defaults.default_model, interface="openrouter")
    model = edit(_ask_provider(form, before, interface), "model_name", "Model name")
    if model.model_name != before.model_name:
        # The id was another model's, and would mislabel this one.
        model = changed(model, id=place.free_id())
    model = edit(model, "id", "Id in the results", is_free)
    model = edit(model, "temperature", "Temperature", in_range)
    model = edit(model, "system_prompt", "System prompt")
    model = ask_key(_ask_url(form, model, place), place.earlier, is_needed=form.needs_keys)
    return ask_tools(model) if form.is_advanced and place.role == "answering" else model


def _ask_provider(form: Form, model: ModelConfig, interface: str) -> ModelConfig:
    def read(text: str) -> ModelConfig:
        probe = ModelConfig(id=model.id, model_name=model.model_name, model_provider=text)
        check_ready(probe, need_key=False)
        if model.interface.startswith("langchain") and probe.model_provider == model.model_provider:
            return changed(model, interface=interface)
        return _moved(model, _ACCESS, interface=interface, model_provider=text)

    if interface.startswith("langchain"):
        return ask("Provider", model.model_provider or form.defaults.default_provider or "openai", read)
    return model if interface == model.interface else _moved(model, _ACCESS, interface=interface, model_provider=None)


def _moved(model: ModelConfig, left_behind: tuple[str, ...], **changes: object) -> ModelConfig:
    """A key is for one server, and must not follow the model to another."""
    extras = model.extra_kwargs and without_keys(model.extra_kwargs, model.safe_to_store or ())
    if extras:
        extras.pop("base_url", None)
    return changed(model, **dict.fromkeys(left_behind) | {"extra_kwargs": extras} | changes)


def _ask_url(form: Form, model: ModelConfig, place: Place) -> ModelConfig:
    def read(text: str) -> ModelConfig:
        result = changed(model, endpoint_base_url=required(text))
        return result if base_url(result) == base_url(model) else _moved(result, _KEYS)

    if not (model.endpoint_base_url or (model.interface == "openai_endpoint" and not base_url(model))):
        return model
    known = (model, *reversed(place.earlier))
    default = next(filter(None, (other.endpoint_base_url for other in known)), form.defaults.default_endpoint_base_url)
    return ask("Endpoint URL", default or "", read, hint=None if default else "such as http://localhost:8000/v1")
