"""Asking which of a dynamic rubric's topics an answer discusses."""

from typing import Any

from karenina.grading import failures
from karenina.grading.case import Case
from karenina.grading.failures import GradingError
from karenina.grading.prompts.rubrics import presence_prompt
from karenina.grading.rubrics.values import by_trait_name, object_of, read_truth
from karenina.schemas.entities.rubric import Trait

_STAGE = "dynamic_rubric_presence_check"


async def absent_traits(case: Case, traits: list[Trait], response: str) -> list[str]:
    """The names of the traits that the judge does not find present. A failed call is a GradingError."""
    if not traits:
        return []
    names = [trait.name for trait in traits]

    def read(reply: dict[str, Any]) -> dict[str, bool]:
        given = by_trait_name(reply, "results", "present")
        return {name: read_truth(given[name]) for name in names if given.get(name) is not None}

    entry = object_of({"trait_name": {"type": "string", "enum": names}, "present": {"type": "boolean"}})
    schema = object_of({"results": {"type": "array", "description": "One for every trait", "items": entry}})
    prompt = presence_prompt(case, traits, response)
    present = await case.judge.try_to_ask(prompt, schema, read, stage=_STAGE, temperature=0.0)
    if present is None:
        reason = "the judge gave no usable reply on which dynamic traits apply; the row's warnings say why"
        raise GradingError(failures.unexpected(failures.SCORING, reason))
    for name in names:
        if name not in present:
            case.judge.meter.warn(f"trait {name!r} was skipped: the judge did not say whether its topic is present")
    return [name for name in names if not present.get(name)]
