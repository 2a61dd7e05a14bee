"""What one judge has before it, and what the stages of grading find."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar, cast

from karenina.answering import Unit
from karenina.grading.judge import AnswerCheck, Exam, Judge
from karenina.grading.template import Template, UserCode, Verdict
from karenina.grading.traits import parses_workspace
from karenina.models.model import Model
from karenina.schemas.entities.answer import BaseAnswer
from karenina.schemas.entities.question import StoredQuestion
from karenina.schemas.messages import NoFinalMessageError, final_message, without_headers, without_reasoning
from karenina.schemas.results.failure import Failure
from karenina.schemas.run import Answer
from karenina.schemas.verification import (
    VerificationResultDeepJudgment,
    VerificationResultDeepJudgmentRubric,
    VerificationResultRubric,
)
from karenina.schemas.verification.config import PromptConfig, VerificationConfig
from karenina.schemas.verification.result_components import Step, VerificationResult


@dataclass(frozen=True)
class Case:
    """What one judge has before it."""

    unit: Unit
    answer: Answer
    template: Template | None
    """None if only the rubric is scored."""
    judge: Judge
    user_code: UserCode
    trait_models: Sequence[Model] = ()
    """The models that agentic traits name in place of the judge."""
    exam: Exam | None = None
    """None in a run without a judge."""
    earlier: VerificationResult | None = None
    """The row that is being regraded, if the same judge gave it a verdict."""

    @property
    def question(self) -> StoredQuestion:
        return self.unit.question

    @property
    def config(self) -> VerificationConfig:
        return self.unit.setup.config

    @property
    def prompts(self) -> PromptConfig:
        return self.unit.setup.prompts

    @cached_property
    def trace(self) -> str:
        """All that the answerer said and did, less its reasoning."""
        return without_reasoning(self.answer.trace, self.answer.messages)

    @cached_property
    def checked_text(self) -> str:
        """The trace as code checks it. With our headers in it, a check for "A" would pass the reply "B"."""
        return without_headers(self.trace)

    @cached_property
    def final_message(self) -> str | None:
        try:
            return self.response(whole=False)
        except NoFinalMessageError:
            return None

    @property
    def has_workspace(self) -> bool:
        """Whether the answer's files are at hand. A replayed answer has none, nor has one from an earlier run."""
        return self.unit.workspace is not None and self.answer.files is not None

    @property
    def parses_workspace(self) -> bool:
        return parses_workspace(self.config)

    def final_files(self) -> AbstractAsyncContextManager[Path | None]:
        """A fresh copy of the workspace as the answerer left it, so that no judge can alter what another sees."""
        workspace, changes = self.unit.workspace, self.answer.files
        return workspace.copy(changes) if workspace and changes is not None else nullcontext()

    def response(self, *, whole: bool) -> str:
        """The trace, or only its final message. Raises NoFinalMessageError."""
        return self.trace if whole else final_message(self.answer.trace, self.answer.messages)


@dataclass(frozen=True, slots=True)
class Similarity:
    """The embedding check's result. `overrides` says that the judge found both values to mean the same."""

    score: float
    model: str
    overrides: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class AgenticParse:
    """How agentic parsing went. `decision` is the dynamic trigger's, and `trace` is None if nothing was investigated.

    `error` is that of the call that reads the report, and `recovery` says how the values were had without it.
    """

    decision: Literal["direct", "escalated"] | None = None
    reasoning: str | None = None
    is_malformed: bool = False
    trace: str | None = None
    error: str | None = None
    recovery: Literal["local_json"] | None = None


@dataclass(frozen=True, slots=True)
class Scores:
    """A rubric's results. `unsupported` are the traits for which deep judgment found no valid excerpt."""

    rubric: VerificationResultRubric
    deep: VerificationResultDeepJudgmentRubric | None = None

    @property
    def unsupported(self) -> list[str]:
        return (self.deep and self.deep.traits_without_valid_excerpts) or []


class Findings(NamedTuple):
    """All that one judge found. `passed` is None if no verdict was reached; a stage that did not run is None."""

    failure: Failure | None = None
    passed: bool | None = None
    verified: bool = False
    abstention: AnswerCheck | None = None
    sufficiency: AnswerCheck | None = None
    verdict: Verdict | None = None
    decided_by: Step | None = None
    similarity: Similarity | None = None
    deep: VerificationResultDeepJudgment | None = None
    agentic: AgenticParse | None = None
    scores: Scores | None = None
    is_over: bool = False
    """Whether the remaining stages are skipped."""


@dataclass(frozen=True, slots=True, kw_only=True)
class InvestigationTask:
    """What an agentic judge is to do (`task`), what it may see, and for how long."""

    task: str
    sees_workspace: bool
    sees_trace: bool
    trace_is_file: bool
    max_turns: int
    seconds: float


@dataclass(frozen=True, slots=True, kw_only=True)
class Investigation:
    """What an agentic judge did and reported. `problem` says why there is no `report`."""

    trace: str
    had_workspace: bool
    report: str = ""
    problem: str | None = None


T = TypeVar("T")


async def together(steps: Iterable[Awaitable[T]]) -> list[T]:
    """The steps' results, in order. If one fails, the others still finish, since they are being paid for."""
    steps = list(steps)
    if len(steps) == 1:  # The usual case, which needs no task.
        return [await steps[0]]
    results = await asyncio.gather(*steps, return_exceptions=True)
    for result in results:
        if isinstance(result, BaseException):
            raise result
    return cast("list[T]", results)


Read = Callable[[dict[str, Any]], BaseAnswer]


class Parsed(NamedTuple):
    """The filled template, or why there is none, with what the row shows of the way there."""

    filled: BaseAnswer | Failure
    deep: VerificationResultDeepJudgment | None = None
    agentic: AgenticParse | None = None
