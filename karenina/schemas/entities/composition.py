"""Strategies that combine the results of a template's fields into a verdict."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

__all__ = ["AllOf", "AnyOf", "AtLeastN", "FieldCheck"]


FieldResults = Mapping[str, bool | None]


class Condition(BaseModel):
    """A node of a strategy. Only the root decides the label and the partial credit."""

    model_config = ConfigDict(defer_build=True)

    @abstractmethod
    def holds(self, results: Any) -> bool:
        """Whether it holds of a template's field results or, in a scenario's outcome, of a conversation."""

    @property
    def label(self) -> str | None:
        """The strategy's name in a result row."""
        return None

    def credit(self, earned: list[float]) -> float:
        """What counts towards the granular score, given each field's weighted score."""
        return sum(earned)


class FieldCheck(Condition):
    """The named field passed."""

    field: str

    def holds(self, results: FieldResults) -> bool:
        return results.get(self.field) is True


class _ConditionGroup(Condition):
    conditions: list[Condition]

    def _each(self, results: Any) -> Iterator[bool]:
        return (condition.holds(results) for condition in self.conditions)


class AllOf(_ConditionGroup):
    """Every condition holds."""

    def holds(self, results: Any) -> bool:
        return all(self._each(results))

    @property
    def label(self) -> str:
        return "all_of"


class AnyOf(_ConditionGroup):
    """One condition holds. The best field alone earns partial credit."""

    def holds(self, results: Any) -> bool:
        return any(self._each(results))

    @property
    def label(self) -> str:
        return "any_of"

    def credit(self, earned: list[float]) -> float:
        return max(earned)


class AtLeastN(_ConditionGroup):
    """Passes if `n` or more conditions hold. The best `n` fields earn partial credit."""

    n: int = Field(ge=0)

    def holds(self, results: Any) -> bool:
        return sum(self._each(results)) >= self.n

    @property
    def label(self) -> str:
        return f"at_least_n({self.n})"

    def credit(self, earned: list[float]) -> float:
        return sum(sorted(earned, reverse=True)[: self.n])
