"""Traits that code scores, with no model call."""

import base64
import inspect
import pickle
import re
from collections.abc import Callable
from typing import Any, Literal, Self

from pydantic import Field, field_serializer, field_validator, model_validator

from karenina.exceptions import InputError
from karenina.schemas.entities.traits import Trait, check_bounds, check_classes

CallableKind = Literal["boolean", "score", "literal"]


class RegexRubricTrait(Trait):
    """True if `pattern` occurs anywhere in the answer; with `invert_result`, if it does not."""

    pattern: str
    case_sensitive: bool = True
    invert_result: bool = False

    @field_validator("pattern")
    @classmethod
    def _compiles(cls, pattern: str) -> str:
        try:
            re.compile(pattern)
        except (re.error, OverflowError, RecursionError) as error:
            raise ValueError(f"{pattern!r} is not a valid regular expression: {error}") from None
        return pattern

    def evaluate(self, text: str) -> bool:
        found = re.search(self.pattern, text, re.NOFLAG if self.case_sensitive else re.IGNORECASE)
        return bool(found) != self.invert_result


class CallableRubricTrait(Trait):
    """A Python function of the answer's text, kept as a pickle. Nothing unpickles it until it is evaluated."""

    kind: CallableKind
    callable_code: bytes = Field(repr=False)
    min_score: int | float | None = None
    max_score: int | float | None = None
    invert_result: bool = False
    classes: dict[str, str] | None = None

    @classmethod
    def from_callable(
        cls,
        name: str,
        func: Callable[[str], object],
        kind: CallableKind,
        description: str | None = None,
        **settings: Any,
    ) -> Self:
        """Make a trait of `func`, with whatever it refers to. `settings` are the trait's other fields."""
        import cloudpickle

        _check_takes_text(name, func)
        try:
            code = cloudpickle.dumps(func)
        except (pickle.PicklingError, TypeError) as error:
            raise InputError(
                f"trait {name!r}: its function refers to something that cannot be saved: {error}"
            ) from error
        return cls(name=name, description=description, kind=kind, callable_code=code, **settings)

    @field_validator("callable_code", mode="before")
    @classmethod
    def _from_base64(cls, code: object) -> object:
        try:
            return base64.b64decode("".join(code.split()), validate=True) if isinstance(code, str) else code
        except ValueError:
            raise ValueError("not base64. Make the trait with CallableRubricTrait.from_callable.") from None

    @field_serializer("callable_code")
    def _to_base64(self, code: bytes) -> str:
        return base64.b64encode(code).decode("ascii")

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        if self.kind == "score":
            check_bounds(self.min_score, self.max_score)
        elif self.kind == "literal":
            check_classes(self.classes)
        return self

    @property
    def top_score(self) -> float | None:
        if self.kind == "literal":
            return len(self.classes or ()) - 1
        return self.max_score if self.kind == "score" else None

    def evaluate(self, text: str) -> bool | int | float:
        """Run the function: a bool, a score, or the index of a class. Anything else is a RuntimeError."""
        try:
            result = pickle.loads(self.callable_code)(text)
        except (Exception, SystemExit) as error:
            raise RuntimeError(f"trait {self.name!r} failed: {type(error).__name__}: {error}") from error
        return self._value_of(result)

    def _value_of(self, result: object) -> bool | int | float:
        if self.kind == "boolean":
            if isinstance(result, bool):
                return result != self.invert_result
            wanted = "True or False"
        elif self.kind == "literal":
            labels = list(self.classes or ())
            if isinstance(result, str) and result in labels:
                return labels.index(result)
            wanted = f"one of {labels}"
        else:
            low, high = self.min_score or 0, self.max_score or 0
            if isinstance(result, int | float) and not isinstance(result, bool) and low <= result <= high:
                return result
            wanted = f"a number from {low} to {high}"
        raise RuntimeError(f"trait {self.name!r} must return {wanted}, but returned {result!r:.100}")


def _check_takes_text(name: str, func: Callable[[str], object]) -> None:
    try:
        inspect.signature(func).bind("")
    except TypeError as error:
        raise InputError(f"trait {name!r}: func must be a function of one argument, the answer's text") from error
    except ValueError:
        return  # Some built-ins have no signature to check.
