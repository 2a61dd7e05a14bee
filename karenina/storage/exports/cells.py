"""Values as CSV cells, and rubric scores as columns."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from karenina.schemas.json_model import to_standard_json
from karenina.schemas.verification.result import VerificationResult

if TYPE_CHECKING:
    from karenina.schemas.entities.rubric import Rubric

# Spreadsheets in East Asian locales also start a formula at the full-width forms of these signs.
_FORMULA = re.compile(r"[\t\r]|\s*+[=+\-@\uff1d\uff0b\uff0d\uff20]")
_NUMBER = re.compile(r"[+-]([0-9]++\.?[0-9]*+|\.[0-9]++)([eE][+-]?[0-9]++)?")


def cell(value: object) -> str:
    """Blank if there is nothing, JSON for a structure, and never something that a spreadsheet would run."""
    if value is None:
        return ""
    if isinstance(value, dict | list):
        return as_json(value) if value else ""
    text = str(value)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def as_json(value: object, *, null: str = "") -> str:
    return null if value is None else to_standard_json(value).decode()


def scores_of(row: VerificationResult) -> dict[str, Any]:
    return row.rubric.get_all_trait_scores() if row.rubric else {}


@dataclass(frozen=True)
class TraitColumns:
    """A column for each global trait that has a score, then one for all other traits, if any has."""

    global_names: tuple[str, ...]
    has_others: bool

    @classmethod
    def of(cls, rows: Iterable[VerificationResult], global_rubric: "Rubric | None") -> Self:
        declared = set(global_rubric.get_trait_names() if global_rubric is not None else ())
        scored = {name for row in rows for name in scores_of(row)}
        # A template trait's scores are named "trait.field".
        global_names = sorted(name for name in scored if name.partition(".")[0] in declared)
        return cls(tuple(global_names), has_others=len(global_names) < len(scored))

    def header(self, taken: Collection[str]) -> list[str]:
        """The columns' names. A trait called "summary", say, must not repeat a fixed column's."""
        names = [f"rubric_{name}" for name in self.global_names]
        names = [f"{name}.score" if name in taken else name for name in names]
        return [*names, "question_specific_rubrics"] if self.has_others else names

    def values(self, row: VerificationResult) -> list[object]:
        scores = scores_of(row)
        found = [scores.pop(name, None) for name in self.global_names]
        values: list[object] = [None if score is None else str(score) for score in found]
        return [*values, as_json(scores)] if self.has_others else values
