"""The steps of deep judgment for one trait."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from karenina.grading.case import Case
from karenina.grading.deep.excerpts import QUOTES, Excerpt, Risk, Schema, object_of, read_quotes, sift
from karenina.grading.deep.risks import RISK, read_risk, searched, worst
from karenina.grading.deep.settings import DeepSettings
from karenina.grading.prompts import deep as prompts
from karenina.grading.prompts.prompt import Prompt
from karenina.grading.prompts.rubrics import describe
from karenina.grading.rubrics.values import read_value, value_schema
from karenina.grading.together import together
from karenina.schemas.entities.judged_traits import LLMRubricTrait

T = TypeVar("T")

_UNASSESSED = Risk("medium", "The quote could not be checked.")


@dataclass(slots=True)
class Hearing:
    """`hold` fills in what is found, and stops at the first step that fails. `score` is then None."""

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

    async def hold(self) -> None:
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
        key = {"boolean": "result", "literal": "classification"}.get(str(self.trait.kind), "score")
        prompt = prompts.trait_score_prompt(self.case, describe(self.trait), reasoning)
        schema = object_of({key: value_schema(self.trait)})
        return await self._ask(prompt, schema, lambda reply: read_value(self.trait, reply.get(key)), "scoring")

    async def _ask(self, prompt: Prompt, schema: Schema, read: Callable[[dict[str, Any]], T], step: str) -> T | None:
        self.calls += 1
        return await self.case.judge.try_to_ask(prompt, schema, read, stage=f"deep_judgment_rubric_{step}")
