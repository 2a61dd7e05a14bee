"""The prompts of deep judgment: quote, check, reason, then give values."""

from collections.abc import Mapping
from typing import Any

from karenina.grading.case import Case
from karenina.grading.prompts.fence import DATA_RULE, fence
from karenina.grading.prompts.prompt import Prompt, Wording
from karenina.schemas.text import to_json

_HOW_TO_QUOTE = """\
Copy each quote from the response character for character, as one unbroken passage: do not paraphrase, correct, \
shorten with "..." or join passages. A program looks for each quote in the response and refuses any that it does not \
find. Never quote the question. Make a quote long enough to be understood alone, since the next reader sees only the \
quotes. Its confidence is high if it is direct evidence, medium if it implies the point, and low if it only hints."""

_FIELD_QUOTES = """\
You are given a question, a response to it, and the fields that will be read from the response. For each field, quote \
the passages that show what value the response gives it, whether or not that value is right. If the response changes \
its mind, quote its final answer. If nothing in it bears on a field, give that field an empty list."""

_TRAIT_QUOTES = """\
You are given a trait and a response that will be judged on it. Quote the passages that best show how the response \
does on the trait. Evidence against it counts as much as evidence for it. If the trait is about the response as a \
whole, or about something that it lacks, quote the passages that are most telling."""

_RISK = """\
You are given one or more quotes from a response, each with the results of a search for it. Rate the risk that what \
each quote claims is made up, going by its search results alone:
- none: the results clearly confirm it, or it makes no claim of fact;
- low: they mostly support it;
- medium: they are mixed, or only loosely related;
- high: they contradict it, or nothing in them supports it.

Justify each rating in a sentence or two."""

_FIELD_REASONING = """\
You are given a question, the fields that will be read from a response to it, and either that response or quotes from \
it. For each field, explain in a few sentences what value the response gives, and end by stating that value in full: \
the next reader sees only your explanation.

Report, do not grade. Never answer the question yourself or correct the response. If it changes its mind, take its \
final answer. If it gives no value for a field, or the field has no quotes, say so and do not guess. If a quote has a \
hallucination risk, say how far it can be trusted."""

_FIELD_VALUES = """\
You are given a question, and notes on what a response to it says about each field of a JSON object. Fill in the \
fields from the notes alone.

Never answer the question yourself, and never correct a value. If the notes give no value for a field, use null where \
the schema allows it. Change the form of a value to fit its field's description and type, but never its meaning."""

_TRAIT_REASONING = """\
You are given a trait, a question, and either a response to that question or quotes from the response. Explain in a \
few sentences how the response does on the trait, and on nothing else. Weigh the evidence on both sides, and end with \
your conclusion: the next reader sees only your explanation. If a quote has a hallucination risk, take it into account.\
"""

_REFERENCE = "You are also given the reference answer. It is correct, and is not part of the response."

_TRAIT_SCORE = """\
You are given a trait, and an assessment of how a response does on it. Give the value of the trait that follows from \
the assessment."""


def quote_feedback(retry: int, refused: list[str]) -> str | None:
    """What went wrong with the last attempt. The number makes each retry a new question to the judge's memory."""
    if not retry:
        return None
    if not refused:
        return f"This is attempt {retry + 1}. The last one gave no usable quote. Read the response again."
    return (
        f"This is attempt {retry + 1}. These quotes from the last one are not in the response:\n\n"
        f"{_data('refused', refused)}\n\n"
        "Give your whole reply again, with the quotes that were good, and copy exactly."
    )


def field_quotes_prompt(case: Case, fields: dict[str, Any], response: str, most: int, feedback: str | None) -> Prompt:
    material = [_data("fields", fields), _question(case), fence("response", response), feedback]
    return _prompt(
        case,
        [Wording.of("deep_judgment_excerpts", _FIELD_QUOTES), _HOW_TO_QUOTE, f"Give at most {most} for each field."],
        material,
    )


def trait_quotes_prompt(case: Case, trait: str, response: str, most: int, feedback: str | None) -> Prompt:
    material = [_trait(trait), fence("response", response), feedback]
    return _prompt(
        case,
        [Wording.of("deep_judgment_rubric_excerpts", _TRAIT_QUOTES), _HOW_TO_QUOTE, f"Give at most {most}."],
        material,
    )


def risk_prompt(case: Case, quotes: Mapping[str, tuple[str, str]], trait: str | None = None) -> Prompt:
    """`quotes` are each a text and its search results, by label."""
    material = [trait and f"The quote is evidence on the trait {trait}."]
    for label, (text, results) in quotes.items():
        material += [fence(label, text), fence(f"results_for_{label}", results)]
    return _prompt(case, [Wording.of("deep_judgment_risk", _RISK)], material)


def field_reasoning_prompt(case: Case, fields: dict[str, Any], response: str, quotes: object) -> Prompt:
    return _prompt(
        case,
        [Wording.of("deep_judgment_reasoning", _FIELD_REASONING)],
        [_data("fields", fields), _question(case), _evidence(response, quotes)],
    )


def field_values_prompt(case: Case, reasoning: dict[str, str]) -> Prompt:
    return Prompt.of(
        [Wording.of("deep_judgment_values", _FIELD_VALUES), DATA_RULE, case.prompts.parsing],
        [_question(case), _data("notes", reasoning)],
    )


def trait_reasoning_prompt(case: Case, trait: str, response: str, quotes: object, reference: str | None) -> Prompt:
    material = [_trait(trait), _question(case), reference and fence("reference", reference)]
    return _prompt(
        case,
        [Wording.of("deep_judgment_rubric_reasoning", _TRAIT_REASONING), reference and _REFERENCE],
        [*material, _evidence(response, quotes)],
    )


def trait_score_prompt(case: Case, trait: str, reasoning: str) -> Prompt:
    return _prompt(
        case, [Wording.of("deep_judgment_rubric_score", _TRAIT_SCORE)], [_trait(trait), fence("assessment", reasoning)]
    )


def _prompt(case: Case, instructions: list[str | Wording | None], material: list[str | None]) -> Prompt:
    return Prompt.of([*instructions, DATA_RULE, case.prompts.deep_judgment], material)


def _trait(description: str) -> str:
    # Not fenced: it is the benchmark's own word on how to grade, which the judge must obey.
    return f"The trait:\n{description}"


def _question(case: Case) -> str:
    return fence("question", case.question.text)


def _evidence(response: str, quotes: object) -> str:
    return _data("quotes", quotes) if quotes else fence("response", response)


def _data(label: str, value: object) -> str:
    return fence(label, to_json(value).decode())
