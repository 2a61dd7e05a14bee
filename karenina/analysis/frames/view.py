"""What the views share: their rows, the columns that say which row a line is from, and making the frame."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeAlias

from karenina.exceptions import InputError
from karenina.extras import require
from karenina.schemas.verification import VerificationResult

if TYPE_CHECKING:
    import pandas as pd

Line: TypeAlias = dict[str, Any]

_FAILURE = ("category", "group", "stage", "reason")
_ABOUT = """question_id template_id question_text keywords replicate answering_model parsing_model
    answering_system_prompt parsing_system_prompt execution_time timestamp run_name"""
_SHARED = ["success", "outcome", *(f"failure_{name}" for name in _FAILURE), "caveats", *_ABOUT.split(), "result_index"]
_GROUPINGS = ("question_id", "answering_model", "parsing_model", "replicate", "run_name")
_DTYPES: dict[frozenset[type], Any] = {
    frozenset({bool}): "boolean",
    frozenset({int}): "Int64",
    frozenset({float}): "float64",
    frozenset({int, float}): "float64",
    frozenset({str}): None,  # Whichever this version of pandas uses for text.
}


class View:
    def __init__(self, results: Sequence[VerificationResult]) -> None:
        self.results = results

    def __len__(self) -> int:
        return len(self.results)

    def __iter__(self) -> Iterator[VerificationResult]:
        return iter(self.results)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {len(self)} rows>"

    def _frame(self, columns: str, lines_of: Callable[[VerificationResult], Iterable[Line]]) -> "pd.DataFrame":
        """The shared columns and then `columns`, which are there even if no line is. What a line lacks is null."""
        require("dataframes", "a data frame", "pandas")
        import pandas as pd

        lines: list[Line] = []
        for index, row in enumerate(self.results):
            shared = _shared(row) | {"result_index": index}
            lines.extend(shared | line for line in lines_of(row))
        names = [*_SHARED, *columns.split()]
        return pd.DataFrame({name: _series(name, [line.get(name) for line in lines]) for name in names})

    def _groups(self, by: str) -> dict[Any, list[VerificationResult]]:
        check_choice("by", by, _GROUPINGS)
        groups = defaultdict(list)
        for row in self.results:
            groups[getattr(row.metadata, by)].append(row)
        return groups


def check_choice(name: str, given: str, choices: Iterable[str]) -> None:
    if given not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}, not {given!r}")


def _shared(row: VerificationResult) -> Line:
    about = row.metadata
    failure = {f"failure_{name}": str(getattr(about.failure, name)) for name in _FAILURE} if about.failure else {}
    return {
        "success": about.failure is None,
        "outcome": row.outcome.value,
        "caveats": ",".join(about.caveats),
        **failure,
        **{name: getattr(about, name) for name in _ABOUT.split()},
    }


def _series(name: str, values: list[Any]) -> "pd.Series[Any]":
    """Left to itself, pandas makes floats of integers beside a null, and refuses a lone surrogate."""
    import pandas as pd

    types = frozenset(type(value) for value in values if value is not None)
    # A field's values stay as they were, whatever the other fields hold.
    if types in _DTYPES and not name.endswith("_value"):
        with suppress(UnicodeEncodeError, OverflowError, TypeError):
            typed: pd.Series[Any] = pd.Series(values, dtype=_DTYPES[types])
            return typed
    return pd.Series(values, dtype=object)
