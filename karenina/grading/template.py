"""Compiling a template, making its judge's schema, and running its checks within a time limit."""

import ast
import asyncio
import copy
import inspect
import itertools
import signal
import sys
import threading
import time
import traceback
import typing
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache, wraps
from types import FrameType, ModuleType, NoneType, UnionType
from typing import Annotated, Any, Final, Literal, NamedTuple, ParamSpec, Self, TypeVar, Union, get_args, get_origin

from annotated_types import BaseMetadata, GroupedMetadata
from pydantic import BaseModel, Field, TypeAdapter, ValidationError, create_model, model_validator
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails, PydanticUndefined
from pydantic_core.core_schema import ErrorType

from karenina.encoding import Schema, plain_data
from karenina.exceptions import InputError
from karenina.schemas import primitives
from karenina.schemas.entities.answer import (
    FILE_NAME,
    BaseAnswer,
    capture_answer_source,
    compile_source,
    declares_regex_checks,
    field_results,
    field_scores,
    inspect_source,
    null_fields,
    shape_of,
)
from karenina.schemas.entities.conditional import ConditionalGroundTruth, GroundTruthCase
from karenina.schemas.entities.verified_field import Expectation, VerifiedField
from karenina.schemas.primitives import AnswerMatch, PassesTests
from karenina.schemas.primitives.comparisons import TracePrimitive

# Not BaseException: Ctrl+C and time limits must get through a template's code.
USER_ERRORS = (Exception, SystemExit)

# What code raises when it meets a missing attribute or a None where it expected a value.
NULL_ERRORS = (AttributeError, TypeError)


class InvalidTemplateError(InputError):
    """The template cannot be used, whatever the answer."""


class UnfitFieldsError(ValueError):
    """The extracted fields do not fit the template. The message is safe to show the judge; `__cause__` is not."""


def describe_error(error: BaseException) -> str:
    """An exception from a template's code, with the line of the template that it came from."""
    if isinstance(error, ValidationError):
        problems = (": ".join([*map(str, problem["loc"]), problem["msg"]]) for problem in error.errors())
        text = f"invalid {error.title}: {'; '.join(problems)}"
    else:
        text = f"{type(error).__name__}: {error}".removesuffix(": ")
    lines = [line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_code.co_filename == FILE_NAME]
    return f"{text} (template line {lines[-1]})" if lines else text


P = ParamSpec("P")
T = TypeVar("T")

SECONDS = 10.0
_SLOW_SECONDS = 0.5
_REST_SECONDS = 0.25


class StuckError(BaseException):
    """Ends a template's code at its time limit. It is no Exception, so that the code's own handlers let it through."""

    def __str__(self) -> str:
        return f"it was stopped after running for {SECONDS:g} s"


_limit = threading.local()


@contextmanager
def time_limits() -> Iterator[None]:
    """Within this, `limited` can stop code. It takes a signal to stop a regex, and only the main thread gets those."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def ring(number: int, frame: FrameType | None) -> None:
        if _limit.is_running:
            raise StuckError
        if callable(previous):  # The calling program's own alarm.
            previous(number, frame)

    _limit.is_running, previous = False, signal.signal(signal.SIGALRM, ring)
    try:
        yield
    finally:
        del _limit.is_running
        signal.signal(signal.SIGALRM, previous or signal.SIG_DFL)


def limited(step: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Call `step`, or raise StuckError."""
    if getattr(_limit, "is_running", True):
        return step(*args, **kwargs)
    # It goes on ringing, in case the code swallows the first.
    timer, _limit.is_running = signal.setitimer(signal.ITIMER_REAL, SECONDS, 0.5), True
    try:
        return step(*args, **kwargs)
    finally:
        _limit.is_running = False
        signal.setitimer(signal.ITIMER_REAL, *timer)


class UserCode:
    """Runs template code one call at a time, and pauses after a slow call so that the lane can send its update."""

    def __init__(self) -> None:
        self._turn = asyncio.Lock()

    async def run(self, step: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        async with self._turn:
            started = time.monotonic()
            try:
                return limited(step, *args, **kwargs)
            finally:
                if time.monotonic() - started > _SLOW_SECONDS:
                    await asyncio.sleep(_REST_SECONDS)


_CONSTRAINTS = (BaseMetadata, GroupedMetadata)


def without_constraints(field: FieldInfo) -> list[Any]:
    """The field's metadata less `le=` and the like. A value out of bounds is a wrong answer, not a misreading."""
    # Expectation comes first because GroupedMetadata is a protocol, and slow to test for.
    return [item for item in field.metadata if isinstance(item, Expectation) or not isinstance(item, _CONSTRAINTS)]


def lenient_class(cls: type[BaseAnswer]) -> type[BaseAnswer]:
    loosened = [name for name in cls.model_fields if name in cls.__expectations__ or name == "id"]
    without_default = [name for name in loosened if cls.model_fields[name].is_required()]

    def model_post_init(self: BaseAnswer, context: Any, /) -> None:
        for name in without_default:
            if name not in self.model_fields_set:
                del vars(self)[name]
        with _nulls_excused(self):
            cls.model_post_init(self, context)
            return
        self._hook_was_cut_short = True

    methods: dict[str, Any] = {
        name: model_validator(mode="after")(_excusing_nulls(validator.func))
        for name, validator in cls.__pydantic_decorators__.model_validators.items()
        if validator.info.mode == "after" and not hasattr(validator.func, "__self__")
    }
    methods["model_post_init"] = model_post_init
    fields: dict[str, Any] = {name: _loosen(cls.model_fields[name]) for name in loosened}
    lenient = create_model(cls.__name__, __base__=cls, __module__=cls.__module__, __validators__=methods, **fields)
    lenient.__source__ = cls.__source__
    return lenient


def _loosen(field: FieldInfo) -> tuple[Any, FieldInfo]:
    loose = copy.copy(field)
    loose.metadata = without_constraints(field)
    if field.is_required():
        loose.default, loose.validate_default = None, False
    return field.annotation, loose


def _excusing_nulls(validator: Callable[..., object]) -> Callable[..., Any]:
    @wraps(validator)
    def run(self: BaseAnswer, *args: Any) -> BaseAnswer:
        with _nulls_excused(self):
            validator(self, *args)
        return self

    return run


def _nulls_excused(answer: BaseAnswer) -> suppress:
    """Code that trips over a null field ends there, so that a response without the value is graded, not unreadable."""
    return suppress(*(NULL_ERRORS if null_fields(answer) else ()))


_OURS = (BaseAnswer, VerifiedField, Field, ConditionalGroundTruth, GroundTruthCase, capture_answer_source)
_BOUND_NAMES = {
    **{value.__name__: value for value in _OURS},
    **{name: value for name, value in vars(primitives).items() if name[0] != "_" and not inspect.ismodule(value)},
    **{name: getattr(typing, name) for name in ("Any", "Dict", "List", "Literal", "Optional", "Union")},
}
_serials = itertools.count()


def new_module() -> ModuleType:
    """A namespace of one template's own, with the names that need no import."""
    module = ModuleType(f"karenina_template_{next(_serials)}")
    vars(module).update(_BOUND_NAMES)
    return module


@contextmanager
def importable(module: ModuleType) -> Iterator[None]:
    """Let pydantic and dataclasses look up string annotations. Left in `sys.modules`, it would never be freed."""
    sys.modules[module.__name__] = module
    try:
        yield
    finally:
        del sys.modules[module.__name__]


def load_class(source: str, module: ModuleType) -> type[BaseAnswer]:
    try:
        code = compile_source(source)
    except InputError as error:
        raise InvalidTemplateError(error.message) from None
    exec(code, vars(module))
    models = [value for value in vars(module).values() if isinstance(value, type) and issubclass(value, BaseModel)]
    own = [model for model in dict.fromkeys(models) if model.__module__ == module.__name__]
    for model in own:
        model.model_rebuild()  # It may name a type that is defined below it.
        if issubclass(model, BaseAnswer):
            model.__source__ = source
    cls = _only_leaf([model for model in own if issubclass(model, BaseAnswer)])
    _check_verify(cls)
    return cls


def run_hook(cls: type[BaseAnswer]) -> BaseAnswer:
    """An answer with no values, on which the init hook has run as far as it can without any."""
    blank = cls.__new__(cls)
    blank.__setstate__({"__dict__": {"id": None}, "__pydantic_extra__": {}, "__pydantic_fields_set__": set()})
    object.__setattr__(blank, "__pydantic_private__", None)
    try:
        blank.model_post_init(None)
    except (AttributeError, KeyError) as error:
        # Made-up values could fail a sound hook, so one that reads a field is judged on real answers only.
        wanted = [error.name] if isinstance(error, AttributeError) else error.args
        if not any(name in cls.model_fields for name in wanted):
            raise
    for name in ("correct", "regex"):
        value = getattr(blank, name, None)
        if not isinstance(value, dict | None):
            raise InvalidTemplateError(f"the template's self.{name} must be a dict, not a {type(value).__name__}.")
    return blank


def judged_fields(cls: type[BaseAnswer]) -> list[str]:
    """The fields that the judge fills."""
    hidden = {"id", *(name for name, expectation in cls.__expectations__.items() if expectation.reads_trace)}
    if declares_regex_checks(cls):
        hidden.add("regex")
    return [name for name in cls.model_fields if name not in hidden]


def _only_leaf(classes: list[type[BaseAnswer]]) -> type[BaseAnswer]:
    leaves = [cls for cls in classes if not any(other is not cls and issubclass(other, cls) for other in classes)]
    if not leaves:
        raise InvalidTemplateError("the template defines no subclass of BaseAnswer. Write `class Answer(BaseAnswer):`.")
    if len(leaves) > 1:
        names = ", ".join(cls.__name__ for cls in leaves)
        raise InvalidTemplateError(
            f"the template defines several answer classes: {names}. Keep one; a nested model extends BaseModel."
        )
    return leaves[0]


def _check_verify(cls: type[BaseAnswer]) -> None:
    verify = getattr(cls, "verify", None)
    if not callable(verify) and judged_fields(cls):
        raise InvalidTemplateError("nothing checks the template's fields. Use VerifiedField, or write verify().")
    if inspect.iscoroutinefunction(verify) or inspect.isgeneratorfunction(verify):
        # What these return is always true, so every answer would pass.
        raise InvalidTemplateError("the template's verify() must return its verdict: remove `async` or `yield`.")


# The JSON schema that the judge fills. It is built from types and descriptions alone, so nothing else can leak.
_NULL = {"type": "null"}
_SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean", NoneType: "null"}


def judge_schema(cls: type[BaseAnswer], names: list[str]) -> Schema:
    """The schema of the named fields, without extraction hints."""
    fields = {name: cls.model_fields[name] for name in names}
    verified = cls.__expectations__
    types, definitions = _type_schemas({name: _shown_type(field, name in verified) for name, field in fields.items()})
    return {
        "type": "object",
        "properties": {name: _property(field, types[name], name in verified) for name, field in fields.items()},
        # A VerifiedField is required but nullable: a judge that may skip keys does.
        "required": [name for name, field in fields.items() if name in verified or field.is_required()],
        "additionalProperties": False,
        **definitions,
    }


def with_hints(schema: Schema, expectations: Mapping[str, Expectation]) -> Schema:
    properties = dict(schema["properties"])
    for name, expectation in expectations.items():
        if expectation.hint and name in properties:
            description = f"{properties[name]['description']}\nExtraction hint: {expectation.hint}"
            properties[name] = properties[name] | {"description": description}
    return schema | {"properties": properties}


def allows_null(schema: Schema) -> bool:
    if "anyOf" in schema:
        return any(map(allows_null, schema["anyOf"]))
    if "enum" in schema:
        return None in schema["enum"]
    return schema.get("type") == "null" or not schema.keys() & {"type", "$ref", "oneOf"}


def _shown_type(field: FieldInfo, verified: bool) -> Any:
    # A constraint would make a server with structured output bend a wrong value into range.
    kept = without_constraints(field) if verified else field.metadata
    metadata = [item for item in kept if not isinstance(item, Expectation)]
    return Annotated[field.annotation, *metadata] if metadata else field.annotation


def _property(field: FieldInfo, schema: Schema, verified: bool) -> Schema:
    if verified and not allows_null(schema):
        schema = {"anyOf": [*schema.get("anyOf", [schema]), _NULL]}
    if "anyOf" in schema:
        schema = schema | {"anyOf": sorted(schema["anyOf"], key=lambda option: option == _NULL)}
    if field.description:
        schema = schema | {"description": field.description}
    # A VerifiedField's default stays hidden: it may be the truth, and a judge would give it in place of null.
    if not verified and field.default is not PydanticUndefined:
        schema = schema | {"default": plain_data(field.default)}
    return schema


def _type_schemas(types: dict[str, Any]) -> tuple[dict[str, Schema], Schema]:
    """Each type's schema, and the `$defs` that they share."""
    schemas = {name: schema for name, annotation in types.items() if (schema := _simple_schema(annotation))}
    if len(schemas) == len(types):
        return schemas, {}
    others = [(name, TypeAdapter(annotation)) for name, annotation in types.items() if name not in schemas]
    generated, definitions = TypeAdapter.json_schemas(
        [(name, "validation", adapter) for name, adapter in others], by_alias=False
    )
    return schemas | {name: schema for (name, _), schema in generated.items()}, definitions


def _simple_schema(annotation: Any) -> Schema | None:
    """The commonest types, for which pydantic's generator would cost as much as the rest of the template."""
    if isinstance(annotation, type) and annotation in _SCALARS:
        return {"type": _SCALARS[annotation]}
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return {"type": "string", "enum": list(arguments)} if all(type(item) is str for item in arguments) else None
    if origin not in (list, Union, UnionType):
        return None
    parts = [_simple_schema(argument) for argument in arguments]
    if not parts or not all(parts):
        return None
    return {"type": "array", "items": parts[0]} if origin is list else {"anyOf": parts}


@dataclass(frozen=True, slots=True)
class RegexOutcome:
    """What the checks in `self.regex` found, each by name."""

    success: bool = True
    results: dict[str, bool] = field(default_factory=dict)
    details: dict[str, dict[str, Any]] = field(default_factory=dict)
    extraction: dict[str, list[Any]] = field(default_factory=dict)
    performed: bool = False


class Verdict(NamedTuple):
    """The outcome of one template on one response. Every value is ready for JSON."""

    fields_passed: bool
    """What `verify()` said, without the regex checks."""
    error: str | None
    """Set when the template's code raised, which says nothing about the answer."""
    granular: Any
    parsed: dict[str, Any]
    expected: dict[str, Any]
    field_results: dict[str, bool | None] | None
    field_scores: dict[str, float | None] | None
    strategy: str | None
    regex: RegexOutcome

    @property
    def passed(self) -> bool:
        return self.fields_passed and self.regex.success


def reach_verdict(answer: BaseAnswer, trace: str) -> Verdict:
    answer._raw_trace = trace
    _or_none(_fill_trace_fields, answer, trace)
    # Read before verify() runs, since it may change them.
    parsed, expected = _or_none(_parsed, answer) or {}, _or_none(expected_values, answer) or {}
    regex, fields_passed, granular, error = RegexOutcome(success=False), False, None, None
    try:
        regex = _regex_outcome(answer, trace)
        fields_passed, granular = _verify(answer)
    except USER_ERRORS as raised:
        error = describe_error(raised)
    has_verified_fields = bool(answer.__expectations__)
    return Verdict(
        fields_passed=fields_passed,
        error=error,
        granular=granular,
        parsed=parsed,
        expected=expected,
        field_results=_or_none(field_results, answer) if has_verified_fields else None,
        field_scores=plain_data(_or_none(field_scores, answer)) if has_verified_fields else None,
        strategy=answer.__strategy__.label if answer.__strategy__ else None,
        regex=regex,
    )


def expected_values(answer: BaseAnswer) -> dict[str, Any]:
    """The answer's ground truths: `self.correct`, overlaid with those of its VerifiedFields."""
    correct = getattr(answer, "correct", None)
    truths = {name: item.resolve(answer._scenario_context)[0] for name, item in answer.__expectations__.items()}
    expected: dict[str, Any] = plain_data(correct | truths if isinstance(correct, dict) else truths)
    return expected


def _verify(answer: BaseAnswer) -> tuple[bool, Any]:
    """The verdict on the fields, and the granular score."""
    if answer._hook_was_cut_short:  # By a null, perhaps before it had set the checks that the answer fails.
        return False, None
    verify, granular = getattr(answer, "verify", None), getattr(answer, "verify_granular", None)
    try:
        passed = verify is None or _truth(verify())
    except NULL_ERRORS:
        if not null_fields(answer):
            raise
        # The response lacked a value that verify() needs. As an error, it would leave the pass rate's denominator.
        return False, None
    return passed, _or_none(lambda: plain_data(granular())) if granular else None


def _truth(verdict: object) -> bool:
    if isinstance(verdict, tuple) and verdict and isinstance(verdict[0], bool):
        # As in `return False, "why"`, which is true whatever it holds.
        raise TypeError("verify() must return its verdict alone, not in a tuple")
    return bool(verdict)


def _fill_trace_fields(answer: BaseAnswer, trace: str) -> None:
    for name, expectation in answer.__expectations__.items():
        if isinstance(expectation.primitive, TracePrimitive):
            vars(answer)[name] = bool(expectation.primitive.check_trace(trace))


def _parsed(answer: BaseAnswer) -> dict[str, Any]:
    cls, stored = type(answer), vars(answer)
    values = {name: stored[name] for name in cls.model_fields if name in stored and name != "id"}
    if declares_regex_checks(cls):
        del values["regex"]
    # Recorded as its default, a null would be replayed as an answer, and might pass.
    values |= {name: None for name in null_fields(answer) if name in values}
    values |= {name: value for name, value in (answer.model_extra or {}).items() if name not in ("correct", "regex")}
    parsed: dict[str, Any] = plain_data(values)
    return parsed


def _regex_outcome(answer: BaseAnswer, trace: str) -> RegexOutcome:
    outcome = plain_data(answer.verify_regex(trace))
    results, details = outcome["results"], outcome["details"]
    extraction = {name: detail.get("matches_found", []) for name, detail in details.items()}
    return RegexOutcome(bool(outcome["success"]), results, details, extraction, performed=bool(results))


def _or_none(step: Callable[..., T], *args: Any) -> T | None:
    """Run a step that only describes the verdict: if the template's code raises there, the verdict stands."""
    try:
        return step(*args)
    except USER_ERRORS:
        return None


FEEDBACK: Final = "karenina_feedback"
"""The type of a validation error that is written for the judge."""
# Any other message was written by the template's author, and may name the right answer.
_SAFE_TO_SHOW = frozenset([*get_args(ErrorType), FEEDBACK]) - {"value_error", "assertion_error"}
_MOST_PROBLEMS = 10


class Template:
    """Tells the judge what to extract, reads what it gives, and checks that. Made by `compile_template`."""

    def __init__(self, answer_class: type[BaseAnswer], module: ModuleType, *, is_one_answer: bool) -> None:
        self.answer_class, self._is_one_answer = answer_class, is_one_answer
        self._module = module
        self._expectations = answer_class.__expectations__
        self._lenient_classes: list[type[BaseAnswer]] = []
        self._blank = run_hook(answer_class)
        self._judged = judged_fields(answer_class)
        self._schema = judge_schema(answer_class, self._judged)
        self._hinted_schema = with_hints(self._schema, answer_class.__expectations__)
        fields = answer_class.model_fields
        self._verified = {name for name in self._judged if name in answer_class.__expectations__}
        self._always_lenient = fields["id"].is_required() or any(
            len(without_constraints(fields[name])) < len(fields[name].metadata) for name in self._verified
        )

    def judge_schema(self, hints: bool = True) -> Schema | None:
        """The JSON schema to fill, or None if no judge is needed. It is shared: copy it to change it."""
        if not self._judged:
            return None
        return self._hinted_schema if hints else self._schema

    def one_answer(self) -> tuple[str, AnswerMatch, Any] | None:
        """The field's name, its primitive and its ground truth, if this template is graded in steps."""
        for name, item in self._expectations.items():
            if self._is_one_answer and isinstance(item.primitive, AnswerMatch) and not item.is_conditional:
                return name, item.primitive, item.ground_truth
        return None

    @property
    def code_tests(self) -> list[PassesTests]:
        return [item.primitive for item in self._expectations.values() if isinstance(item.primitive, PassesTests)]

    def with_truths(self, truths: Mapping[str, Any]) -> Self:
        """This template with other ground truths. It shares the class, which is most of a template's cost."""
        twin = copy.copy(self)
        twin._expectations = {
            name: replace(item, ground_truth=truths[name]) for name, item in self._expectations.items()
        }
        return twin

    def ground_truth(self) -> dict[str, Any]:
        return expected_values(self._own(self._blank))

    def read(self, fields: Mapping[str, Any], question_id: str | None = None) -> BaseAnswer:
        """Fill the template, or raise UnfitFieldsError. Keys that the judge was not asked for are dropped."""
        values = {name: fields[name] for name in self._judged if name in fields and self._is_value(name, fields[name])}
        try:
            cls = self.answer_class if self._verified <= values.keys() and not self._always_lenient else self._lenient()
            cls.__expectations__ = self._expectations
            answer = cls.model_validate(values, strict=False, by_alias=False, by_name=True)
            vars(answer)["id"] = question_id
        except ValidationError as error:
            raise UnfitFieldsError(self._feedback(error)) from error
        except USER_ERRORS as error:
            raise UnfitFieldsError(f"The template's own code raised {type(error).__name__} on these values.") from error
        return answer

    def verify(self, answer: BaseAnswer, trace: str) -> Verdict:
        """Check an answer from `read`; `trace` is the whole response. The template's errors end up in the verdict."""
        return reach_verdict(self._own(answer), trace)

    def _own(self, answer: BaseAnswer) -> BaseAnswer:
        """Give a shared class the ground truths of this template. That is safe because no use of the class awaits."""
        type(answer).__expectations__ = self._expectations
        return answer

    def _lenient(self) -> type[BaseAnswer]:
        # Built on demand: it costs as much as the template itself, and most are never given a null.
        if not self._lenient_classes:
            with importable(self._module):
                self._lenient_classes.append(lenient_class(self.answer_class))
        return self._lenient_classes[0]

    def _is_value(self, name: str, value: object) -> bool:
        """A null means "not found", except in a plain field that takes None or has no default to fall back on."""
        if value is not None:
            return True
        if name in self._verified:
            return False
        return name in self._schema["required"] or allows_null(self._schema["properties"][name])

    def _feedback(self, error: ValidationError) -> str:
        problems = error.errors(include_url=False, include_context=False, include_input=False)
        lines = list(dict.fromkeys(map(_problem_line, problems)))[:_MOST_PROBLEMS]
        if any(problem["loc"] and problem["loc"][0] in self._verified for problem in problems):
            lines.append("Do not round or alter a value to make it fit: if the response gives none that fits, use null")
        return ". ".join(lines) + "."


def compile_template(source: str) -> Template:
    """Run a template's source, which must be trusted. Raises InvalidTemplateError."""
    if shape := shape_of(source):
        return _shared(shape.source).with_truths({name: ast.literal_eval(text) for name, text in shape.truths.items()})
    return _build(source)


def _build(source: str) -> Template:
    module = new_module()
    try:
        with importable(module):
            return Template(load_class(source, module), module, is_one_answer=inspect_source(source).is_one_answer)
    except InvalidTemplateError:
        raise
    except USER_ERRORS as error:
        raise InvalidTemplateError(f"the template does not load: {describe_error(error)}") from error


_shared = lru_cache(maxsize=256)(_build)


def _problem_line(problem: ErrorDetails) -> str:
    place = ".".join(map(str, problem["loc"])) or "The object"
    return f"{place}: {problem['msg'] if problem['type'] in _SAFE_TO_SHOW else 'The value was not accepted'}"
