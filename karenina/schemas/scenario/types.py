"""The parts of a scenario: its nodes, edges and outcome criteria, and the functions that these may hold."""

import ast
import builtins
import copy
import dis
import inspect
import linecache
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from types import CodeType, FunctionType, ModuleType
from typing import Annotated, Any, Final, Literal, Self, TypeAlias

import cloudpickle
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, InstanceOf, model_validator

from karenina.encoding import md5_hex
from karenina.exceptions import InputError
from karenina.schemas.config.models import ModelConfig
from karenina.schemas.entities.question import Question
from karenina.schemas.entities.rubric import NonEmpty
from karenina.schemas.messages import Message
from karenina.schemas.scenario.checks import Check, Comparing, CountTurns, FirstMatchIndex
from karenina.schemas.scenario.state import USER, ScenarioExecutionResult, ScenarioState
from karenina.schemas.validation import some_of

_GIVEN = {"Message": Message}


@dataclass(frozen=True)
class Code:
    """A function, or the source of one. Source is not run until the function is called."""

    given: Callable[..., Any] | str

    def __call__(self, *arguments: Any) -> Any:
        function = eval(_compiled(self.given), dict(_GIVEN)) if isinstance(self.given, str) else self.given
        return function(*arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        # Python's own pickle cannot take a lambda to a lane.
        return cloudpickle.loads, (cloudpickle.dumps(_Rebuilt(self.given)),)

    def __deepcopy__(self, _: object) -> "Code":
        return self

    def check(self, arguments: int) -> None:
        """Raise InputError if it cannot be called with so many arguments. This runs nothing."""
        if isinstance(self.given, str):
            if unknown := set(_globals_in(_compiled(self.given))) - {*vars(builtins), *_GIVEN}:
                raise InputError(f"uses {some_of(sorted(unknown))}, which its source does not define")
            return
        try:
            with suppress(ValueError):  # A built-in function may have no signature.
                inspect.signature(self.given).bind(*[None] * arguments)
            cloudpickle.dumps(self.given)
        except Exception as error:  # noqa: BLE001 (an object may refuse to be pickled in any way)
            raise InputError(f"should be a function of {arguments} that can be pickled ({error})") from None

    def source(self) -> str:
        """The expression, with the values that it captures written in. Raises InputError if there can be none."""
        return self.given if isinstance(self.given, str) else _expression(self.given)

    def fingerprint(self) -> str:
        """What tells it from another function, even if it cannot be saved."""
        with suppress(InputError):
            return self.source()
        return md5_hex(repr(list(_facts(self.given, set()))))


@dataclass(frozen=True)
class _Rebuilt:
    given: Callable[..., Any] | str

    def __reduce__(self) -> tuple[Any, ...]:
        return Code, (self.given,)


@lru_cache(maxsize=256)
def _compiled(source: str) -> CodeType:
    try:
        return compile(source.strip(), "<scenario>", "eval")
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise InputError(f"is not one Python expression, such as a lambda ({error})") from None


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _globals_in(code: CodeType) -> Iterator[str]:
    steps = (step for part in _nested(code) for step in dis.get_instructions(part))
    return (step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"))


def _captured(function: FunctionType) -> dict[str, Any]:
    names, cells = function.__globals__, function.__closure__ or ()
    found = {name: names[name] for name in _globals_in(function.__code__) if name in names}
    return found | {name: cell.cell_contents for name, cell in zip(function.__code__.co_freevars, cells, strict=True)}


def _facts(value: Any, seen: set[int]) -> Iterator[object]:
    """What a function is made of, in a form that is the same in every process."""
    if not isinstance(value, FunctionType):
        try:
            yield _literal("", value)
        except InputError:
            yield type(value).__qualname__
    elif id(value) not in seen:
        seen.add(id(value))
        for code in _nested(value.__code__):
            constants = (item for item in code.co_consts if not isinstance(item, CodeType))
            yield (
                code.co_code,
                code.co_names,
                [sorted(map(repr, c)) if isinstance(c, frozenset) else c for c in constants],
            )
        for item in (*_captured(value).values(), *(value.__defaults__ or ())):
            yield from _facts(item, seen)


def _expression(function: Callable[..., Any]) -> str:
    match node := _node_of(function) if isinstance(function, FunctionType) else None:
        case ast.Lambda(body=body):
            pass
        case ast.FunctionDef(
            body=[ast.Return(ast.expr() as body)] | [ast.Expr(ast.Constant()), ast.Return(ast.expr() as body)]
        ):
            pass
        case ast.FunctionDef():
            raise InputError("its body is more than one return statement")
        case _:
            raise InputError("its source cannot be found")
    assert isinstance(function, FunctionType)
    arguments = copy.deepcopy(node.args)
    for argument in ast.walk(arguments):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    if arguments.kwonlyargs:
        raise InputError("it has keyword-only parameters")
    arguments.defaults = [ast.Name(_literal("a default", value)) for value in function.__defaults__ or ()]
    source = ast.unparse(ast.Lambda(arguments, body))
    captured = [(name, value) for name, value in _captured(function).items() if _GIVEN.get(name, _GIVEN) is not value]
    values = ", ".join(f"{name}={_literal(name, value)}" for name, value in captured)
    source = f"(lambda {values}: {source})()" if values else source
    Code(source).check(function.__code__.co_argcount)
    return source


def _literal(name: str, value: Any) -> str:
    if isinstance(value, ModuleType) and value.__name__ in sys.stdlib_module_names:
        return f"__import__({value.__name__!r})"
    # A set is sorted, since its order differs from one process to the next.
    text = f"{{{', '.join(sorted(map(repr, value)))}}}" if type(value) is set and value else repr(value)
    with suppress(ValueError, SyntaxError):
        if type(read := ast.literal_eval(text)) is type(value) and read == value:
            return text
    raise InputError(f"it uses {name}, a {type(value).__name__}, which is not plain data")


def _node_of(function: FunctionType) -> ast.Lambda | ast.FunctionDef | None:
    """A line may hold several lambdas, so this is the smallest that covers all of the function's instructions."""
    code = function.__code__
    spans = [((a, c), (b, d)) for a, b, c, d in code.co_positions() if a and b and c is not None and d]
    found = [
        node
        for node in _functions_in("".join(linecache.getlines(code.co_filename))).get(code.co_firstlineno, ())
        if getattr(node, "name", "<lambda>") == code.co_name
        if all(
            (node.lineno, node.col_offset) <= start and end <= (node.end_lineno, node.end_col_offset)
            for start, end in spans
        )
    ]
    return found[-1] if found else None


@lru_cache(maxsize=2)
def _functions_in(text: str) -> dict[int, list[ast.Lambda | ast.FunctionDef]]:
    """By their first line, with the outer ones first."""
    found: dict[int, list[ast.Lambda | ast.FunctionDef]] = {}
    with suppress(SyntaxError):
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.Lambda | ast.FunctionDef):
                found.setdefault(node.lineno, []).append(node)
    return found


__all__ = [
    "END",
    "ModelOverride",
    "ScenarioEdge",
    "ScenarioNode",
    "ScenarioOutcomeCriterion",
    "StateCheck",
    "ToolFilter",
    "ToolFilterEntry",
]

END: Final = "__end__"

Transcript: TypeAlias = Literal["transcript_prepend", "transcript_append", "transcript_materialize"]


def _as_code(value: Any) -> Any:
    if value is None or isinstance(value, Code):
        return value
    if not (callable(value) or isinstance(value, str)):
        raise ValueError("should be a function, or the source of a lambda")
    return Code(value)


Function: TypeAlias = Annotated[InstanceOf[Code] | None, BeforeValidator(_as_code)]


class _Part(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, hide_input_in_errors=True)


class StateCheck(Comparing):
    """A condition on the value at a path of the state, such as `parsed.total`."""

    def holds(self, state: ScenarioState) -> bool:
        return self.accepts(state.value_at(self.field))


class ModelOverride(_Part):
    """The models that a node has in place of the run's."""

    answering_model: ModelConfig | None = None
    parsing_model: ModelConfig | None = None


class ToolFilterEntry(_Part):
    """A tool of an MCP server, or all its tools."""

    server: str
    tool: str | None = None


class ToolFilter(_Part):
    """The MCP tools that the answerer is not offered at a node."""

    remove: list[ToolFilterEntry] = Field(default_factory=list)


class ScenarioNode(_Part):
    """One turn of the user's. `state_update(accumulated, parsed)` gives the new `accumulated`."""

    node_id: NonEmpty
    question: Question
    model_override: ModelOverride | None = None
    tool_filter: ToolFilter | None = None
    state_update: Function = None
    agent_identity: str | None = None
    metadata: dict[str, Any] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _has_no_reserved_name(self) -> Self:
        if self.node_id == END or self.agent_identity == USER:
            raise ValueError(f'"{END}" and "{USER}" are reserved. Choose another name.')
        return self


class ScenarioEdge(_Part):
    """The way from one node to the next, if all of `condition` holds and `condition_callable` is true."""

    source: str
    target: str
    condition: StateCheck | list[StateCheck] | None = None
    condition_callable: Function = None
    handover: Transcript | None = None
    handover_callable: Function = None

    @property
    def checks(self) -> list[StateCheck]:
        return [self.condition] if isinstance(self.condition, StateCheck) else self.condition or []

    @property
    def is_conditional(self) -> bool:
        return bool(self.checks or self.condition_callable)

    def is_open(self, state: ScenarioState) -> bool:
        holds = all(check.holds(state) for check in self.checks)
        return holds and (self.condition_callable is None or bool(self.condition_callable(state)))


class ScenarioOutcomeCriterion(_Part):
    """What is asked of a conversation once it has ended: a `check`, or `evaluate(run)` with a bool or a number."""

    name: NonEmpty
    description: str = ""
    check: Check | None = None
    evaluate: Function = None

    @model_validator(mode="before")
    @classmethod
    def _take_one_function(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        function = data.get("evaluate_source") or data.get("evaluate")
        if function is None and data.get("check") is None:
            raise ValueError('an outcome needs a "check", or a function to "evaluate" it')
        return {name: value for name, value in data.items() if name != "evaluate_source"} | {"evaluate": function}

    @property
    def evaluate_source(self) -> str | None:
        return self.evaluate.given if self.evaluate and isinstance(self.evaluate.given, str) else None

    def value(self, run: ScenarioExecutionResult) -> Any:
        if self.check is None:
            return self.evaluate and self.evaluate(run)
        return self.check.count(run) if isinstance(self.check, CountTurns | FirstMatchIndex) else self.check.holds(run)


def functions_of(part: ScenarioNode | ScenarioEdge | ScenarioOutcomeCriterion) -> Iterator[tuple[str, Code, int]]:
    """Each function of a part: its name in messages, the function, and how many arguments it is given."""
    match part:
        case ScenarioNode():
            found = [(f'the state_update of the node "{part.node_id}"', part.state_update, 2)]
        case ScenarioEdge():
            edge = f'the edge from "{part.source}" to "{part.target}"'
            found = [(f"the condition of {edge}", part.condition_callable, 1)]
            found += [(f"the handover of {edge}", part.handover_callable, 2)]
        case ScenarioOutcomeCriterion():
            found = [(f'the outcome "{part.name}"', part.evaluate, 1)]
    return ((name, code, arguments) for name, code, arguments in found if code)
