"""What a judge has already been asked about one answer. A row keeps it, so that no question is paid for twice."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from karenina.adapters.port import Usage
from karenina.schemas.messages import Message


class Reading(NamedTuple):
    """A judge's JSON, and the tokens that it took: None if the server did not say."""

    value: dict[str, Any]
    input_tokens: int | None
    output_tokens: int | None

    @classmethod
    def of(cls, value: dict[str, Any], usages: Sequence[Usage | None]) -> Self:
        known = [usage for usage in usages if usage]
        if len(known) < len(usages):
            return cls(value, None, None)
        return cls(value, sum(usage.input_tokens for usage in known), sum(usage.output_tokens for usage in known))

    @property
    def usage(self) -> Usage | None:
        return None if self.input_tokens is None else Usage(self.input_tokens, self.output_tokens or 0)


@dataclass(frozen=True, slots=True)
class Memory:
    """`earlier` is from another try at the row, or from the row that is being regraded."""

    settings: str = ""
    earlier: dict[str, Any] = field(default_factory=dict)
    kept: dict[str, Any] = field(default_factory=dict)

    def key(self, prompt: Sequence[Message]) -> str:
        return self.key_of(*(message.text for message in prompt))

    def key_of(self, *texts: str) -> str:
        text = "\0".join([self.settings, *texts])
        return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:16]

    def recall(self, key: str) -> Reading | None:
        # Once only: a stage that repeats a question wants another reply.
        match self.earlier.pop(key, None):
            case [dict(value), int() | None as input_tokens, int() | None as output_tokens]:
                return Reading(value, input_tokens, output_tokens)
        return None

    def keep(self, key: str, reading: Reading) -> None:
        self.kept[key] = list(reading)
