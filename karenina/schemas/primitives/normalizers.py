"""Rewrites applied to both sides of a text comparison."""

import string
from collections.abc import Callable, Iterable

from pydantic import BaseModel, ConfigDict

__all__ = ["Normalizer", "SynonymMap", "apply_normalizer", "apply_normalizers"]


class SynonymMap(BaseModel):
    """Replaces the whole text when it is a key of `mapping`."""

    model_config = ConfigDict(defer_build=True)

    mapping: dict[str, str]


Normalizer = str | SynonymMap

_WITHOUT_PUNCTUATION = str.maketrans("", "", string.punctuation)
_NAMED: dict[str, Callable[[str], str]] = {
    "lowercase": str.lower,
    "strip": str.strip,
    "remove_punctuation": lambda text: text.translate(_WITHOUT_PUNCTUATION),
    "collapse_whitespace": lambda text: " ".join(text.split()),
}


def apply_normalizer(normalizer: Normalizer, text: str) -> str:
    """Rewrite the text by a SynonymMap, or by a named rule such as `lowercase`."""
    if isinstance(normalizer, SynonymMap):
        return normalizer.mapping.get(text, text)
    if normalizer not in _NAMED:
        raise ValueError(f"Unknown normalizer {normalizer!r}. Use {', '.join(_NAMED)} or a SynonymMap.")
    return _NAMED[normalizer](text)


def apply_normalizers(normalizers: Iterable[Normalizer], text: str) -> str:
    """Rewrite the text by each of them, in order."""
    for normalizer in normalizers:
        text = apply_normalizer(normalizer, text)
    return text
