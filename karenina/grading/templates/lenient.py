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


def without_constraints(field: FieldInfo) -> list[Any]:
    """The field's metadata less `le=` and the like. A value out of bounds is a wrong answer, not a misreading."""
    return [item for item in field.metadata if not isinstance(item, BaseMetadata | GroupedMetadata)]


def lenient_class(cls: type[BaseAnswer]) -> type[BaseAnswer]:
    loosened = [name for name in cls.model_fields if name in cls.__expectations__ or name == "id"]
    without_default = [name for name in loosened if cls.model_fields[name].is_required()]
    hook = _stopping_at_nulls(cls.model_post_init)

    def model_post_init(self: BaseAnswer, context: Any, /) -> None:
        for name in without_default:
            if name not in self.model_fields_set:
                del vars(self)[name]
        hook(self, context)

    methods: dict[str, Any] = {
        name: model_validator(mode="after")(_stopping_at_nulls(validator.func))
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


def _stopping_at_nulls(method: Callable[..., object]) -> Callable[..., Any]:
    """Code that trips over a null field ends there, so that a response without the value is wrong, not unreadable."""

    @wraps(method)
    def run(self: BaseAnswer, *args: Any) -> BaseAnswer:
        with suppress(*(NULL_ERRORS if null_fields(self) else ())):
            method(self, *args)
        return self

    return run
