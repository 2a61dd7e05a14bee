"""Defaults that the environment can change. A variable that is blank or unusable is ignored."""

import os
from collections.abc import Callable
from typing import Literal, TypeVar

from pydantic import Field

T = TypeVar("T")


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
