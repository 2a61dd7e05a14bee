"""Settings under the short names that `VerificationConfig.from_overrides` takes."""

from typing import Any

from karenina.exceptions import InputError
from karenina.schemas.config.models import SMALL_OPENAI
from karenina.schemas.validation import given_fields

_DEEP = "deep_judgment_rubric_"
_RENAMED = {
    **{name: f"{name}_enabled" for name in ("abstention", "sufficiency", "embedding_check")},
    "embedding_threshold": "embedding_check_threshold",
    "embedding_model": "embedding_check_model",
    "async_execution": "async_enabled",
    "async_workers": "async_max_workers",
    f"{_DEEP}excerpts": f"{_DEEP}global_excerpts",
    f"{_DEEP}max_excerpts": f"{_DEEP}max_excerpts_default",
    f"{_DEEP}fuzzy_threshold": f"{_DEEP}fuzzy_match_threshold_default",
    f"{_DEEP}retry_attempts": f"{_DEEP}excerpt_retry_attempts_default",
}
_OF_A_MODEL = {"model": "model_name", "provider": "model_provider", "id": "id", "interface": "interface"}


def overridden(settings: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """The settings with the overrides laid over them. An override of None changes nothing."""
    given = {name: value for name, value in overrides.items() if value is not None}
    temperature, traces, models = given.pop("temperature", None), given.pop("manual_traces", None), {}
    for role in ("answering", "parsing"):
        own = {field: given.pop(key) for name, field in _OF_A_MODEL.items() if (key := f"{role}_{name}") in given}
        listed = [given_fields(model) for model in settings.get(f"{role}_models") or ()]
        if role == "answering" and traces is not None:
            if own.get("interface", "manual") != "manual":
                raise InputError('manual_traces are the answers themselves, so answering_interface must be "manual"')
            listed = [own | {"interface": "manual", "manual_traces": traces}]
        elif own or not listed:
            listed = [_changed(listed[0] if listed else {}, own)]
        models[f"{role}_models"] = [
            model | ({} if temperature is None else {"temperature": temperature}) for model in listed
        ]
    return settings | models | {_RENAMED.get(name, name): value for name, value in given.items()}


def _changed(model: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    name = changes.get("model_name") or model.get("model_name") or SMALL_OPENAI
    # The old id would mislabel another model.
    new = model | {"model_name": name, "id": model.get("id") if name == model.get("model_name") else name} | changes
    if "model_provider" not in changes and str(new.get("interface", "langchain")).startswith("langchain"):
        is_claude, usual = name.startswith("claude"), model.get("model_provider")
        if usual is None or (usual in ("openai", "anthropic") and not new.get("endpoint_base_url")):
            new["model_provider"] = "anthropic" if is_claude else "openai"
    return new
