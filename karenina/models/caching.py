"""Which of a judge's prompts to mark for the provider's cache. A write costs extra, and pays only if it is read."""

import time
from dataclasses import dataclass, field
from typing import Self

from karenina.encoding import rough_tokens
from karenina.models.providers import is_claude, options_of, parser_url, provider_of
from karenina.models.types import Caching, Request
from karenina.schemas.config import ModelConfig
from karenina.schemas.usage import Price

# No provider caches fewer than 1,024 tokens, and our count of them is rough.
_FEWEST_TOKENS = 800
# Instructions that so many questions have shared are taken to be those of many more.
_QUESTIONS = 3
_LIFETIME_SECONDS = 300
_MOST_REMEMBERED = 10_000


@dataclass
class PromptCache:
    """`is_opt_in` holds for Anthropic. OpenAI's newer models write to the cache unless they are told not to."""

    is_opt_in: bool
    _seen: dict[int, tuple[float, set[str]]] = field(default_factory=dict)

    @classmethod
    def of(cls, config: ModelConfig, price: Price | None) -> Self | None:
        """None if writes are free, or the user has settings of their own for the cache."""
        if "cache" in repr({name: value for name, value in options_of(config).items() if name != "cache"}):
            return None
        if (is_claude(config) and not parser_url(config)) or provider_of(config) == "anthropic":
            return cls(is_opt_in=True)
        is_openai = provider_of(config) == "openai" or config.interface == "openai_endpoint"
        return (
            cls(is_opt_in=False) if is_openai and price and price.tiers[0].cache_write > price.tiers[0].input else None
        )

    def mark(self, request: Request) -> Caching | None:
        if request.subject is None:
            return None
        sizes = [rough_tokens(message.text) for message in request.messages]
        if sizes[0] >= _FEWEST_TOKENS and self._is_shared(request.messages[0].text, request.subject):
            return "instructions"
        return "nothing" if self.is_opt_in or sum(sizes) >= _FEWEST_TOKENS else None

    def _is_shared(self, instructions: str, question: str) -> bool:
        now = time.monotonic()
        at, questions = self._seen.pop(hash(instructions), (now, set()))
        questions = questions if now - at < _LIFETIME_SECONDS else set()
        if len(questions) < _QUESTIONS:
            questions.add(question)
        self._seen[hash(instructions)] = now, questions
        if len(self._seen) > _MOST_REMEMBERED:
            del self._seen[next(iter(self._seen))]
        return len(questions) >= _QUESTIONS
