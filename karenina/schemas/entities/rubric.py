"""Rubrics: named traits that score an answer's qualities, beside its verdict."""

import base64
import inspect
import pickle
import re
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SerializationInfo,
    field_serializer,
    field_validator,
    model_validator,
)

from karenina.exceptions import InputError
from karenina.schemas.config.models import ModelConfig, to_fingerprint

__all__ = [
    "AgenticRubricTrait",
    "CallableRubricTrait",
    "DynamicRubric",
    "LLMRubricTrait",
    "MetricRubricTrait",
    "RegexRubricTrait",
    "Rubric",
    "Trait",
    "merge_dynamic_rubrics",
    "merge_rubrics",
]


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

    def get_required_buckets(self) -> set[str]:
        """The counts that its metrics are worked out from."""
        return {"tp", "fn", "fp", *["tn"] * (self.evaluation_mode == "full_matrix")}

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
    """A trait that a model scores. `kind` says how: as a bool, a bounded score, one of `classes`, or a filled-in class.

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

    def validate_score(self, value: object) -> bool:
        """Whether the trait could have this score. A class is scored by its index, or by -1 if none was named."""
        if self.kind not in ("score", "literal"):
            return self.is_template_kind or isinstance(value, bool)
        if not isinstance(value, int) or isinstance(value, bool):
            return False
        return self.min_score <= value <= self.max_score or (self.kind == "literal" and value == -1)

    def get_class_names(self) -> list[str]:
        return list(self.classes or ()) if self.kind == "literal" else []

    def get_class_index(self, class_name: str) -> int:
        """The score that stands for a class, or -1 if there is no such class."""
        return names.index(class_name) if class_name in (names := self.get_class_names()) else -1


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


CallableKind = Literal["boolean", "score", "literal"]


class RegexRubricTrait(Trait):
    """A trait that is true if `pattern` occurs anywhere in the answer; with `invert_result`, if it does not."""

    pattern: str
    case_sensitive: bool = True
    invert_result: bool = False

    @field_validator("pattern")
    @classmethod
    def _compiles(cls, pattern: str) -> str:
        try:
            re.compile(pattern)
        except (re.error, OverflowError, RecursionError) as error:
            raise ValueError(f"{pattern!r} is not a valid regular expression: {error}") from None
        return pattern

    def evaluate(self, text: str) -> bool:
        if not self.pattern:  # It would be found in every answer.
            raise RuntimeError(f"trait {self.name!r} has no pattern")
        found = re.search(self.pattern, text, re.NOFLAG if self.case_sensitive else re.IGNORECASE)
        return bool(found) != self.invert_result


class CallableRubricTrait(Trait):
    """A Python function of the answer's text, kept as a pickle. Nothing unpickles it until it is evaluated."""

    kind: CallableKind
    callable_code: bytes = Field(repr=False)
    min_score: int | float | None = None
    max_score: int | float | None = None
    invert_result: bool = False
    classes: dict[str, str] | None = None

    @classmethod
    def from_callable(
        cls,
        name: str,
        func: Callable[[str], object],
        kind: CallableKind,
        description: str | None = None,
        **settings: Any,
    ) -> Self:
        """Make a trait of `func`, with whatever it refers to. `settings` are the trait's other fields."""
        import cloudpickle

        _check_takes_text(name, func)
        try:
            code = cloudpickle.dumps(func)
        except (pickle.PicklingError, TypeError) as error:
            raise InputError(
                f"trait {name!r}: its function refers to something that cannot be saved: {error}"
            ) from error
        return cls(name=name, description=description, kind=kind, callable_code=code, **settings)

    @field_validator("callable_code", mode="before")
    @classmethod
    def _from_base64(cls, code: object) -> object:
        try:
            return base64.b64decode("".join(code.split()), validate=True) if isinstance(code, str) else code
        except ValueError:
            raise ValueError("not base64. Make the trait with CallableRubricTrait.from_callable.") from None

    @field_serializer("callable_code")
    def _to_base64(self, code: bytes) -> str:
        return base64.b64encode(code).decode("ascii")

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        if self.kind == "score":
            check_bounds(self.min_score, self.max_score)
        elif self.kind == "literal":
            check_classes(self.classes)
        return self

    @property
    def top_score(self) -> float | None:
        if self.kind == "literal":
            return len(self.classes or ()) - 1
        return self.max_score if self.kind == "score" else None

    def evaluate(self, text: str) -> bool | int | float:
        """Run the function: a bool, a score, or the index of a class. Anything else is a RuntimeError."""
        if not self.callable_code:
            raise RuntimeError(f"trait {self.name!r} has no function")
        try:
            result = pickle.loads(self.callable_code)(text)
        except (Exception, SystemExit) as error:
            raise RuntimeError(f"trait {self.name!r} failed: {type(error).__name__}: {error}") from error
        return self._value_of(result)

    def deserialize_callable(self) -> Callable[[str], object]:
        """The function. Unpickling it runs stored code, so this warns."""
        warnings.warn(f"loading the function of trait {self.name!r} runs the code that was stored in it", stacklevel=2)
        try:
            function: Callable[[str], object] = pickle.loads(self.callable_code)
        except (Exception, SystemExit) as error:
            raise RuntimeError(f"trait {self.name!r} cannot be loaded: {type(error).__name__}: {error}") from error
        return function

    def _value_of(self, result: object) -> bool | int | float:
        if self.kind == "boolean":
            if isinstance(result, bool):
                return result != self.invert_result
            wanted = "True or False"
        elif self.kind == "literal":
            labels = list(self.classes or ())
            if isinstance(result, str) and result in labels:
                return labels.index(result)
            wanted = f"one of {labels}"
        else:
            low, high = self.min_score or 0, self.max_score or 0
            if isinstance(result, int | float) and not isinstance(result, bool) and low <= result <= high:
                return result
            wanted = f"a number from {low} to {high}"
        raise RuntimeError(f"trait {self.name!r} must return {wanted}, but returned {result!r:.100}")


def _check_takes_text(name: str, func: Callable[[str], object]) -> None:
    try:
        inspect.signature(func).bind("")
    except TypeError as error:
        raise InputError(f"trait {name!r}: func must be a function of one argument, the answer's text") from error
    except ValueError:
        return  # Some built-ins have no signature to check.


TRAIT_CLASSES: dict[str, type[Trait]] = {
    "llm": LLMRubricTrait,
    "regex": RegexRubricTrait,
    "callable": CallableRubricTrait,
    "metric": MetricRubricTrait,
    "agentic": AgenticRubricTrait,
}


def trait_type(trait: object) -> str:
    """The trait's key in TRAIT_CLASSES."""
    for name, trait_class in TRAIT_CLASSES.items():
        if isinstance(trait, trait_class):
            return name
    choices = ", ".join(trait_class.__name__ for trait_class in TRAIT_CLASSES.values())
    raise InputError(f"a rubric cannot hold a {type(trait).__name__}. Use one of {choices}.")


class TraitLists(BaseModel):
    """Traits by type. Results are keyed by name, so names are unique across the lists."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, hide_input_in_errors=True)

    llm_traits: list[LLMRubricTrait] = []
    regex_traits: list[RegexRubricTrait] = []
    callable_traits: list[CallableRubricTrait] = []
    metric_traits: list[MetricRubricTrait] = []
    agentic_traits: list[AgenticRubricTrait] = []

    @classmethod
    def from_traits(cls, traits: Iterable[Trait]) -> Self:
        return cls.model_validate(cls.by_type(traits))

    @staticmethod
    def by_type(traits: Iterable[Trait]) -> dict[str, list[Any]]:
        """Sort traits into the lists that a rubric is made of."""
        lists: dict[str, list[Any]] = {f"{name}_traits": [] for name in TRAIT_CLASSES}
        for trait in traits:
            lists[f"{trait_type(trait)}_traits"].append(trait)
        return lists

    @model_validator(mode="after")
    def _names_are_unique(self) -> Self:
        if repeated := [name for name, count in Counter(self.get_trait_names()).items() if count > 1]:
            raise ValueError(f"duplicate trait name {_listed(repeated)}. Give each trait a name of its own.")
        return self

    @property
    def traits(self) -> list[Trait]:
        return [*self.llm_traits, *self.regex_traits, *self.callable_traits, *self.metric_traits, *self.agentic_traits]

    def is_empty(self) -> bool:
        return not self.traits

    def get_trait_names(self) -> list[str]:
        return [trait.name for trait in self.traits]

    def get_llm_trait_names(self) -> list[str]:
        return [trait.name for trait in self.llm_traits]

    def get_regex_trait_names(self) -> list[str]:
        return [trait.name for trait in self.regex_traits]

    def get_callable_trait_names(self) -> list[str]:
        return [trait.name for trait in self.callable_traits]

    def get_metric_trait_names(self) -> list[str]:
        return [trait.name for trait in self.metric_traits]

    def get_agentic_trait_names(self) -> list[str]:
        return [trait.name for trait in self.agentic_traits]

    def get_trait_max_scores(self) -> dict[str, float]:
        """The highest value of each score and literal trait."""
        return {trait.name: trait.top_score for trait in self.traits if trait.top_score is not None}

    def get_trait_directionalities(self) -> dict[str, bool | None]:
        return {trait.name: trait.higher_is_better for trait in self.traits}


class Rubric(TraitLists):
    """Traits that are scored for every answer."""


class DynamicRubric(TraitLists):
    """Traits that are scored only for answers that discuss their topic: the `summary`, or else the `description`."""

    @model_validator(mode="after")
    def _traits_have_topics(self) -> Self:
        if vague := [trait.name for trait in self.traits if not (trait.summary or trait.description)]:
            raise ValueError(f"the dynamic trait {_listed(vague)} needs a summary or description that names its topic")
        return self


Provenance = dict[str, Literal["global", "question_specific"]]

R = TypeVar("R", bound=TraitLists)


def merge_rubrics(
    global_rubric: Rubric | None, question_rubric: Rubric | None
) -> tuple[Rubric, Provenance] | tuple[None, None]:
    """The rubric that applies to one question, and where each of its traits comes from."""
    merged = _merge(global_rubric, question_rubric)
    if merged is None:
        return None, None
    own = set(question_rubric.get_trait_names() if question_rubric else ())
    return merged, {name: "question_specific" if name in own else "global" for name in merged.get_trait_names()}


def merge_dynamic_rubrics(
    global_rubric: DynamicRubric | None, question_rubric: DynamicRubric | None
) -> DynamicRubric | None:
    """The global traits together with the question's own, or None if there is neither rubric."""
    return _merge(global_rubric, question_rubric)


def _merge(general: R | None, own: R | None) -> R | None:
    if general is None or own is None:
        return general or own
    if shared := sorted(set(general.get_trait_names()) & set(own.get_trait_names())):
        raise InputError(
            f"the trait name {_listed(shared)} is in both the global and the question's rubric. Rename one."
        )
    return general.from_traits([*general.traits, *own.traits])


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names))
