"""Checks, which say how a conversation went once it has ended."""

import operator
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, Literal, TypeAlias

from pydantic import BaseModel, ConfigDict, Field

from karenina.schemas.entities.composition import AllOf, AnyOf, AtLeastN, Condition
from karenina.schemas.primitives.comparisons import BooleanMatch, LiteralMatch, VerificationPrimitive
from karenina.schemas.primitives.normalizers import Normalizer, apply_normalizers
from karenina.schemas.primitives.scope import AllTurns, AtNodes, Scope
from karenina.schemas.scenario.state import ScenarioExecutionResult, TurnRecord, value_in

__all__ = ["AllOf", "AnyOf", "AtLeastN", "CountTurns", "CrossTurnCheck", "FirstMatchIndex", "ResultCheck", "TurnCheck"]


class Comparing(BaseModel):
    """Compares the value at `field` with `expected`."""

    model_config = ConfigDict(defer_build=True)

    field: str
    expected: Any = None
    verify_with: VerificationPrimitive

    def accepts(self, value: Any) -> bool:
        """A value that is missing, or of another kind, does not pass."""
        if value is not None or isinstance(self.verify_with, BooleanMatch | LiteralMatch):
            with suppress(TypeError, ValueError, OverflowError):
                return self.verify_with.check(value, self.expected)
        return False


def _field_of(turn: TurnRecord, name: str) -> Any:
    root, _, rest = name.partition(".")
    return value_in(turn.parsed_fields if root == "parsed" else getattr(turn, root), rest)


class TurnCheck(Comparing, Condition):
    """Checks a field of the turns in `scope`: `parsed.NAME`, or one of a TurnRecord. False if there is no such turn."""

    scope: Scope

    def holds(self, results: ScenarioExecutionResult) -> bool:
        # A turn that is not graded has no verdict or reading to fail on.
        needs_grade = self.expected is not None and self.field.partition(".")[0] in ("verify_result", "parsed")
        turns = (t for t in self.scope.turns(results.history) if not needs_grade or t.verify_result is not None)
        verdicts = list(map(self.holds_at, turns))
        return any(verdicts) and (all(verdicts) or not isinstance(self.scope, AllTurns))

    def holds_at(self, turn: TurnRecord) -> bool:
        return self.accepts(_field_of(turn, self.field))


class InOneTurn(AllOf):
    """TurnChecks of one scope, which one and the same turn must pass."""

    def holds(self, results: ScenarioExecutionResult) -> bool:
        checks = [check for check in self.conditions if isinstance(check, TurnCheck)]
        return any(all(check.holds_at(turn) for check in checks) for turn in checks[0].scope.turns(results.history))


class ResultCheck(Comparing, Condition):
    """Checks an attribute of the conversation, such as `status` or `turn_count`."""

    def holds(self, results: ScenarioExecutionResult) -> bool:
        return self.accepts(getattr(results, self.field))


Comparison: TypeAlias = Literal["eq", "neq", "gt", "gte", "lt", "lte", "contains"]
_COMPARISONS: dict[Comparison, Callable[[Any, Any], bool]] = {
    "eq": operator.eq,
    "neq": operator.ne,
    "gt": lambda target, source: float(target) > float(source),
    "gte": lambda target, source: float(target) >= float(source),
    "lt": lambda target, source: float(target) < float(source),
    "lte": lambda target, source: float(target) <= float(source),
    "contains": operator.contains,
}


class CrossTurnCheck(Condition):
    """Compares a field of the target turn with one of the source turn. False if either has no value."""

    source_turn: Scope
    source_field: str
    target_turn: Scope
    target_field: str
    comparison: Comparison
    normalize: list[Normalizer] = Field(default_factory=list)

    def holds(self, results: ScenarioExecutionResult) -> bool:
        source = self._value(self.source_turn, self.source_field, results)
        target = self._value(self.target_turn, self.target_field, results)
        with suppress(TypeError, ValueError):
            return source is not None and target is not None and _COMPARISONS[self.comparison](target, source)
        return False

    def _value(self, scope: Scope, name: str, results: ScenarioExecutionResult) -> Any:
        value = next((_field_of(turn, name) for turn in scope.turns(results.history)), None)
        return apply_normalizers(self.normalize, value) if isinstance(value, str) else value


class _Counting(AtNodes):
    verify_result: bool | None = None

    def _matches(self, results: ScenarioExecutionResult) -> list[bool]:
        return [
            bool(self.turns([turn])) and self.verify_result in (None, turn.verify_result) for turn in results.history
        ]


class CountTurns(_Counting):
    """How many turns are at these nodes and have this verdict. None is any."""

    def count(self, results: ScenarioExecutionResult) -> int:
        return sum(self._matches(results))


class FirstMatchIndex(_Counting):
    """The first turn, from 0, that is at these nodes and has this verdict, or -1."""

    def count(self, results: ScenarioExecutionResult) -> int:
        return next((at for at, matches in enumerate(self._matches(results)) if matches), -1)


Check: TypeAlias = Condition | CountTurns | FirstMatchIndex


def parts_of(check: Check) -> Iterator[Check]:
    """The check, and all those within it."""
    yield check
    for inner in getattr(check, "conditions", ()):
        yield from parts_of(inner)
