"""A template's class, loosened to take what a judge may say: VerifiedFields can be absent or out of bounds."""

from collections.abc import Callable
from contextlib import suppress
from copy import copy
from functools import wraps
from typing import Any

from annotated_types import BaseMetadata, GroupedMetadata
from pydantic import create_model, model_validator
from pydantic.fields import FieldInfo

from karenina.grading.templates.errors import NULL_ERRORS
from karenina.schemas.entities.answer import BaseAnswer, null_fields
from karenina.schemas.entities.verified_field import Expectation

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
    loose = copy(field)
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
