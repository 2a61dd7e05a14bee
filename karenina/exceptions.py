"""The errors that karenina raises, and the message for a missing extra."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

__all__ = [
    "InputError",
    "KareninaError",
    "ManualTraceError",
    "MissingFileError",
    "OutputBusyError",
    "ReplayError",
    "ReplayMissError",
    "ReplayPersistenceError",
    "StorageError",
    "StreamingTimeoutError",
    "VerificationBatchError",
]


# Errors that karenina raises on purpose. Their messages say where, what was found and what to do.


class KareninaError(Exception):
    """The base of every error below. The command line prints these without a traceback."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.message = message


class InputError(KareninaError, ValueError):
    """A file, flag or argument cannot be used as it is."""


class MissingFileError(KareninaError, FileNotFoundError):
    """A file that was named does not exist."""


class StorageError(KareninaError, OSError):
    """A folder or object store cannot be read or written."""


class OutputBusyError(StorageError):
    """Another run is writing to the same output."""


class ManualTraceError(InputError):
    """A manual trace, or the identifier it was registered under, is invalid."""


class ReplayError(KareninaError):
    """The base of the replay store's errors."""


class ReplayMissError(ReplayError):
    """A strict replay store has no entry for a question."""


class ReplayPersistenceError(ReplayError, ValueError):
    """A replay store's file is malformed, or of an unknown version."""


class StreamingTimeoutError(KareninaError, TimeoutError):
    """A reply did not finish in time. Kept for scripts that import it: a timeout ends in a row, and is not raised."""

    def __init__(self, message: str, partial_content: str = "") -> None:
        super().__init__(message)
        self.partial_content = partial_content


class VerificationBatchError(KareninaError):
    """A run stopped before every triple was tried.

    `partial_results` maps result ids to the rows that exist. `errors` pairs each unfinished question's id with
    its cause.
    """

    def __init__(
        self,
        message: str,
        partial_results: dict[str, Any] | None = None,
        errors: list[tuple[str, BaseException]] | None = None,
    ) -> None:
        super().__init__(message)
        self.partial_results = partial_results or {}
        self.errors = errors or []


def install_hint(extra: str) -> str:
    return f"Run: pip install '.[{extra}]' in karenina's folder"


def require(extra: str, feature: str, *modules: str) -> None:
    """Raise InputError unless the top-level `modules` are installed. Nothing is imported."""
    if missing := [module for module in modules if find_spec(module) is None]:
        raise InputError(f"{feature} needs {', '.join(missing)}. {install_hint(extra)}")


def raised_by(check: Callable[[], object]) -> list[str]:
    """The message of the InputError that `check` raises, if it raises one."""
    try:
        check()
    except InputError as error:
        return [error.message]
    return []
