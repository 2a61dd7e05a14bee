"""The quotes that a judge gives as evidence."""

import asyncio
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from karenina.grading.deep.matching import collapsed, match

Schema = dict[str, Any]

_CONFIDENCES = ["low", "medium", "high"]


def object_of(fields: dict[str, Schema]) -> Schema:
    return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}


QUOTES: Schema = {
    "type": "array",
    "items": object_of({"text": {"type": "string"}, "confidence": {"type": "string", "enum": _CONFIDENCES}}),
}


class Risk(NamedTuple):
    """How likely a quote is to be made up, going by a search."""

    level: str
    justification: str


@dataclass(frozen=True, slots=True)
class Excerpt:
    text: str
    confidence: str
    similarity: float = 0.0
    search_results: str | None = None
    risk: Risk | None = None

    def evidence(self) -> dict[str, Any]:
        """What the judge is shown when it reasons."""
        shown = {"text": self.text, "confidence": self.confidence}
        if self.risk:
            shown |= {"hallucination_risk": self.risk.level, "hallucination_justification": self.risk.justification}
        return shown

    def record(self) -> dict[str, Any]:
        """What the row holds."""
        searched = {} if self.search_results is None else {"search_results": self.search_results}
        return self.evidence() | {"similarity_score": self.similarity} | searched


class Sifted(NamedTuple):
    """`refused` are the quotes that are not in the response."""

    kept: list[Excerpt]
    refused: list[str]


def read_quotes(name: str, given: object) -> list[Excerpt]:
    """The distinct quotes in a reply. Null, or a quote with no text, is the judge's way to say "no evidence"."""
    items = [] if given is None else given
    if not isinstance(items, list) or not all(map(_is_quote, items)):
        raise ValueError(f'"{name}" must be a list of objects, each with "text" and "confidence"')
    quotes = {item["text"]: str(item.get("confidence")).lower() for item in items if (item["text"] or "").strip()}
    return [Excerpt(text, level if level in _CONFIDENCES else "low") for text, level in quotes.items()]


async def sift(quotes: list[Excerpt], response: str, threshold: float, most: int) -> Sifted:
    """Keep the first `most` quotes that are in the response. Off the event loop, since a response can be long."""
    return await asyncio.to_thread(_sift, quotes, response, threshold, most) if quotes else Sifted([], [])


def _sift(quotes: list[Excerpt], response: str, threshold: float, most: int) -> Sifted:
    text = collapsed(response)
    scored = [(quote, match(collapsed(quote.text), text, threshold)) for quote in quotes]
    kept = [replace(quote, similarity=score) for quote, score in scored if score is not None]
    return Sifted(kept[:most], [quote.text for quote, score in scored if score is None])


def _is_quote(item: object) -> bool:
    return isinstance(item, dict) and "text" in item and isinstance(item["text"], str | None)
