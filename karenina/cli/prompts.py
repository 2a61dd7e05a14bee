"""Asking the user. A bad entry is asked for again, and Enter takes the default."""

import getpass
import itertools
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

from karenina.cli.terminal import complain, err, note, plain
from karenina.display import opening
from karenina.exceptions import InputError, KareninaError
from karenina.schemas.config.masking import masked_address

T = TypeVar("T")

LONGEST_SHOWN = 60
_TRIES_IN_A_PIPE = 10


class NoAnswerError(InputError):
    """Asking again would not help."""


def ask(label: str, default: str, read: Callable[[str], T], *, hint: str | None = None, hidden: bool = False) -> T:
    """What `read` makes of the entry, which it refuses by raising. `hint` is shown in place of the default."""
    shown = opening(masked_address(default), LONGEST_SHOWN) if hint is None else hint
    prompt = plain(f"{label} [{shown}]: " if shown else f"{label}: ").plain
    return until_accepted(label, lambda: read(_line(label, prompt, hidden) or default))


def until_accepted(label: str, attempt: Callable[[], T]) -> T:
    """A terminal may try without end. A pipe may not, since it could give the same bad entry for ever."""
    for _ in itertools.count() if sys.stdin.isatty() else range(_TRIES_IN_A_PIPE):
        try:
            return attempt()
        except NoAnswerError:
            raise
        except UnicodeError:
            complain("that is not UTF-8 text")
        except RuntimeError as error:  # From pathlib, for a name such as ~results.json.
            complain(f"{error} Write ~/NAME for a file in your home folder.")
        except (KareninaError, ValueError) as error:
            complain(str(error))
    raise NoAnswerError(f'the input gave no usable answer to "{label}"')


def confirm(label: str, default: bool) -> bool:
    return ask(label, "yes" if default else "no", yes_or_no, hint="Y/n" if default else "y/N")


def yes_or_no(text: str) -> bool:
    if text.lower() not in ("y", "yes", "n", "no"):
        raise InputError("answer y or n")
    return text.lower().startswith("y")


def choose(label: str, choices: Sequence[str], default: str, read: Callable[[str], T]) -> T:
    """`read` is given the choice, which was named by its number, its name, or enough of that."""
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
        raise NoAnswerError(f'the input ended at "{label}", so nothing more was done') from None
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
