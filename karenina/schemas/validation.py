"""Checking settings and files, and saying what is wrong with them."""

import difflib
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from enum import Enum, auto
from itertools import islice
from typing import Annotated, Any, Literal, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidatorFunctionWrapHandler, WrapValidator
from pydantic_core import ErrorDetails

from karenina.exceptions import InputError

T = TypeVar("T")

Fraction = Annotated[float, Field(ge=0, le=1)]


class Settings(BaseModel):
    """Refuses unknown keys, and keeps the input out of its errors because it may hold an API key."""

    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True, allow_inf_nan=False, defer_build=True)


class Affects(Enum):
    """What a setting changes. Fingerprints are made from these marks, so that no run mixes rows that differ."""

    REPLY = auto()
    """What a model says."""
    READING = auto()
    """How a judge reads an answer."""
    VERDICT = auto()
    RUBRIC_VERDICT = auto()
    """A verdict, but only where a rubric is scored."""
    SCORES = auto()
    """A row, but not its verdict."""
    PLAN = auto()
    """Which triples there are, and which answers are given. A run's state holds those itself."""
    PARTS = auto()
    """Whatever each of its parts does."""
    PACE = auto()
    """Only how models are reached, and how fast. A resume may change it."""
    NOTHING = auto()
    """No row. It is about files, tools that cannot be stored, or nothing that karenina does."""


def names_that(settings: type[Settings], *affects: Affects) -> set[str]:
    """The fields that are marked with one of `affects`."""
    return {name for name, field in settings.model_fields.items() if any(mark in field.metadata for mark in affects)}


def addition(default: T) -> T:
    """A field that biocypher/karenina would refuse as unknown, and so is written only when it is changed."""
    return Field(default=default, exclude_if=lambda value: value == default)


def expecting(what: str) -> WrapValidator:
    """One message for a union, in place of pydantic's one for each of its members."""

    def validate(value: object, handler: ValidatorFunctionWrapHandler) -> Any:
        try:
            return handler(value)
        except ValidationError:
            raise ValueError(f"should be {what}") from None

    return WrapValidator(validate)


M = TypeVar("M", bound=BaseModel)

_MOST_PROBLEMS = 10
_DEEPEST = 100


def parse(model: type[M], data: object, source: str, *, context: dict[str, Any] | None = None) -> M:
    """Validate `data`, or raise one InputError that lists its problems, each prefixed with `source`."""
    try:
        return model.model_validate(data, context=context)
    except ValidationError as error:
        # Not chained: pydantic's own message quotes the input, which may hold a key.
        raise InputError(describe(error, model, source)) from None


def given_fields(settings: BaseModel) -> dict[str, Any]:
    """Those that were set. The values are not dumped, so secrets and callables stay whole."""
    return {name: getattr(settings, name) for name in settings.model_fields_set}


def check_depth(data: object, source: str) -> None:
    """Refuse settings so deep that the functions which walk them would overflow the stack."""
    level = [data]
    for _ in range(_DEEPEST):
        groups = (item.values() if isinstance(item, dict) else item for item in level if isinstance(item, dict | list))
        level = [inner for group in groups for inner in group]
    if level:
        raise InputError(f"{source}: is nested more than {_DEEPEST} deep")


def describe(error: ValidationError, model: type[BaseModel], source: str) -> str:
    return listing(list(dict.fromkeys(_line(problem, model, source) for problem in error.errors())))


def _line(problem: ErrorDetails, model: type[BaseModel], source: str) -> str:
    place = list(problem["loc"])
    if problem["type"] == "extra_forbidden":
        key = str(place.pop())
        close = difflib.get_close_matches(key.lower(), _keys_at(model, place), n=1)
        what = f'unknown key "{key}". ' + (f'Did you mean "{close[0]}"?' if close else "Remove it.")
    elif problem["type"] == "missing":
        what = f'the key "{place.pop()}" is missing'
    else:
        what = problem["msg"].removeprefix("Value error, ")
    path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in place).lstrip(".")
    return f"{source}, {path}: {what}" if path else f"{source}: {what}"


def _keys_at(model: type[BaseModel], place: list[int | str]) -> list[str]:
    for part in place:
        if field := model.model_fields.get(str(part)):
            model = next(_models_in(field.annotation), model)
    return [field.alias or name for name, field in model.model_fields.items()]


def _models_in(annotation: object) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for inner in get_args(annotation):
        yield from _models_in(inner)


def some_of(names: Collection[str], most: int = 5) -> str:
    """The first few names, quoted, and how many more there are."""
    listed = ", ".join(f'"{name}"' for name in islice(names, most))
    return f"{listed} and {len(names) - most:,} more" if len(names) > most else listed


def listing(problems: Sequence[str]) -> str:
    """The first few problems, one a line."""
    more = [f"and {len(problems) - _MOST_PROBLEMS:,} more problems"] if len(problems) > _MOST_PROBLEMS else []
    return "\n".join([*problems[:_MOST_PROBLEMS], *more])


def refuse(problems: Iterable[str]) -> None:
    """Raise one InputError that lists the problems, if there are any."""
    if distinct := list(dict.fromkeys(problems)):
        raise InputError(listing(distinct) + "\nNothing was run.")


# Defaults that the environment can change. A variable that is blank or unusable is ignored.


def from_environment(variable: str, read: Callable[[str], T], default: T) -> T:
    """A field that, when it is not given, reads `variable` as the settings are built."""

    def current() -> T:
        text = os.environ.get(variable, "").strip()
        try:
            return read(text) if text else default
        except ValueError:
            return default

    return Field(default_factory=current)


def flag(text: str) -> bool:
    return text.lower() in ("true", "1", "yes")


def count(text: str) -> int:
    if (number := int(text)) < 1:
        raise ValueError("below 1")
    return number


def count_or_auto(text: str) -> int | Literal["auto"]:
    return "auto" if text.lower() == "auto" else count(text)


def fraction(text: str) -> float:
    if not 0 <= (number := float(text)) <= 1:
        raise ValueError("not between 0 and 1")
    return number
