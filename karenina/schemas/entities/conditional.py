"""Ground truth that depends on an earlier turn of a scenario."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict

from karenina.encoding import plain_data
from karenina.schemas.primitives.comparisons import Primitive

__all__ = ["ConditionalGroundTruth", "GroundTruthCase"]


class GroundTruthCase(BaseModel):
    """One possible ground truth. `verify_with`, if given, replaces the field's primitive."""

    model_config = ConfigDict(defer_build=True)

    value: Annotated[Any, AfterValidator(plain_data)]
    verify_with: Primitive | None = None


class ConditionalGroundTruth(BaseModel):
    """Picks a case by the value at `source`, a dotted path such as `node_results.<node>.parsed.<field>`."""

    model_config = ConfigDict(defer_build=True)

    source: str
    cases: dict[str, GroundTruthCase]
    default: GroundTruthCase

    def case_for(self, scenario: Mapping[str, Any] | None) -> GroundTruthCase:
        """The matching case; `default` when there is no scenario, no such value or no such case."""
        value: Any = scenario
        for key in self.source.split("."):
            value = value.get(key) if isinstance(value, Mapping) else None
        return self.default if value is None else self.cases.get(str(value), self.default)
