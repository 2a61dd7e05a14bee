"""A unit's way to its rows: one answer, and then a row from each judge."""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from karenina import failures
from karenina.answering import NoAnswerError, Unit, buy_answer
from karenina.failures import confirmed, is_doubted
from karenina.grading.case import Case, Findings
from karenina.grading.comparison import Exam
from karenina.grading.judge import Judge, ReplyCache
from karenina.grading.pipeline import examine
from karenina.grading.row import History, build_row, defer_if_unread, purchase_of
from karenina.grading.template import (
    InvalidTemplateError,
    StuckError,
    Template,
    UserCode,
    compile_template,
    describe_error,
)
from karenina.models.model import Model
from karenina.models.types import Meter
from karenina.schemas.entities.source import is_placeholder
from karenina.schemas.results.failure import Failure
from karenina.schemas.run import Answer
from karenina.schemas.setup import Setup
from karenina.schemas.verification.result_components import VerificationResult

# A question's units are lent close together, so a small cache serves them all, and memory stays flat.
_CACHED_TEMPLATES = 512


@dataclass(frozen=True, slots=True)
class Start:
    """What every judge of a unit starts from. With a `failure`, there is nothing for them to do."""

    unit: Unit
    answer: Answer | None
    template: Template | None = None
    failure: Failure | None = None
    wasted: Meter | None = None
    """What was spent on an answer that never came."""
    partial: Answer | None = None


class Grader:
    """One lane's. `models` are in the order of the setup's seats."""

    def __init__(self, setup: Setup, models: Sequence[Model]) -> None:
        self._setup, self._models = setup, models
        self._stand_ins = [models[judge_model.number] for judge_model in setup.trait_models]
        self._exams = [None if judge_model.is_no_judge else Exam() for judge_model in setup.judges]
        self._user_code = UserCode()
        self._template = lru_cache(_CACHED_TEMPLATES)(_template_or_failure)

    async def answer(self, unit: Unit, stored: Answer | None, histories: Collection[History]) -> Start:
        if not stored and histories and all(is_doubted(history.last_try, self._setup) for history in histories):
            return Start(unit, None)
        template = None
        if self._setup.config.evaluation_mode != "rubric_only":
            template = await self._user_code.run(self._template, unit.question.template)
        if isinstance(template, Failure):
            return Start(unit, stored, failure=template)
        meter = Meter()
        try:
            answer = stored or await buy_answer(unit, self._models[unit.answerer.number], meter)
        except NoAnswerError as error:
            return Start(unit, None, failure=error.failure, wasted=meter, partial=error.partial)
        return Start(unit, answer, template)

    async def grade(self, start: Start, judge: int, history: History) -> VerificationResult:
        if history.last_try and is_doubted(history.last_try, self._setup):
            return self._finished(confirmed(history.last_try), history)
        judge_model, started = self._setup.judges[judge], time.monotonic()
        setup = self._setup
        cache = ReplyCache(judge_model.fingerprint, history.readings(setup))
        asked = Judge(
            self._models[judge_model.number],
            Meter(),
            judge_model.config.system_prompt,
            cache,
            setup.prompts.replace or {},
        )
        findings = Findings(failure=start.failure)
        if start.answer and not start.failure:
            try:
                case = Case(start.unit, start.answer, start.template, asked, self._user_code, self._stand_ins)
                case = replace(case, exam=self._exams[judge], earlier=history.earlier(setup, judge_model))
                findings = await examine(case)
            except Exception as error:  # noqa: BLE001 (a template's objects can raise anywhere, and cost only their row)
                findings = Findings(failure=failures.unexpected(failures.VERIFYING, describe_error(error)))
        elif start.wasted and not start.partial:
            asked.meter.retries.update(start.wasted.retries)
        answer = start.answer or start.partial
        row = build_row(start.unit, judge_model, answer, findings, asked.meter, time.monotonic() - started)
        if start.wasted:
            # Only the unit's first row says so, or the run's spend would count it once for each judge.
            row.lost, start.wasted.bought = purchase_of(start.wasted), []
        row.readings = history.readings(setup) | cache.kept or None
        return self._finished(row, history)

    def _finished(self, row: VerificationResult, history: History) -> VerificationResult:
        if self._setup.retries_agents:
            defer_if_unread(row)
        return history.merged(row, self._setup)


def _template_or_failure(source: str) -> Template | Failure:
    if is_placeholder(source):
        return failures.invalid_template("the question has no template yet")
    try:
        return compile_template(source)
    except InvalidTemplateError as error:
        return failures.invalid_template(error.message)
    except StuckError as error:
        return failures.invalid_template(f"the template does not load: {error}")
