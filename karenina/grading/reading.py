"""Having a judge read an answer into its template, and saying why the reading is wrong."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from karenina import failures
from karenina.display import opening
from karenina.encoding import Schema, to_json
from karenina.failures import GradingError, doubted
from karenina.grading.case import Case, Parsed, Read
from karenina.grading.judge import Prompt, UnreadableReplyError
from karenina.grading.prompts import parsing_prompt
from karenina.grading.template import Template, UnfitFieldsError, Verdict
from karenina.matching import MatchRules, expected_answer
from karenina.matching.texts import holds
from karenina.models.types import CallError
from karenina.schemas.messages import NoFinalMessageError
from karenina.schemas.results.failure import Failure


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
