"""A model's `extra_kwargs`: as they are compared, as they are stored, and as a resume gets them back."""

from collections.abc import Collection, Mapping
from typing import Any

from karenina.schemas.config.known_safe import is_schema
from karenina.schemas.config.masking import masked_by_sight, without_masks
from karenina.schemas.config.withholding import has_stand_in, is_connection_kwarg, stand_in, storable, unknown_texts


def shaping_options(options: Mapping[str, Any] | None) -> dict[str, Any]:
    """Those that shape a result. They are the same before and after storage, and safe to show."""
    return {name: stand_in(value) if unknown_texts(value, name) else value for name, value in _shaping(options).items()}


def stored_options(options: Mapping[str, Any] | None, declared: Collection[str]) -> dict[str, Any] | None:
    if options is None:
        return None
    # A fingerprint has one digest for each option, so one that shapes a result is withheld whole.
    withheld = {
        name: stand_in(value) for name, value in _shaping(options).items() if unknown_texts(value, name, declared)
    }
    return {name: storable(value, name, declared) for name, value in options.items()} | withheld


def restored_options(saved: Mapping[str, Any] | None, offered: Mapping[str, Any] | None) -> dict[str, Any] | None:
    """The saved options, with what the offered ones have of keys, addresses and values that were not stored."""
    before, now = shaping_options(saved), shaping_options(offered)
    kept = {
        name: value for name, value in (saved or {}).items() if not (is_connection_kwarg(name) and has_stand_in(value))
    }
    taken = {
        name: value
        for name, value in (offered or {}).items()
        # A withheld value is taken even if it differs, so that the resume is refused for that difference.
        if is_connection_kwarg(name) or has_stand_in(kept.get(name)) or (name in now and now[name] == before.get(name))
    }
    return kept | taken or None


def without_keys(options: Mapping[str, Any], declared: Collection[str]) -> dict[str, Any]:
    """For a model that moves to another server. An address or headers that may hold a key stay behind whole."""
    return {
        name: value
        for name, value in without_masks(masked_by_sight(options, spares=is_schema)).items()
        if not (is_connection_kwarg(name) and unknown_texts(value, name, declared))
    }


def _shaping(options: Mapping[str, Any] | None) -> dict[str, Any]:
    # Fingerprints have always been made without evident keys, which may therefore change within a run.
    keyless = without_masks(masked_by_sight(options or {}))
    return {name: value for name, value in keyless.items() if not is_connection_kwarg(name)}
