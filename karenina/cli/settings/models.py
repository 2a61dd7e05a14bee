"""What the flags do to the answerers and the judges."""

from typing import Any

from karenina.cli.options import Models
from karenina.cli.terminal import warn
from karenina.exceptions import InputError

Settings = dict[str, Any]

ROLES = ("answering", "parsing")
CANNOT_JUDGE = ("manual", "taskeval")
_ANTHROPIC_ACCESS = ("anthropic_base_url", "anthropic_api_key")
_ENDPOINT_ACCESS = ("endpoint_base_url", "endpoint_api_key", "endpoint_api_key_env")


def require_models(models: Models) -> None:
    roles = ROLES if _describes_a_judge(models) else ROLES[:1]
    needed = ["interface", *(f"{role}_model" for role in roles if _interface_for(models, role) != "manual")]
    needed += [
        f"{role}_provider" for role in roles if _interface_for(models, role) in ("langchain", "langchain_deep_agents")
    ]
    if missing := [f"--{name.replace('_', '-')}" for name in needed if not getattr(models, name)]:
        raise InputError(f"without --preset, these options are required: {', '.join(missing)}")


def _describes_a_judge(models: Models) -> bool:
    return any(name.startswith("parsing_") for name in models.given())


def models_with_flags(settings: Settings, models: Models) -> Settings:
    """Both lists of models. One of the wrong shape is left out, for validation to name."""
    changes = {}
    for role in ROLES:
        listed = settings.get(f"{role}_models") or ([{}] if getattr(models, f"{role}_model") else [])
        if role == "parsing" and not listed and _describes_a_judge(models):
            raise InputError("the preset has no judge for these options to change. Name one with --parsing-model.")
        if isinstance(listed, list) and listed and all(isinstance(model, dict) for model in listed):
            changes[f"{role}_models"] = _overridden(listed, models, role)
    return changes


def _interface_for(models: Models, role: str) -> str | None:
    if role == "answering" or models.interface not in CANNOT_JUDGE:
        return models.interface
    # Those two cannot judge, so the judge's interface is the preset's, or follows from its other flags.
    if models.preset:
        return None
    return "openai_endpoint" if models.parsing_base_url and not models.parsing_provider else "langchain"


def for_each(models: Models, role: str, part: str, count: int) -> list[str | None]:
    """A flag's value for each of so many models. For a single one, the last value overrides those before it."""
    values: list[str | None] = getattr(models, f"{role}_{part}") or [None]
    if len(values) == count:
        return values
    if count <= 1 or (len(values) == 1 and (part != "id" or values == [None])):
        return values[-1:] * count
    how = "once for each" if part == "id" else "once for all, or once for each"
    raise InputError(f"there are {count} {role} models, so give --{role}-{part.replace('_', '-')} {how}")


def _overridden(listed: list[Settings], models: Models, role: str) -> list[Settings]:
    """Naming models runs those alone, each on the first one's other settings. Other flags apply to each."""
    names, ids = getattr(models, f"{role}_model"), getattr(models, f"{role}_id")
    is_judged_as_listed = role == "parsing" and models.interface in CANNOT_JUDGE and listed != [{}]
    interface = None if is_judged_as_listed else _interface_for(models, role)
    has_only_a_url = getattr(models, f"{role}_base_url") and not getattr(models, f"{role}_provider")
    if listed == [{}] and has_only_a_url and not interface:
        interface = "openai_endpoint"
    if interface == "manual":
        if names and len(names) > 1:
            raise InputError("--manual-traces holds the answers of one model, so give --answering-model once")
        return [{"interface": "manual", "id": ids and ids[-1], "model_name": names and names[0]}]
    if ids and not names and len(listed) > 1:
        raise InputError(f"--{role}-id names one model, and the preset has {len(listed)}. Choose with --{role}-model.")
    if names or ids:
        names = names or [None]
        named = enumerate(zip(names, for_each(models, role, "id", len(names)), strict=True), 1)
        listed = [_named(listed, name, model_id, f"{role}-{number}") for number, (name, model_id) in named]
    temperature = models.temperature if role == "answering" else models.parsing_temperature
    providers, urls = (for_each(models, role, part, len(listed)) for part in ("provider", "base_url"))
    changed = []
    for model, provider, url in zip(listed, providers, urls, strict=True):
        flags = {"interface": interface, "model_provider": provider, "temperature": temperature}
        rerouted = _rerouted(model, {key: value for key, value in flags.items() if value is not None})
        changed.append(at_url(rerouted, url) if url else rerouted)
    if any(providers) and not any(str(m.get("interface", "langchain")).startswith("langchain") for m in changed):
        warn(f"--{role}-provider only labels the results: this interface does not go through LangChain")
    return changed


def _named(listed: list[Settings], name: str | None, model_id: str | None, usual_id: str) -> Settings:
    own = next((model for model in listed if name and model.get("model_name") == name), None)
    # The preset's id belongs to the preset's model, and would mislabel another.
    default_id = own.get("id") if own else usual_id
    chosen = own or listed[0]
    return chosen | {"id": model_id or default_id, "model_name": name or chosen.get("model_name")}


def _rerouted(model: Settings, flags: Settings) -> Settings:
    """A model that moves to another service leaves its old address and key behind."""
    before, after = _service(model), _service(model | flags)
    if before == after:
        return model | flags
    # LangChain can call the same server that openai_endpoint does.
    same_server = "endpoint" in (before, after) and "openrouter" not in (before, after)
    return model | flags | dict.fromkeys(_ANTHROPIC_ACCESS if same_server else _ANTHROPIC_ACCESS + _ENDPOINT_ACCESS)


def _service(model: Settings) -> object:
    own = {"openai_endpoint": "endpoint", "openrouter": "openrouter"}
    interface = str(model.get("interface"))
    return own.get(interface, "anthropic" if interface.startswith("claude_") else model.get("model_provider"))


def at_url(model: Settings, url: str) -> Settings:
    """The model at another server. The URL goes where the model already has one."""
    extras = model.get("extra_kwargs")
    if isinstance(extras, dict) and "base_url" in extras:
        return model | {"extra_kwargs": extras | {"base_url": url}}
    is_claude = model.get("anthropic_base_url") or str(model.get("interface")).startswith("claude_")
    return model | {"anthropic_base_url" if is_claude else "endpoint_base_url": url}
