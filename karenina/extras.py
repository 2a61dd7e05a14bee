"""Saying which extra a feature needs."""

from importlib.util import find_spec

from karenina.exceptions import InputError


def install_hint(extra: str) -> str:
    return f"Run: pip install '.[{extra}]' in karenina's folder"


def require(extra: str, feature: str, *modules: str) -> None:
    """Raise InputError unless the top-level `modules` are installed. Nothing is imported."""
    if missing := [module for module in modules if find_spec(module) is None]:
        raise InputError(f"{feature} needs {', '.join(missing)}. {install_hint(extra)}")
