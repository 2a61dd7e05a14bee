"""Short ways to write conditions and outcome checks."""

from collections.abc import Mapping
from typing import Any

from karenina.exceptions import InputError
from karenina.schemas.entities.composition import AllOf, AnyOf, AtLeastN, Condition
from karenina.schemas.primitives import (
    BooleanMatch,
    ExactMatch,
    LiteralMatch,
    Normalizer,
    NumericExact,
    NumericRange,
    SetContainment,
)
from karenina.schemas.primitives.scope import AllTurns, AnyTurn, FirstTurn, LastTurn, Scope, TurnAt
from karenina.schemas.scenario.checks import (
    Comparison,
    CountTurns,
    CrossTurnCheck,
    FirstMatchIndex,
    InOneTurn,
    ResultCheck,
    TurnCheck,
)

__all__ = [
    "all_of",
    "all_turns",
    "any_of",
    "any_turn",
    "at_least_n",
    "count_turns",
    "cross_turn",
    "first_match_index",
    "first_turn",
    "first_turn_scope",
    "last_turn",
    "last_turn_scope",
    "status_is",
    "turn_at",
    "turn_count_eq",
    "turn_count_gte",
]

_Nodes = str | list[str] | None


def comparing(field: str, wanted: Any) -> dict[str, Any]:
    """The settings of a check that `field` is as `wanted`: a value, or one bound such as `{"gt": 3}`."""
    match list(wanted.items()) if isinstance(wanted, Mapping) else wanted:
        case [("eq", int() | float() as number)]:
            return comparing(field, number)
        case [("gt" | "gte" | "lt" | "lte" as bound, int() | float() as number)]:
            side = "min" if bound.startswith("g") else "max"
            limits = {side: number, f"exclusive_{side}": not bound.endswith("e")}
            return {"field": field, "verify_with": NumericRange.model_validate(limits)}
    kinds = {bool: BooleanMatch, str: ExactMatch, int: NumericExact, float: NumericExact, list: SetContainment}
    if (primitive := LiteralMatch if wanted is None else kinds.get(type(wanted))) is None:
        raise InputError(
            f'"{field}" cannot be compared with {wanted!r:.60}. '
            "Give a bool, text, a number, a list, or one of gt, gte, lt, lte and eq with a number."
        )
    return {"field": field, "expected": wanted, "verify_with": primitive()}


def _of_turns(scope: Scope, fields: dict[str, Any]) -> Condition:
    checks: list[Condition] = [TurnCheck(scope=scope, **comparing(name, wanted)) for name, wanted in fields.items()]
    if not checks:
        raise InputError("name what to check in the turn, such as verify_result=True")
    return checks[0] if len(checks) == 1 else (InOneTurn if isinstance(scope, AnyTurn) else AllOf)(conditions=checks)


def first_turn(**fields: Any) -> Condition:
    """The first turn has these values. Give a parsed one as `**{"parsed.total": 5}`."""
    return _of_turns(FirstTurn(), fields)


def last_turn(**fields: Any) -> Condition:
    """The last turn has these values."""
    return _of_turns(LastTurn(), fields)


def any_turn(node: _Nodes = None, **fields: Any) -> Condition:
    """One turn, at these nodes or at any, has all these values."""
    return _of_turns(AnyTurn(node_id=node), fields)


def all_turns(node: _Nodes = None, **fields: Any) -> Condition:
    """Every turn, at these nodes or at any, has these values, and there is such a turn."""
    return _of_turns(AllTurns(node_id=node), fields)


def status_is(status: str) -> ResultCheck:
    """The conversation ended as `completed`, `limit_reached` or `error`."""
    if status not in ("completed", "limit_reached", "error", "timeout"):
        raise InputError(f"a conversation ends as completed, limit_reached or error, and never as {status!r}")
    return ResultCheck(**comparing("status", status))


def turn_count_eq(n: int) -> ResultCheck:
    """It took exactly `n` turns."""
    return ResultCheck(**comparing("turn_count", n))


def turn_count_gte(n: int) -> ResultCheck:
    """It took `n` turns or more."""
    return ResultCheck(**comparing("turn_count", {"gte": n}))


def cross_turn(
    *,
    source: Scope,
    source_field: str,
    target: Scope,
    target_field: str,
    comparison: Comparison,
    normalize: list[Normalizer] | None = None,
) -> CrossTurnCheck:
    """The target's field is `eq`, `neq`, `gt`, `gte`, `lt` or `lte` the source's, or `contains` it."""
    return CrossTurnCheck(
        source_turn=source,
        source_field=source_field,
        target_turn=target,
        target_field=target_field,
        comparison=comparison,
        normalize=normalize or [],
    )


def count_turns(node: _Nodes = None, verify_result: bool | None = None) -> CountTurns:
    """The number of turns at these nodes that have this verdict. None is any."""
    return CountTurns(node_id=node, verify_result=verify_result)


def first_match_index(node: _Nodes = None, verify_result: bool | None = None) -> FirstMatchIndex:
    """The position of the first such turn, from 0, or -1."""
    return FirstMatchIndex(node_id=node, verify_result=verify_result)


def all_of(*checks: Condition) -> AllOf:
    """Every check holds."""
    return AllOf(conditions=list(checks))


def any_of(*checks: Condition) -> AnyOf:
    """One of the checks holds."""
    return AnyOf(conditions=list(checks))


def at_least_n(n: int, *checks: Condition) -> AtLeastN:
    """So many of the checks hold."""
    return AtLeastN(n=n, conditions=list(checks))


def first_turn_scope() -> FirstTurn:
    """The first turn, for `cross_turn`."""
    return FirstTurn()


def last_turn_scope() -> LastTurn:
    """The last turn, for `cross_turn`."""
    return LastTurn()


def turn_at(index: int) -> TurnAt:
    """A turn by its position, for `cross_turn`. -1 is the last."""
    return TurnAt(index=index)
