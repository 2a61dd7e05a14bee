"""Printing and asking. Text from users and models is shown as it is, and never acts on the terminal."""

import getpass
import io
import itertools
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Literal, TextIO, TypeVar, get_args, get_origin

from pydantic import BaseModel, ValidationError
from rich.console import Console
from rich.table import Table
from rich.text import Text

from karenina.display import opening, visible
from karenina.exceptions import InputError, KareninaError
from karenina.schemas.config.secrets import masked_address
from karenina.schemas.validation import given_fields

# Printing. Text from users and models is shown as it is, and never acts on the terminal.
_PIPE_WIDTH = 10_000
_INDENT = " " * 12


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Go quiet once nobody is reading, as after `| head`. That must not end a run that is being paid for."""
        self.quiet = True
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())


def _console(stream: TextIO) -> Console:
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(errors="backslashreplace")
    width = None if stream.isatty() else _PIPE_WIDTH
    return _Console(stderr=stream is sys.stderr, markup=False, highlight=False, emoji=False, width=width)


out, err = _console(sys.stdout), _console(sys.stderr)


def plain(text: str, style: str = "") -> Text:
    return Text(visible(text), style)


def say(text: str = "", style: str = "") -> None:
    out.print(plain(text, style), soft_wrap=True)


def note(text: str) -> None:
    err.print(plain(text), soft_wrap=True)


def warn(text: str) -> None:
    err.print(Text("Warning: ", "yellow") + plain(text), soft_wrap=True)


def complain(text: str) -> None:
    err.print(Text("Error: ", "bold red") + plain(text), soft_wrap=True)


def labelled(label: str, text: str, style: str = "") -> None:
    """A text beside its label, or nothing if it is empty. Its lines are indented, so none can pass for a label."""
    width = len(_INDENT)
    lines = plain(text, style).wrap(out, max(20, out.width - width)) if out.is_terminal else plain(text).split()
    for at, line in enumerate(lines if text else ()):
        out.print(Text(_INDENT if at else f"  {label}".ljust(width)) + line, soft_wrap=True)


def table(header: Sequence[str], rows: Iterable[Sequence[object]], *, names: int = 1) -> None:
    """The first `names` columns are text, and the rest are figures."""
    grid = Table(box=None, pad_edge=False, header_style="bold")
    for index, title in enumerate(header):
        grid.add_column(
            plain(title), justify="left" if index < names else "right", overflow="fold", no_wrap=index >= names
        )
    for row in rows:
        grid.add_row(*(plain(f"{cell:,}" if isinstance(cell, int) else str(cell)) for cell in row))
    out.print(grid)


# Asking the user. A bad entry is asked for again, and Enter takes the default.
T = TypeVar("T")

LONGEST_SHOWN = 60
_TRIES_IN_A_PIPE = 10


class InputEndedError(InputError):
    """The input has ended or keeps failing, so asking again would not help."""


def ask(label: str, default: str, read: Callable[[str], T], *, hint: str | None = None, hidden: bool = False) -> T:
    """What `read` makes of the entry, which it refuses by raising. `hint` is shown in place of the default."""
    shown = opening(masked_address(default), LONGEST_SHOWN) if hint is None else hint
    prompt = plain(f"{label} [{shown}]: " if shown else f"{label}: ").plain
    return until_accepted(label, lambda: read(_line(label, prompt, hidden) or default))


def until_accepted(label: str, attempt: Callable[[], T]) -> T:
    """Ask until an entry is accepted. A pipe gets few tries, since it could give the same bad entry for ever."""
    for _ in itertools.count() if sys.stdin.isatty() else range(_TRIES_IN_A_PIPE):
        try:
            return attempt()
        except InputEndedError:
            raise
        except UnicodeError:
            complain("that is not UTF-8 text")
        except RuntimeError as error:  # From pathlib, for a name such as ~results.json.
            complain(f"{error} Write ~/NAME for a file in your home folder.")
        except (KareninaError, ValueError) as error:
            complain(str(error))
    raise InputEndedError(f'the input gave no usable answer to "{label}"')


def confirm(label: str, default: bool) -> bool:
    return ask(label, "yes" if default else "no", yes_or_no, hint="Y/n" if default else "y/N")


def yes_or_no(text: str) -> bool:
    if text.lower() not in ("y", "yes", "n", "no"):
        raise InputError("answer y or n")
    return text.lower().startswith("y")


def choose(label: str, choices: Sequence[str], default: str, read: Callable[[str], T]) -> T:
    """Ask for one of the choices, by its number, its name or enough of that, and return `read` of it."""
    show_numbered(choices)
    return ask(label, default, lambda text: read(one_of(choices, text)))


def show_numbered(choices: Sequence[str]) -> None:
    note("  " + "  ".join(f"{number}) {choice}" for number, choice in enumerate(choices, 1)))


def one_of(choices: Sequence[str], text: str) -> str:
    numbered = {str(number): choice for number, choice in enumerate(choices, 1)}
    if text in choices or text in numbered:
        return text if text in choices else numbered[text]
    found = [choice for choice in choices if choice.lower() == text.lower()]
    found = found or [choice for choice in choices if choice.lower().startswith(text.lower())]
    if len(found) != 1:
        raise InputError(f"choose one of {', '.join(choices)}, by name or number")
    return found[0]


def required(text: str) -> str:
    if not text:
        raise InputError("this needs an answer")
    return text


def heading(title: str) -> None:
    err.print(plain(f"\n{title}", "bold"))


def _line(label: str, prompt: str, hidden: bool) -> str:
    try:
        text = _typed(prompt, hidden)
    except EOFError:
        note("")
        raise InputEndedError(f'the input ended at "{label}", so nothing more was done') from None
    except KeyboardInterrupt:
        note("\nInterrupted by user.")
        raise
    # Some locales let stray bytes through, and this raises for them.
    return text.encode().decode().strip()


def _typed(prompt: str, hidden: bool) -> str:
    if hidden and sys.stdin.isatty():
        return getpass.getpass(prompt)
    if sys.stdin.isatty() and sys.stdout.isatty():
        with suppress(ImportError):
            import readline  # noqa: F401 - it gives input() the arrow keys
        return input(prompt)
    sys.stderr.write(prompt)
    sys.stderr.flush()
    text = input()
    if not sys.stdin.isatty():
        note("")
    return text


# Asking for one setting. Its schema gives the choices and checks the entry, and its value now is the default.
M = TypeVar("M", bound=BaseModel)

NONE = "none"


def changed(settings: M, **changes: object) -> M:
    """A validated copy. What was never set stays so, since some defaults depend on that."""
    given = given_fields(settings)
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
