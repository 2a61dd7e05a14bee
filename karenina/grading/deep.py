"""Deep judgment: the judge quotes its evidence and reasons about it before it gives a value."""

import asyncio
import inspect
import json
import os
from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from typing import Any, NamedTuple, TypeVar

from karenina.encoding import Schema, object_of, to_json
from karenina.exceptions import InputError, install_hint
from karenina.grading import prompts
from karenina.grading.case import Case, together
from karenina.grading.judge import MOST_CALLS, CachedReply, Prompt, UnreadableReplyError
from karenina.grading.prompts import describe
from karenina.grading.traits import REPLY_KEYS, DeepSettings, read_value, value_schema
from karenina.schemas.config.secrets import MASK
from karenina.schemas.entities.answer import BaseAnswer
from karenina.schemas.entities.rubric import LLMRubricTrait
from karenina.schemas.messages import Message
from karenina.schemas.verification import VerificationResultDeepJudgment, VerificationResultDeepJudgmentRubric

KEY_VARIABLE = "TAVILY_API_KEY"
URL_VARIABLE = "TAVILY_BASE_URL"

_MOST_RESULTS = 3
_LONGEST_RESULT = 1500
_LONGEST_TAVILY_QUERY = 400
_LONGEST_ERROR = 200
_NO_KEY = f"searching with Tavily needs a key. Set {KEY_VARIABLE}, or turn search off."


class SearchError(Exception):
    """A search failed. The message holds no key."""


def check_search(tool: object, *, need_key: bool) -> None:
    """Raise InputError if `tool` could never search."""
    if callable(tool) or hasattr(tool, "ainvoke"):
        return
    if not (isinstance(tool, str) and tool.lower() == "tavily"):
        found = f'"{tool}"' if isinstance(tool, str) else f"of type {type(tool).__name__}"
        raise InputError(
            f'the search tool {found} is unknown. Use "tavily" or, from Python, a function or a LangChain tool. '
            "A preset or a saved run holds only a function's name, so pass the function again."
        )
    if find_spec("tavily") is None:
        raise InputError(f"searching with Tavily needs its client. {install_hint('search')}")
    if need_key and not os.environ.get(KEY_VARIABLE, "").strip():
        raise InputError(_NO_KEY)


async def search(tool: object, query: str, *, key: str | None, seconds: float) -> str:
    """The first few results, as text. `key` is Tavily's, if not the environment's. Raises SearchError."""
    key = (key or os.environ.get(KEY_VARIABLE, "")).strip()
    try:
        async with asyncio.timeout(seconds):
            return _as_text(await _call(tool, query, key, seconds))
    except Exception as error:  # noqa: BLE001 - the user's tool may raise anything
        message = " ".join((str(error).replace(key, MASK) if key else str(error)).split())
        raise SearchError(f"{type(error).__name__}: {message[:_LONGEST_ERROR]}".removesuffix(": ")) from None


async def _call(tool: Any, query: str, key: str, seconds: float) -> object:
    if isinstance(tool, str):
        check_search(tool, need_key=not key)
        # Importing the client and loading its certificates would both hold up the event loop.
        async with await asyncio.to_thread(_tavily_client, key) as client:
            return await client.search(query[:_LONGEST_TAVILY_QUERY], max_results=_MOST_RESULTS, timeout=seconds)
    if hasattr(tool, "ainvoke"):
        return await tool.ainvoke(query)
    found = await asyncio.to_thread(tool, query)
    return await found if inspect.isawaitable(found) else found


def _tavily_client(key: str) -> Any:
    from tavily import AsyncTavilyClient  # type: ignore[import-untyped]

    return AsyncTavilyClient(api_key=key, api_base_url=os.environ.get(URL_VARIABLE))


def _as_text(found: object) -> str:
    if isinstance(found, str):
        with suppress(ValueError):
            found = parsed if isinstance(parsed := json.loads(found), list | dict) else found
    if isinstance(found, str):
        return found[: _MOST_RESULTS * _LONGEST_RESULT]
    results = found.get("results") if isinstance(found, Mapping) else found
    if not isinstance(results, list | tuple):
        raise TypeError(f"the tool gave a {type(found).__name__}, not a list of results with title, content and url")
    return "\n\n".join(map(_result, results[:_MOST_RESULTS])) or "No results."


def _result(item: object) -> str:
    names = ("title", "url", "content")
    parts = [item.get(name) if isinstance(item, Mapping) else getattr(item, name, None) for name in names]
    text = item if isinstance(item, str) else "\n".join(str(part) for part in parts if part)
    return (text or str(item))[:_LONGEST_RESULT]


_CONFIDENCES = ["low", "medium", "high"]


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
    """The quotes that are in the response, and the `refused` ones that are not."""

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


T = TypeVar("T")

_UNASSESSED = Risk("medium", "The quote could not be checked.")


@dataclass(slots=True)
class TraitJudgment:
    """The deep judgment of one trait. `run` fills it in, and leaves `score` None if a step fails."""

    case: Case
    response: str
    trait: LLMRubricTrait
    settings: DeepSettings
    excerpts: list[Excerpt] = field(default_factory=list)
    reasoning: str | None = None
    score: bool | int | None = None
    label: str | None = None
    completed: list[str] = field(default_factory=list)
    calls: int = 0
    retries: int = 0

    async def run(self) -> None:
        if self.settings.excerpts:
            self.excerpts = await self._quote()
            self.completed.append("excerpt_extraction")
            if not self.excerpts:
                return
        if self.settings.search:
            self.excerpts = await together(map(self._assess, self.excerpts))
            self.completed.append("hallucination_assessment")
        self.reasoning = await self._reason()
        if self.reasoning is None:
            return
        self.completed.append("reasoning_generation")
        if value := await self._score(self.reasoning):
            self.score, self.label = value
            self.completed.append("score_extraction")

    def metadata(self) -> dict[str, Any]:
        return {
            "stages_completed": self.completed,
            "model_calls": self.calls,
            "had_excerpts": self.settings.excerpts,
            "excerpt_retry_count": self.retries,
            "excerpt_validation_failed": self.settings.excerpts and not self.excerpts,
        }

    def risk(self) -> dict[str, Any] | None:
        levels = [excerpt.risk.level for excerpt in self.excerpts if excerpt.risk]
        return {"overall_risk": worst(self.excerpts), "per_excerpt_risks": levels} if levels else None

    async def _quote(self) -> list[Excerpt]:
        def read(reply: dict[str, Any]) -> list[Excerpt]:
            return read_quotes("excerpts", reply.get("excerpts"))

        most = max(self.settings.max_excerpts, 1)
        refused: list[str] = []
        for attempt in range(self.settings.retries + 1):
            self.retries = attempt
            feedback = prompts.quote_feedback(attempt, refused)
            prompt = prompts.trait_quotes_prompt(self.case, describe(self.trait), self.response, most, feedback)
            if (quotes := await self._ask(prompt, object_of({"excerpts": QUOTES}), read, "excerpts")) is None:
                break
            kept, refused = await sift(quotes, self.response, self.settings.threshold, most)
            if kept:
                return kept
        return []

    async def _assess(self, excerpt: Excerpt) -> Excerpt:
        excerpt = await searched(self.case, self.case.config.deep_judgment_rubric_search_tool, excerpt)
        if excerpt.search_results is None:
            return replace(excerpt, risk=_UNASSESSED)
        prompt = prompts.risk_prompt(self.case, {"quote": (excerpt.text, excerpt.search_results)}, self.trait.name)
        return replace(excerpt, risk=await self._ask(prompt, RISK, read_risk, "hallucination") or _UNASSESSED)

    async def _reason(self) -> str | None:
        def read(reply: dict[str, Any]) -> str:
            if not (isinstance(text := reply.get("reasoning"), str) and text.strip()):
                raise ValueError('"reasoning" must be a few sentences of text')
            return text

        quotes = [excerpt.evidence() for excerpt in self.excerpts]
        reference = self.case.question.raw_answer if self.trait.include_ground_truth else None
        prompt = prompts.trait_reasoning_prompt(self.case, describe(self.trait), self.response, quotes, reference)
        return await self._ask(prompt, object_of({"reasoning": {"type": "string"}}), read, "reasoning")

    async def _score(self, reasoning: str) -> tuple[bool | int, str | None] | None:
        key = REPLY_KEYS[str(self.trait.kind)]
        prompt = prompts.trait_score_prompt(self.case, describe(self.trait), reasoning)
        schema = object_of({key: value_schema(self.trait)})
        return await self._ask(prompt, schema, lambda reply: read_value(self.trait, reply.get(key)), "scoring")

    async def _ask(self, prompt: Prompt, schema: Schema, read: Callable[[dict[str, Any]], T], step: str) -> T | None:
        self.calls += 1
        return await self.case.judge.try_to_ask(prompt, schema, read, stage=f"deep_judgment_rubric_{step}")


def collapsed(text: str) -> str:
    return " ".join(text.split())


def match(quote: str, text: str, threshold: float) -> float | None:
    """The share of `quote` that is one unbroken run of `text`, or None if under `threshold`. Both are `collapsed`."""
    if not quote or quote in text:
        score = 1.0 if quote else 0.0
    else:
        score = _longest_run(quote, text, max(int(threshold * len(quote)) - 1, 0)) / len(quote)
    return score if score >= threshold else None


def _longest_run(quote: str, text: str, floor: int) -> int:
    """The length of the longest common substring, or `floor` if that is more.

    difflib gives the same, but takes seconds on a long text. This costs about one `in` per place that could beat
    the best so far.
    """
    best, start = floor, 0
    while start + best < len(quote):
        if quote[start : start + best + 1] in text:
            best = _longest_prefix(quote[start:], text)
        start += 1
    return best


def _longest_prefix(quote: str, text: str) -> int:
    return bisect_left(range(1, len(quote) + 1), True, key=lambda length: quote[:length] not in text)


_LEVELS = ["none", "low", "medium", "high"]

# The justification comes first, so that the risk can follow from it.
RISK: Schema = object_of({"justification": {"type": "string"}, "risk": {"type": "string", "enum": _LEVELS}})


def read_risk(given: object) -> Risk:
    if not isinstance(given, dict) or (level := str(given.get("risk", "")).lower()) not in _LEVELS:
        raise ValueError(f'each "risk" must be one of {", ".join(_LEVELS)}')
    return Risk(level, str(given.get("justification") or ""))


def worst(excerpts: Iterable[Excerpt]) -> str | None:
    return max((excerpt.risk.level for excerpt in excerpts if excerpt.risk), key=_LEVELS.index, default=None)


async def searched(case: Case, tool: object, excerpt: Excerpt) -> Excerpt:
    """The excerpt with its search results, or as it was if the search fails."""
    # Results change from day to day. Unless they are remembered, every later call would be paid for again.
    cache = case.judge.cache
    key = cache.key([Message.system("search"), Message.user(excerpt.text)])
    reading = cache.recall(key) or (CachedReply(*cache.kept[key]) if key in cache.kept else None)
    if reading is None:
        setup = case.unit.setup
        try:
            results = await search(tool, excerpt.text, key=setup.search_key, seconds=setup.config.request_timeout)
        except SearchError as error:
            case.judge.meter.warn(f"a search failed: {error}")
            return excerpt
        # Another trait may have searched for the same quote meanwhile, and only one result can be remembered.
        reading = CachedReply(*cache.kept[key]) if key in cache.kept else CachedReply.of({"results": results}, [])
    cache.keep(key, reading)
    return replace(excerpt, search_results=reading.value["results"])


Evidence = dict[str, list[Excerpt]]


async def read_deeply(
    case: Case, schema: Schema, response: str, read: Callable[[dict[str, Any]], BaseAnswer]
) -> tuple[BaseAnswer, VerificationResultDeepJudgment]:
    """Fill a template by quotes and reasoning. Raises CallError or UnreadableReplyError, as one parsing call would."""
    config, steps = case.config, _FieldJudgment(case, schema, response)
    evidence = await steps.quote() if config.deep_judgment_mode == "full" else None
    is_searched = evidence is not None and config.deep_judgment_search_enabled
    if evidence and is_searched:
        evidence = await steps.assess(evidence)
    reasoning = await steps.reason(evidence)
    filled = await steps.fill(reasoning, read)
    part = VerificationResultDeepJudgment(
        deep_judgment_mode=config.deep_judgment_mode,
        deep_judgment_performed=True,
        extracted_excerpts={name: [item.record() for item in items] for name, items in (evidence or {}).items()},
        attribute_reasoning=reasoning,
        deep_judgment_stages_completed=steps.completed,
        deep_judgment_model_calls=steps.calls,
        deep_judgment_excerpt_retry_count=steps.retries,
        attributes_without_excerpts=[name for name, items in (evidence or {}).items() if not items],
        deep_judgment_search_enabled=is_searched,
        hallucination_risk_assessment=_risks(evidence) if evidence and is_searched else None,
    )
    return filled, part


def _risks(evidence: Evidence) -> dict[str, str]:
    """Each field's worst risk: high if it has no quotes, and absent if none of them could be assessed."""
    return {name: risk for name, items in evidence.items() if (risk := worst(items) if items else "high")}


@dataclass(slots=True)
class _FieldJudgment:
    """Filling a template by way of quotes and reasoning, in place of one parsing call."""

    case: Case
    schema: Schema
    response: str
    completed: list[str] = field(default_factory=list)
    calls: int = 0
    retries: int = 0

    @property
    def names(self) -> list[str]:
        return list(self.schema["properties"])

    async def quote(self) -> Evidence:
        """The quotes for each field, from the judge's last attempt."""
        config = self.case.config
        most = max(config.deep_judgment_max_excerpts_per_attribute, 1)
        threshold = config.deep_judgment_fuzzy_match_threshold
        left = config.deep_judgment_excerpt_retry_attempts + 1
        refused: list[str] = []
        while True:
            try:
                quotes = await self._ask_for_quotes(most, refused)
            except UnreadableReplyError:
                # The judge has been asked again already, and those calls count as attempts.
                if (left := left - MOST_CALLS) <= 0:
                    raise
            else:
                sifted = {name: await sift(items, self.response, threshold, most) for name, items in quotes.items()}
                refused = [text for one in sifted.values() for text in one.refused]
                if not refused or (left := left - 1) <= 0:
                    self.completed.append("excerpts")
                    return {name: one.kept for name, one in sifted.items()}
            self.retries += 1

    async def _ask_for_quotes(self, most: int, refused: list[str]) -> Evidence:
        def read(reply: dict[str, Any]) -> Evidence:
            return {name: read_quotes(name, reply.get(name)) for name in self.names}

        feedback = prompts.quote_feedback(self.retries, refused)
        prompt = prompts.field_quotes_prompt(self.case, self.schema, self.response, most, feedback)
        self.calls += 1
        schema = object_of(dict.fromkeys(self.names, QUOTES))
        return await self.case.judge.ask(prompt, schema, read, stage="deep_judgment_excerpts")

    async def assess(self, evidence: Evidence) -> Evidence:
        """Add search results and a risk to each quote, as far as the searches and the call succeed."""
        tool = self.case.config.deep_judgment_search_tool
        distinct = {item.text: item for items in evidence.values() for item in items}
        found = await together(searched(self.case, tool, item) for item in distinct.values())
        results = {item.text: item.search_results for item in found if item.search_results is not None}
        risks = await self._ask_for_risks(results) if results else {}
        return {
            name: [replace(item, search_results=results.get(item.text), risk=risks.get(item.text)) for item in items]
            for name, items in evidence.items()
        }

    async def _ask_for_risks(self, results: dict[str, str]) -> dict[str, Risk]:
        labels = {f"quote_{number}": text for number, text in enumerate(results, 1)}

        def read(reply: dict[str, Any]) -> dict[str, Risk]:
            return {text: read_risk(reply.get(label)) for label, text in labels.items()}

        prompt = prompts.risk_prompt(self.case, {label: (text, results[text]) for label, text in labels.items()})
        self.calls += 1
        schema = object_of(dict.fromkeys(labels, RISK))
        risks = await self.case.judge.try_to_ask(prompt, schema, read, stage="deep_judgment_hallucination_assessment")
        if risks:
            self.completed.append("excerpt_hallucination_assessment")
        return risks or {}

    async def reason(self, evidence: Evidence | None) -> dict[str, str]:
        def read(reply: dict[str, Any]) -> dict[str, str]:
            given = {name: reply[name] for name in self.names if reply.get(name) is not None}
            return {name: text if isinstance(text, str) else to_json(text).decode() for name, text in given.items()}

        quotes = {name: [item.evidence() for item in items] for name, items in (evidence or {}).items()}
        prompt = prompts.field_reasoning_prompt(self.case, self.schema, self.response, quotes)
        self.calls += 1
        schema = object_of({name: {"type": "string"} for name in self.names})
        try:
            reasoning = await self.case.judge.ask(prompt, schema, read, stage="deep_judgment_reasoning")
        except UnreadableReplyError as error:
            self.case.judge.meter.warn(f"deep_judgment_reasoning failed: {error}")
            reasoning = {}
        self.completed.append("reasoning")
        return reasoning

    async def fill(self, reasoning: dict[str, str], read: Callable[[dict[str, Any]], BaseAnswer]) -> BaseAnswer:
        self.calls += 1
        prompt = prompts.field_values_prompt(self.case, reasoning)
        filled = await self.case.judge.ask(prompt, self.schema, read, stage="parsing")
        self.completed.append("parameters")
        return filled


@dataclass(frozen=True, slots=True)
class DeepTraits:
    """The deep judgments of a row's traits, less those that failed. The caller adds `part.standard_rubric_scores`."""

    scores: dict[str, bool | int]
    labels: dict[str, str]
    part: VerificationResultDeepJudgmentRubric


async def judge_traits_deeply(
    case: Case, response: str, traits: list[tuple[LLMRubricTrait, DeepSettings]]
) -> DeepTraits:
    """Judge all traits at once. An outage is a GradingError, which leaves the row pending."""

    judgments = {trait.name: TraitJudgment(case, response, trait, settings) for trait, settings in traits}
    await together(judgment.run() for judgment in judgments.values())
    heard = judgments.items()
    scores = {name: one.score for name, one in heard if one.score is not None}
    part = VerificationResultDeepJudgmentRubric(
        deep_judgment_rubric_performed=True,
        extracted_rubric_excerpts={
            name: [excerpt.record() for excerpt in one.excerpts] for name, one in heard if one.settings.excerpts
        },
        rubric_trait_reasoning={name: one.reasoning for name, one in heard if one.reasoning},
        deep_judgment_rubric_scores=scores,
        standard_rubric_scores={},
        trait_metadata={name: one.metadata() for name, one in heard},
        traits_without_valid_excerpts=[name for name in judgments if name not in scores],
        rubric_hallucination_risk_assessment={name: risk for name, one in heard if (risk := one.risk())} or None,
        total_deep_judgment_model_calls=sum(one.calls for one in judgments.values()),
        total_traits_evaluated=len(judgments),
        total_excerpt_retries=sum(one.retries for one in judgments.values()),
    )
    return DeepTraits(scores, {name: one.label for name, one in heard if one.label is not None}, part)
