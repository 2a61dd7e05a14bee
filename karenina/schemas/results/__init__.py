"""How rows ended, and sets of rows."""

import importlib
from typing import TYPE_CHECKING, Any

from karenina.schemas.results.failure import Caveat, Failure, FailureCategory, FailureGroup, Outcome

if TYPE_CHECKING:
    from karenina.analysis.result_set import VerificationResultSet


__all__ = ["Caveat", "Failure", "FailureCategory", "FailureGroup", "Outcome", "VerificationResultSet"]


def __getattr__(name: str) -> Any:
    # Lazy, because a set holds rows and a row holds a Failure from this package.
    if name == "VerificationResultSet":
        return importlib.import_module("karenina.analysis.result_set").VerificationResultSet
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
