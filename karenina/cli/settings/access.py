"""Keys on a resume. A state holds none, so they come again from where the run first had them."""

from karenina.cli.options import Models, RunOptions
from karenina.cli.settings.models import ROLES, at_url, for_each
from karenina.cli.terminal import warn
from karenina.schemas import ModelConfig, VerificationConfig
from karenina.schemas.config.masking import MASK, masked_command
from karenina.schemas.config.models import NO_JUDGE, holds_secrets
from karenina.schemas.run.pools import server_of
from karenina.schemas.run.state import RunState
from karenina.schemas.verification.model_identity import ModelIdentity
from karenina.storage.presets import load_preset


def access_flags(options: RunOptions, config: VerificationConfig) -> list[str]:
    """What a resume has to repeat. Nothing, if the state holds all that it needs."""
    if not any(map(holds_secrets, (*config.answering_models, *config.parsing_models))):
        return []
    words = [*options.models.words("preset", "answering_base_url", "parsing_base_url")]
    if options.models.preset:
        # A resume takes the preset's pacing too, and these flags had overridden that.
        words += options.execution.words("engine", "async_max_workers", "max_cost", "no_async")
    return masked_command(words)


def warn_of_masked_options(state: RunState) -> None:
    """For a resume without a preset. An option that was taken for a key may have been a setting."""
    for model in (model for role in ROLES for model in state.config.get(f"{role}_models") or ()):
        if names := [name for name, value in (model.get("extra_kwargs") or {}).items() if MASK in str(value)]:
            warn(
                f'model "{model["id"]}" goes on without what looked like a key in extra_kwargs ({", ".join(names)}). '
                "To give that again, add --preset."
            )


def preset_for(saved: VerificationConfig, location: str, flags: Models) -> VerificationConfig:
    """The preset, with the models that flags made from its entries, each reached as that entry is."""
    preset, changes = load_preset(location), {}
    for role in ROLES:
        listed: list[ModelConfig] = getattr(preset, f"{role}_models")
        models = getattr(saved, f"{role}_models")
        urls = for_each(flags, role, "base_url", len(models))
        made = (_made_from(listed, model, url) for model, url in zip(models, urls, strict=True))
        changes[f"{role}_models"] = [*filter(None, made), *listed]
    return preset.model_copy(update=changes)


def _made_from(entries: list[ModelConfig], model: ModelConfig, url: str | None) -> ModelConfig | None:
    identity = ModelIdentity.from_model_config(model)
    if model == NO_JUDGE or any(ModelIdentity.from_model_config(entry) == identity for entry in entries):
        return None
    if url:
        entries = [entry.model_copy(update=at_url(dict(entry), url)) for entry in entries]
    # A key is for one server, so an entry for another has none to lend.
    lenders = [entry for entry in entries if server_of(entry) == server_of(model)]
    if not lenders:
        return None
    lender = next((entry for entry in lenders if entry.model_name == model.model_name), lenders[0])
    own = ("id", "model_name", "interface", "model_provider", "temperature")
    return lender.model_copy(update={name: getattr(model, name) for name in own})
