"""Traits that a model scores: in one call, or as an agent that investigates first."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    Field,
    SerializationInfo,
    field_serializer,
    field_validator,
    model_validator,
)

from karenina.schemas.config.models import ModelConfig, to_fingerprint
from karenina.schemas.entities.traits import NonEmpty, Trait, check_bounds, check_classes

_SCALAR_KINDS = ("boolean", "score", "literal")
_FIELD_TYPES = ("integer", "number", "string", "boolean", "array")


def _read_kind(kind: object) -> object:
    # A class becomes its schema at once, so that the trait is plain data that any process can load.
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        kind = {"type": "template", "schema": kind.model_json_schema()}
    match kind:
        case {"type": "template", "schema": {"properties": dict(fields)} as schema} if fields:
            if not isinstance(required := schema.get("required", []), list):
                raise ValueError('the schema\'s "required" should be a list of field names')
            for name, field in fields.items():
                _check_field(name, field, required=name in required)
        case _ if kind not in _SCALAR_KINDS:
            raise ValueError('should be "boolean", "score", "literal", or a pydantic class that has fields')
    return kind


def _check_field(name: str, field: object, *, required: bool) -> None:
    match field:
        case {"anyOf": [inner, {"type": "null"}] | [{"type": "null"}, inner]}:
            if required:
                raise ValueError(f"the optional field {name!r} needs a default, such as None")
            _check_field(name, inner, required=False)
        case {"type": type_name} if type_name in _FIELD_TYPES:
            return
        case _:
            raise ValueError(f"the field {name!r} must be an int, float, str, bool or list, or an optional one")


Kind = Annotated[Literal["boolean", "score", "literal"] | dict[str, Any], BeforeValidator(_read_kind)]


class JudgedTrait(Trait):
    """`kind` says what the model gives: a bool, a score within the bounds, one of `classes`, or a filled-in class.

    A pydantic class given as `kind` is kept as `{"type": "template", "schema": its JSON Schema}`.
    """

    kind: Kind
    min_score: int = 1
    max_score: int = 5
    classes: dict[str, str] | None = None

    @model_validator(mode="before")
    @classmethod
    def _derive_from_kind(cls, data: object) -> object:
        if not isinstance(data, dict):
            return data
        data = {key: value for key, value in data.items() if value is not None or key not in ("min_score", "max_score")}
        match data:
            case {"kind": "literal", "classes": dict(classes)}:
                return data | {"min_score": 0, "max_score": len(classes) - 1}
            case {"kind": type() | dict()}:
                return {"higher_is_better": None} | data
        return data

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        if self.kind == "score":
            check_bounds(self.min_score, self.max_score)
        elif self.kind == "literal":
            check_classes(self.classes)
        elif self.is_template_kind and self.higher_is_better is not None:
            raise ValueError("a trait whose kind is a class has several values, so higher_is_better must be None")
        return self

    @property
    def is_template_kind(self) -> bool:
        return isinstance(self.kind, dict)

    @property
    def top_score(self) -> int | None:
        return self.max_score if self.kind in ("score", "literal") else None


class LLMRubricTrait(JudgedTrait):
    """A quality that the judge reads from the answer. With `include_ground_truth` it also sees the raw answer.

    The `deep_judgment_` settings make it quote its evidence first; those left at None come from the run.
    """

    include_ground_truth: bool = False
    deep_judgment_enabled: bool = False
    deep_judgment_excerpt_enabled: bool = True
    deep_judgment_search_enabled: bool = False
    deep_judgment_max_excerpts: int | None = Field(default=None, ge=0)
    deep_judgment_fuzzy_match_threshold: float | None = Field(default=None, ge=0, le=1)
    deep_judgment_excerpt_retry_attempts: int | None = Field(default=None, ge=0)

    @field_validator("classes")
    @classmethod
    def _labels_differ(cls, classes: dict[str, str] | None) -> dict[str, str] | None:
        if classes and len({label.lower() for label in classes}) < len(classes):
            raise ValueError("two labels differ only in case, and the judge's label is matched ignoring case")
        return classes


class AgenticRubricTrait(JudgedTrait):
    """A quality that an agent investigates, in the answer's trace, its workspace or both."""

    description: NonEmpty
    context_mode: Literal["trace_and_workspace", "workspace_only", "trace_only"] = "trace_and_workspace"
    materialize_trace: bool = False
    persist_trace: bool = False
    max_turns: int = Field(default=15, ge=1)
    timeout_seconds: int = Field(default=120, ge=1)
    model_override: ModelConfig | None = None

    @field_serializer("model_override")
    def _without_keys(self, model: ModelConfig | None, info: SerializationInfo) -> dict[str, Any] | None:
        if model is None:
            return None
        return to_fingerprint(model) if info.context == {"fingerprint": True} else model.to_stored()
