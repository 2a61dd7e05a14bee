"""A field that carries its own ground truth and comparison."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import Field

from karenina.encoding import plain_data
from karenina.schemas.entities.conditional import ConditionalGroundTruth
from karenina.schemas.primitives.comparisons import Primitive, TracePrimitive

__all__ = ["VerifiedField"]


@dataclass(frozen=True, slots=True, eq=False)
class Expectation:
    """How a VerifiedField is checked. It rides in the field's metadata, which no JSON schema shows."""

    ground_truth: Any
    primitive: Primitive
    weight: float
    hint: str | None

    @property
    def reads_trace(self) -> bool:
        return isinstance(self.primitive, TracePrimitive)

    @property
    def is_conditional(self) -> bool:
        return isinstance(self.ground_truth, ConditionalGroundTruth)

    def resolve(self, scenario: Mapping[str, Any] | None) -> tuple[Any, Primitive]:
        """The ground truth and the primitive that apply."""
        if not self.is_conditional:
            return self.ground_truth, self.primitive
        case = self.ground_truth.case_for(scenario)
        return case.value, case.verify_with or self.primitive


def VerifiedField(  # noqa: N802
    description: str,
    ground_truth: Any,
    verify_with: Primitive,
    weight: float = 1.0,
    extraction_hint: str | None = None,
    **kwargs: Any,
) -> Any:
    """Declare a field that the judge fills and `verify_with` compares with `ground_truth`.

    The judge sees only `description` and `extraction_hint`. `weight` is the field's share of the granular score.
    Other arguments go to pydantic's `Field`.
    """
    if not isinstance(description, str) or not description.strip():
        raise ValueError("VerifiedField needs a description: it tells the judge what to extract.")
    if not isinstance(verify_with, Primitive):
        raise ValueError(f"verify_with must be a primitive, such as ExactMatch(), not {verify_with!r}.")
    if not isinstance(ground_truth, ConditionalGroundTruth):
        ground_truth = plain_data(ground_truth)
    expectation = Expectation(ground_truth, verify_with, float(weight), extraction_hint)
    if expectation.reads_trace and "default_factory" not in kwargs:
        kwargs.setdefault("default", False)  # Nobody is asked for its value.
    field = Field(description=description, **kwargs)
    field.metadata.append(expectation)
    return field
