"""Executing a template's source, and checking the class that it defines."""

import inspect
import itertools
import sys
import typing
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

from pydantic import BaseModel, Field

from karenina.exceptions import InputError
from karenina.grading.templates.errors import InvalidTemplateError
from karenina.schemas import primitives
from karenina.schemas.entities.answer import BaseAnswer, capture_answer_source, declares_regex_checks
from karenina.schemas.entities.conditional import ConditionalGroundTruth, GroundTruthCase
from karenina.schemas.entities.verified_field import VerifiedField
from karenina.schemas.template_source import compile_source

_OURS = (BaseAnswer, VerifiedField, Field, ConditionalGroundTruth, GroundTruthCase, capture_answer_source)
_BOUND_NAMES = {
    **{value.__name__: value for value in _OURS},
    **{name: getattr(primitives, name) for name in primitives.__all__},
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
