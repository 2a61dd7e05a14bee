"""Reading an answer into its template, and saying why it is wrong. An imported one goes in steps, the cheapest first.

1. Code settles a bare value, or one explicit final answer.
2. A judge reads any other reply without seeing the reference, and code compares what it read.
3. What code cannot settle is put to the judge with the reference.

Code reads every reply too. A judge overrules it, or passes other words, only if it has passed the exam.
"""

import asyncio
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from karenina import failures
from karenina.display import opening
from karenina.encoding import Schema, to_json
from karenina.failures import GradingError, doubted
from karenina.grading.case import Case, Findings, Parsed, Read
from karenina.grading.judge import MOST_CALLS, Prompt, UnreadableReplyError, comparison_prompt, says_same
from karenina.grading.prompts import parsing_prompt
from karenina.grading.template import RegexOutcome, Template, UnfitFieldsError, Verdict
from karenina.matching import MatchRules, expected_answer
from karenina.matching.formulas import without_waiting
from karenina.matching.replies import Found
from karenina.matching.words import AnyAccepted, EveryItem, holds
from karenina.models.types import CallError
from karenina.schemas.entities import BaseAnswer
from karenina.schemas.messages import NoFinalMessageError
from karenina.schemas.primitives.comparisons import as_reply
from karenina.schemas.results.failure import Failure
from karenina.schemas.verification.result_components import Step

_UNSETTLED = "neither code nor the judge could settle whether the answer is right"
_UNTRUSTED = (
    "the judge failed its exam on answers that are known to be wrong, so it cannot pass synonyms or overrule code"
)
_ROOM_FOR_JSON = 400
_COMPARED = "compared"


@dataclass(frozen=True, slots=True)
class _Decision:
    """A verdict, the `value` that the reply was taken to give, and the step that decided. None leaves it unscored."""

    verdict: bool | None
    value: Any
    step: Step


async def grade_in_steps(case: Case, template: Template, found: Findings, filled: BaseAnswer | None) -> Findings:
    """Grade an imported answer, from the reading in `filled` if it has one already. Raises GradingError."""
    steps = _Steps(case, template)
    if case.answer.parsed_fields:
        return steps.findings(found, await steps.replay(case.answer.parsed_fields))
    with failing_the_row(case):
        decision = await (steps.read() if filled is None else steps.given(getattr(filled, steps.field)))
        return steps.findings(found, await steps.compare(decision))


class _Steps:
    def __init__(self, case: Case, template: Template) -> None:
        answer = template.one_answer()
        assert answer
        self._case, self._template = case, template
        self.field, self._match, self._truth = answer
        asked = case.question.with_options if self._match.options else case.question.text
        try:
            self._expected = self._match.expected(self._truth, asked)
        except ValueError as error:
            raise GradingError(failures.invalid_template(f"the ground truth cannot be used: {error}")) from None
        self._was_unreadable = False
        earlier = case.earlier.template if case.earlier else None
        self._earlier = (earlier and earlier.parsed_llm_response) or {}

    async def read(self) -> _Decision:
        """Decide by code, or else by the judge's reading: steps 1 and 2."""
        response = self._case.response(whole=False)
        if plain := await without_waiting(self._expected.unmistakable, response):
            return _Decision(*plain, "code")
        own = _Decision(*await without_waiting(self._expected.read_prose, response), "code")
        if self._case.answer.is_partial and not own.verdict:
            # Unfinished working names many values, and a judge would pick one. That is no answer.
            return replace(own, verdict=False)
        if not self._case.exam or self._expected.is_prose:
            return own
        value = await self._reading(response, is_needed=own.verdict is None)
        if not self._is_faithful(value, response):
            return own
        judged = _Decision((await self._find(as_reply(value))).verdict, value, "reading")
        # Copied words can be checked against the reply, but one of a few choices may be a guess.
        is_checked = own.verdict is None and not (self._match.options or isinstance(self._truth, bool))
        if is_checked or judged.verdict == own.verdict:
            return judged
        return judged if judged.verdict is not None and await self._is_trusted(must_know=own.verdict is None) else own

    async def given(self, value: Any) -> _Decision:
        """Decide from a reading that came by another way. Code reads the answer only if that found nothing."""
        if as_reply(value):
            return _Decision((await self._find(as_reply(value))).verdict, value, "reading")
        response = None if self._case.parses_workspace else self._case.final_message
        return _Decision(*(await self._find(response) if response else Found(False)), "code")

    async def replay(self, fields: dict[str, Any]) -> _Decision:
        """The recorded reading and comparison, without a call."""
        decision = await self.given(fields.get(self.field))
        return self._as_compared(fields, decision) or decision

    async def compare(self, decision: _Decision) -> _Decision:
        """Put a decision to the judge with the reference, if its word could change it: step 3."""
        case, expected = self._case, self._expected
        is_open = decision.verdict is None or (expected.is_prose and not self._is_the_reference())
        may_be_synonym = decision.verdict is False and expected.has_synonyms and decision.value is not None
        if case.answer.is_partial and decision.step == "code" and not decision.verdict:
            return decision
        if not (case.exam and self._match.synonyms and (is_open or may_be_synonym)):
            return decision
        if compared := self._as_compared(self._earlier, decision):
            return compared
        if is_open and not await self._is_trusted(must_know=True):
            return decision
        if not is_open and (case.earlier or case.exam.known(case.judge) is False):
            return decision if case.earlier else self._distrusted(decision)
        same = await self._says_same(decision)
        if same and not await self._is_trusted(must_know=True):
            return decision
        return decision if same is None else _Decision(same, decision.value, "comparison")

    def findings(self, found: Findings, decision: _Decision) -> Findings:
        passed, field = bool(decision.verdict), self.field
        parsed = {field: decision.value}
        if decision.step == "comparison":
            parsed[_COMPARED] = {"with": self._expected.text, "same": passed}
        results = {field: decision.verdict}
        scores = {field: None if decision.verdict is None else float(passed)}
        verdict = Verdict(
            passed, None, scores[field], parsed, {field: self._truth}, results, scores, None, RegexOutcome()
        )
        if decision.verdict is None:
            return found._replace(verdict=verdict, failure=self._unsettled())
        failure = None if passed else failures.wrong(mismatch(decision.value, self._expected.text))
        return found._replace(passed=passed, verified=True, verdict=verdict, decided_by=decision.step, failure=failure)

    async def _find(self, text: str) -> Found:
        return await without_waiting(self._expected.read, text)

    async def _reading(self, response: str, *, is_needed: bool) -> Any:
        """What the judge reads, or None. An unreadable reply is asked for again only if code has no view."""
        case, field = self._case, self.field
        schema = self._template.judge_schema(case.config.include_extraction_hints) or {}
        prompt = reading_prompt(case, self._template, response)
        prompt = prompt._replace(longest_reply=_ROOM_FOR_JSON + len(json.dumps(response)))
        if case.earlier and case.judge.key(prompt, schema) not in case.judge.cache.earlier:
            return self._earlier.get(field)
        try:
            calls = MOST_CALLS if is_needed else 1
            return await case.judge.ask(
                prompt, schema, lambda reply: reply.get(field), stage="parsing", most_calls=calls
            )
        except UnreadableReplyError as error:
            case.judge.meter.warn(f"code read the answer, since {error}")
            self._was_unreadable = True
            return None

    def _is_faithful(self, value: Any, response: str) -> bool:
        """Whether a reading could have been copied from the response. One of a few choices need not be."""
        if isinstance(self._truth, bool):
            return isinstance(value, bool)
        if self._match.options:
            return bool(value) and all(
                item in self._match.options for item in (value if isinstance(value, list) else [value])
            )
        text, question = as_reply(value), self._case.question.text
        is_echo = holds(question, text) and not holds(question, self._expected.text)
        return not isinstance(value, bool) and holds(response, text) and not is_echo

    def _is_the_reference(self) -> bool:
        """Whether the response is the reference and no more."""
        plain = self._expected.unmistakable(self._case.final_message or "")
        return bool(plain and plain.verdict)

    def _as_compared(self, fields: dict[str, Any], decision: _Decision) -> _Decision | None:
        """The comparison that an earlier row records, if it was with the same reference."""
        match fields.get(_COMPARED):
            case {"with": self._expected.text, "same": bool(same)}:
                return _Decision(same, decision.value, "comparison")
        # A template that release 1.0 imported had the judge's comparison as its only value.
        earlier, said = self._case.earlier, fields.get(self.field)
        is_same_reference = earlier and earlier.metadata.raw_answer == self._case.question.raw_answer
        if is_same_reference and isinstance(said, bool) and not isinstance(self._truth, bool):
            return _Decision(said, decision.value, "comparison")
        return None

    async def _says_same(self, decision: _Decision) -> bool | None:
        case, expected = self._case, self._expected
        said = as_reply(decision.value) if decision.step == "reading" else case.response(whole=False)
        reference, note = expected.text, None
        if isinstance(expected, AnyAccepted):
            reference, note = "\n".join(item.text for item in expected.accepted), "Any one line of it is enough."
        elif isinstance(expected, EveryItem):
            note = f"Every item of it is needed and no other, in {'the same' if expected.is_ordered else 'any'} order."
        elif self._match.tolerance or self._match.kind == "number":
            reference = str(expected)
        prompt = comparison_prompt(case.question.conversation, reference, said, note)
        try:
            return await says_same(case.judge, prompt, "comparison")
        except UnreadableReplyError as error:
            case.judge.meter.warn(f"comparison failed: {error}")
            return None

    async def _is_trusted(self, *, must_know: bool = False) -> bool:
        """Whether the judge has passed its exam. A regrade pays for one only if the row has no verdict without it."""
        case = self._case
        assert case.exam
        is_passed = case.exam.known(case.judge)
        # A row of release 1.0 keeps that release's promise: regrading it makes no call.
        if is_passed is None and (
            not case.earlier or (must_know and (case.earlier.decided_by or self._expected.is_prose))
        ):
            is_passed = await case.exam.is_passed(case.judge)
        if is_passed is False:
            case.judge.meter.warn(_UNTRUSTED)
        return bool(is_passed)

    def _distrusted(self, decision: _Decision) -> _Decision:
        self._case.judge.meter.warn(_UNTRUSTED)
        return decision

    def _unsettled(self) -> Failure:
        failure = failures.unparsed(_UNSETTLED if self._case.exam else NEEDS_A_JUDGE)
        return failures.doubted(failure, self._case.unit.setup) if self._was_unreadable else failure


async def fill(case: Case, schema: Schema, read: Read, text: str, prompt: Prompt) -> Parsed:
    """Deep judgment reads `text` with prompts of its own. Raises CallError or UnreadableReplyError."""
    if case.config.deep_judgment_mode != "disabled":
        from karenina.grading.deep import read_deeply

        return Parsed(*await read_deeply(case, schema, text, read))
    return Parsed(await case.judge.ask(prompt, schema, read, stage="parsing"))


@contextmanager
def failing_the_row(case: Case) -> Iterator[None]:
    """Turn what can go wrong in reading an answer into a GradingError."""
    try:
        yield
    except NoFinalMessageError as error:
        raise GradingError(failures.unparsed(f"there is nothing to grade: {error}")) from None
    except UnreadableReplyError as error:
        raise GradingError(doubted(failures.unparsed(str(error)), case.unit.setup)) from None
    except UnfitFieldsError as error:
        raise GradingError(failures.unparsed(str(error))) from None
    except CallError as error:
        raise GradingError(failures.call_failure(error, failures.PARSING, case.unit.setup)) from None


def reading_prompt(case: Case, template: Template, response: str) -> Prompt:
    ground_truth = template.ground_truth() if case.unit.setup.exposes_ground_truth else None
    return parsing_prompt(case.question.conversation, response, extra=case.prompts.parsing, ground_truth=ground_truth)


NEEDS_A_JUDGE = "code cannot tell whether the answer is right without a judge"
NO_ANSWER = "no answer was found"

_LONGEST_VALUE = 80
_MOST_FIELDS = 3
# A longer answer may name the value in passing, and then the judge is right to give null.
_SHORT_ANSWER = 400


def mismatch(read: Any, expected: Any) -> str:
    return NO_ANSWER if read is None else f"read {_shown(read)}, expected {_shown(expected)}"


def why_wrong(verdict: Verdict) -> str:
    if verdict.error:
        return f"the template's verify() raised {verdict.error}"
    if verdict.fields_passed:
        return f"failed the check {', '.join(name for name, held in verdict.regex.results.items() if not held)}"
    reasons = {name: mismatch(verdict.parsed.get(name), verdict.expected[name]) for name in _failed(verdict)}
    if len(reasons) == len(verdict.expected) == 1:
        return reasons.popitem()[1]
    listed = "; ".join(f"{name}: {reason}" for name, reason in list(reasons.items())[:_MOST_FIELDS])
    return listed or f"read {_shown(verdict.parsed)}, which the template does not pass"


async def misread_by_judge(case: Case, verdict: Verdict) -> Failure | None:
    """Leaves a row unscored that fails only on nulls or made-up text, where the answer plainly holds each value."""
    names, response = _failed(verdict), case.final_message
    if verdict.error or not (verdict.regex.success and names and response):
        return None

    def is_misread(name: str) -> bool:
        read = verdict.parsed.get(name)
        is_made_up = isinstance(read, str) and read != verdict.expected[name] and not holds(response, read)
        if not ((read is None or is_made_up) and _is_plain(verdict.expected[name])):
            return False
        expected = expected_answer(str(verdict.expected[name]), case.question.text, MatchRules())
        found = expected.read(response) if len(response) <= _SHORT_ANSWER else expected.unmistakable(response)
        return bool(found and found.verdict)

    if not await asyncio.to_thread(lambda: all(map(is_misread, names))):
        return None
    return failures.unparsed(
        "the judge did not read the value that the answer gives. Try another, or regrade --reread."
    )


def _failed(verdict: Verdict) -> list[str]:
    """The fields that did not pass. Of a template with its own `verify`, those that differ from what it expects."""
    if verdict.field_results:
        return [name for name, passed in verdict.field_results.items() if not passed and name in verdict.expected]
    return [name for name, value in verdict.expected.items() if verdict.parsed.get(name, value) != value]


def _is_plain(value: Any) -> bool:
    return isinstance(value, str | int | float) and not isinstance(value, bool) and value != ""


def _shown(value: Any) -> str:
    if isinstance(value, str):
        return f'"{opening(value, _LONGEST_VALUE)}"'
    return opening(to_json(value).decode(), _LONGEST_VALUE)
