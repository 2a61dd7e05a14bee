"""Asking for one setting. Its schema gives the choices and checks the entry, and its value now is the default."""

from collections.abc import Callable
from typing import Literal, TypeVar, get_args, get_origin

from pydantic import BaseModel, ValidationError

from karenina.cli.prompts import ask, choose, yes_or_no
from karenina.exceptions import InputError

M = TypeVar("M", bound=BaseModel)

NONE = "none"


def changed(settings: M, **changes: object) -> M:
    """A validated copy. What was never set stays so, since some defaults depend on that."""
    given = {name: getattr(settings, name) for name in settings.model_fields_set}
    try:
        return type(settings).model_validate(given | changes, context={"stored": True})
    except ValidationError as error:
        raise InputError(error.errors()[0]["msg"].removeprefix("Value error, ").removeprefix("Input ")) from None


def edit(settings: M, name: str, label: str, check: Callable[[M], object] = lambda _: None) -> M:
    """The settings, with the user's value for this one. `check` may refuse them by raising."""
    now, kind = getattr(settings, name), type(settings).model_fields[name].annotation

    def having(value: object) -> M:
        result = settings if value == now else changed(settings, **{name: value})
        check(result)
        return result

    def read(text: str) -> M:
        if text == shown:
            return having(now)
        return having(None if text.lower() == NONE and type(None) in get_args(kind) else text)

    if kind is bool:
        return ask(label, "y" if now else "n", lambda text: having(yes_or_no(text)), hint="Y/n" if now else "y/N")
    if get_origin(kind) is Literal:
        return choose(label, get_args(kind), now, having)
    shown = NONE if now is None else str(now)
    return ask(label, shown, read)
