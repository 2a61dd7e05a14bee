"""Checking a filled template."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from karenina.grading.templates.errors import NULL_ERRORS, USER_ERRORS, describe_error
from karenina.schemas.entities.answer import (
    BaseAnswer,
    declares_regex_checks,
    field_results,
    field_scores,
    null_fields,
)
from karenina.schemas.plain_data import plain_data
from karenina.schemas.primitives.base import TracePrimitive

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class RegexOutcome:
    """What the checks in `self.regex` found, each by name."""

    success: bool = True
    results: dict[str, bool] = field(default_factory=dict)
    details: dict[str, dict[str, Any]] = field(default_factory=dict)
    extraction: dict[str, list[Any]] = field(default_factory=dict)
    performed: bool = False


@dataclass(frozen=True, slots=True)
class Verdict:
    """The outcome of one template on one response. Every value is ready for JSON."""

    fields_passed: bool
    """What `verify()` said, without the regex checks."""
    error: str | None
    """Set when the template's code raised, which says nothing about the answer."""
    granular: Any
    parsed: dict[str, Any]
    expected: dict[str, Any]
    field_results: dict[str, bool | None] | None
    field_scores: dict[str, float | None] | None
    strategy: str | None
    regex: RegexOutcome

    @property
    def passed(self) -> bool:
        return self.fields_passed and self.regex.success


def reach_verdict(answer: BaseAnswer, trace: str) -> Verdict:
    answer._raw_trace = trace
    _or_none(_fill_trace_fields, answer, trace)
    # Read before verify() runs, since it may change them.
    parsed, expected = _or_none(_parsed, answer) or {}, _or_none(expected_values, answer) or {}
    regex, fields_passed, granular, error = RegexOutcome(success=False), False, None, None
    try:
        regex = _regex_outcome(answer, trace)
        fields_passed, granular = _verify(answer)
    except USER_ERRORS as raised:
        error = describe_error(raised)
    has_verified_fields = bool(answer.__expectations__)
    return Verdict(
        fields_passed=fields_passed,
        error=error,
        granular=granular,
        parsed=parsed,
        expected=expected,
        field_results=_or_none(field_results, answer) if has_verified_fields else None,
        field_scores=plain_data(_or_none(field_scores, answer)) if has_verified_fields else None,
        strategy=answer.__strategy__.label if answer.__strategy__ else None,
        regex=regex,
    )


def expected_values(answer: BaseAnswer) -> dict[str, Any]:
    """`self.correct`, overlaid with the VerifiedFields' ground truths."""
    correct = getattr(answer, "correct", None)
    truths = {name: item.resolve(answer._scenario_context)[0] for name, item in answer.__expectations__.items()}
    expected: dict[str, Any] = plain_data(correct | truths if isinstance(correct, dict) else truths)
    return expected


def _verify(answer: BaseAnswer) -> tuple[bool, Any]:
    """The verdict on the fields, and the granular score."""
    if answer._hook_was_cut_short:  # By a null, perhaps before it had set the checks that the answer fails.
        return False, None
    verify, granular = getattr(answer, "verify", None), getattr(answer, "verify_granular", None)
    try:
        passed = verify is None or _truth(verify())
    except NULL_ERRORS:
        if not null_fields(answer):
            raise
        # The response lacked a value that verify() needs. As an error, it would leave the pass rate's denominator.
        return False, None
    return passed, _or_none(lambda: plain_data(granular())) if granular else None


def _truth(verdict: object) -> bool:
    if isinstance(verdict, tuple) and verdict and isinstance(verdict[0], bool):
        # As in `return False, "why"`, which is true whatever it holds.
        raise TypeError("verify() must return its verdict alone, not in a tuple")
    return bool(verdict)


def _fill_trace_fields(answer: BaseAnswer, trace: str) -> None:
    for name, expectation in answer.__expectations__.items():
        if isinstance(expectation.primitive, TracePrimitive):
            vars(answer)[name] = bool(expectation.primitive.check_trace(trace))


def _parsed(answer: BaseAnswer) -> dict[str, Any]:
    cls, stored = type(answer), vars(answer)
    values = {name: stored[name] for name in cls.model_fields if name in stored and name != "id"}
    if declares_regex_checks(cls):
        del values["regex"]
    # Recorded as its default, a null would be replayed as an answer, and might pass.
    values |= {name: None for name in null_fields(answer) if name in values}
    values |= {name: value for name, value in (answer.model_extra or {}).items() if name not in ("correct", "regex")}
    parsed: dict[str, Any] = plain_data(values)
    return parsed


def _regex_outcome(answer: BaseAnswer, trace: str) -> RegexOutcome:
    outcome = plain_data(answer.verify_regex(trace))
    results, details = outcome["results"], outcome["details"]
    extraction = {name: detail.get("matches_found", []) for name, detail in details.items()}
    return RegexOutcome(bool(outcome["success"]), results, details, extraction, performed=bool(results))


def _or_none(step: Callable[..., T], *args: Any) -> T | None:
    """Run a step that only describes the verdict: if the template's code raises there, the verdict stands."""
    try:
        return step(*args)
    except USER_ERRORS:
        return None
