"""Filling a template by way of quotes and reasoning, in place of one parsing call."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from karenina.grading.case import Case
from karenina.grading.deep.excerpts import QUOTES, Excerpt, Risk, Schema, object_of, read_quotes, sift
from karenina.grading.deep.risks import RISK, read_risk, searched, worst
from karenina.grading.judge import MOST_CALLS, UnreadableReplyError
from karenina.grading.prompts import deep as prompts
from karenina.grading.together import together
from karenina.schemas.entities.answer import BaseAnswer
from karenina.schemas.text import to_json
from karenina.schemas.verification import VerificationResultDeepJudgment

Evidence = dict[str, list[Excerpt]]


async def read_deeply(
    case: Case, schema: Schema, response: str, read: Callable[[dict[str, Any]], BaseAnswer]
) -> tuple[BaseAnswer, VerificationResultDeepJudgment]:
    """Raises CallError or UnreadableReplyError, as one parsing call would."""
    config, steps = case.config, _Steps(case, schema, response)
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
    """A field whose quotes could not be assessed is left out."""
    return {name: risk for name, items in evidence.items() if (risk := worst(items) if items else "high")}


@dataclass(slots=True)
class _Steps:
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
        """Only the last attempt counts."""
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
