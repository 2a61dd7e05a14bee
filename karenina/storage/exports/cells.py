"""Values as CSV cells, and rubric scores as columns."""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

from karenina.schemas.json_model import to_standard_json
from karenina.schemas.verification.result import VerificationResult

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


def rows_with_rubrics(lines: Iterable[bytes]) -> Iterator[VerificationResult]:
    """A table's columns depend on which traits have scores, which takes a pass of its own."""
    return (VerificationResult.model_validate_json(line) for line in lines if b"_trait_scores" in line)


@dataclass(frozen=True)
class TraitColumns:
    """A column for each global trait that has a score, then one for all other traits, if any has."""

    global_names: tuple[str, ...]
    has_others: bool

    @classmethod
    def of(cls, rows: Iterable[VerificationResult], global_traits: Collection[str] | None) -> Self:
        """Without `global_traits`, the rows' own word is taken for which traits are global."""
        declared, scored = set(global_traits or ()), set[str]()
        for row in rows:
            scored.update(scores_of(row))
            if global_traits is None and row.rubric and row.rubric.trait_provenance:
                declared.update(name for name, origin in row.rubric.trait_provenance.items() if origin == "global")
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
