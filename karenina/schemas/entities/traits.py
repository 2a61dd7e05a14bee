"""What every rubric trait has in common, and the metric trait, which needs no more than that."""

import sys
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, field_validator, model_validator

FEWEST_CLASSES, MOST_CLASSES = 2, 20

_METRICS = {
    "tp_only": ("precision", "recall", "f1"),
    "full_matrix": ("precision", "recall", "f1", "specificity", "accuracy"),
}


def _not_empty(text: str) -> str:
    if not text:
        raise ValueError("cannot be empty")
    return text


# Not `min_length`, which refuses text that holds a lone surrogate.
NonEmpty = Annotated[str, AfterValidator(_not_empty)]


class Trait(BaseModel):
    """One quality of an answer. `higher_is_better` is for reports only: None means that neither end is better."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, hide_input_in_errors=True)

    name: NonEmpty
    description: str | None = None
    summary: str | None = None
    higher_is_better: bool | None = True

    @field_validator("name")
    @classmethod
    def _has_no_dot(cls, name: str) -> str:
        if "." in name:
            raise ValueError(f"{name!r} holds a dot, which results use to separate a trait from its fields. Rename it.")
        return name

    @property
    def top_score(self) -> float | None:
        """The highest value of a trait that is scored on a scale or by class; None for the others."""
        return None


def check_classes(classes: dict[str, str] | None) -> None:
    count = len(classes or ())
    if not classes or not FEWEST_CLASSES <= count <= MOST_CLASSES:
        raise ValueError(
            f"a literal trait needs {FEWEST_CLASSES} to {MOST_CLASSES} classes, as {{label: description}}; "
            f"this one has {count}"
        )
    if not all(label.strip() for label in classes):
        raise ValueError("a label in classes is blank")


def check_bounds(low: float | None, high: float | None) -> None:
    if low is None or high is None:
        raise ValueError("a score trait needs both min_score and max_score")
    # A checkpoint stores the bounds as floats, and JSON has no infinity.
    if not all(abs(bound) <= sys.float_info.max for bound in (low, high)):
        raise ValueError("min_score and max_score must be finite")
    if low > high:
        raise ValueError(f"min_score ({low}) must not be above max_score ({high})")


class MetricRubricTrait(Trait):
    """Precision, recall and the like, from the judge's check of an answer against a list of expected points.

    `tp_instructions` are what a good answer says; `tn_instructions` are what it must not say.
    """

    higher_is_better: bool | None = None
    evaluation_mode: Literal["tp_only", "full_matrix"] = "tp_only"
    metrics: list[str]
    tp_instructions: list[str]
    tn_instructions: list[str] = []
    repeated_extraction: bool = True

    @field_validator("tn_instructions", mode="before")
    @classmethod
    def _null_is_empty(cls, instructions: object) -> object:
        return [] if instructions is None else instructions

    @model_validator(mode="after")
    def _can_be_computed(self) -> Self:
        available = _METRICS[self.evaluation_mode]
        if not self.metrics:
            raise ValueError(f"metrics is empty. Choose from {', '.join(available)}.")
        for metric in self.metrics:
            if metric not in _METRICS["full_matrix"]:
                raise ValueError(f"unknown metric {metric!r}. Choose from {', '.join(available)}.")
            if metric not in available:
                raise ValueError(f'the metric {metric!r} needs evaluation_mode="full_matrix" and tn_instructions')
        if not self.tp_instructions:
            raise ValueError("tp_instructions is empty. List what a good answer says.")
        if self.evaluation_mode == "full_matrix" and not self.tn_instructions:
            raise ValueError('evaluation_mode="full_matrix" needs tn_instructions: what an answer must not say')
        return self
