"""Primitives for text, flags and labels."""

import os
import re
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

from pydantic import Field

from karenina.schemas.primitives.base import VerificationPrimitive
from karenina.schemas.primitives.normalizers import Normalizer, apply_normalizers

text_similarity: ContextVar[Callable[[str, str], float] | None] = ContextVar("text_similarity", default=None)
"""The cosine of two texts' embeddings. Grading sets it, to use the run's model and to keep its loop free."""

_FALSE_WORDS = frozenset({"false", "no", "0"})


class BooleanMatch(VerificationPrimitive):
    """Both are true or both false. The words "false", "no" and "0" are false; None matches only None."""

    def check(self, extracted: Any, expected: Any) -> bool:
        return _truth(extracted) is _truth(expected)


class LiteralMatch(VerificationPrimitive):
    """Equal as they are, with no conversion."""

    def check(self, extracted: Any, expected: Any) -> bool:
        return bool(extracted == expected)


class ExactMatch(VerificationPrimitive):
    """The same text once normalised."""

    normalize: list[Normalizer] = Field(default=["lowercase", "strip"])

    def check(self, extracted: Any, expected: Any) -> bool:
        return apply_normalizers(self.normalize, str(extracted)) == apply_normalizers(self.normalize, str(expected))


class _Contains(VerificationPrimitive):
    substrings: list[str]
    normalize: list[Normalizer] = Field(default_factory=list)

    def _found(self, extracted: Any) -> Iterator[bool]:
        text = apply_normalizers(self.normalize, str(extracted))
        return (apply_normalizers(self.normalize, substring) in text for substring in self.substrings)


class ContainsAny(_Contains):
    """The text holds one of `substrings`. Ignores the ground truth."""

    def check(self, extracted: Any, expected: Any) -> bool:
        return any(self._found(extracted))


class ContainsAll(_Contains):
    """The text holds all of `substrings`. Ignores the ground truth."""

    def check(self, extracted: Any, expected: Any) -> bool:
        return all(self._found(extracted))


class RegexMatch(VerificationPrimitive):
    """`pattern` is found in the text. `flags` are names from `re`. Ignores the ground truth."""

    pattern: str
    flags: list[str] = Field(default_factory=list)

    def check(self, extracted: Any, expected: Any) -> bool:
        flags = re.NOFLAG
        for name in self.flags:
            flags |= re.RegexFlag.__members__.get(name, re.NOFLAG)
        return re.search(self.pattern, str(extracted), flags) is not None


class SemanticMatch(VerificationPrimitive):
    """The cosine of the two texts' embeddings is at least `threshold`."""

    threshold: float = 0.85

    def check(self, extracted: Any, expected: Any) -> bool:
        similarity = text_similarity.get() or _similarity_outside_a_run
        return bool(similarity(str(extracted), str(expected)) >= self.threshold)


def _similarity_outside_a_run(first: str, second: str) -> float:
    from karenina.adapters.embeddings import similarity

    return similarity(os.environ.get("EMBEDDING_CHECK_MODEL") or "all-MiniLM-L6-v2", first, second)


def _truth(value: object) -> bool | None:
    if value is None:
        return None
    if isinstance(value, str) and value.strip().lower() in _FALSE_WORDS:
        return False
    return bool(value)
