"""What every settings model shares."""

from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidatorFunctionWrapHandler, WrapValidator

T = TypeVar("T")

Fraction = Annotated[float, Field(ge=0, le=1)]


class Settings(BaseModel):
    """Refuses unknown keys, and keeps the input out of its errors because it may hold an API key."""

    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True, allow_inf_nan=False, defer_build=True)


def addition(default: T) -> T:
    """A field that biocypher/karenina would refuse as unknown, and so is written only when it is changed."""
    return Field(default=default, exclude_if=lambda value: value == default)


def expecting(what: str) -> WrapValidator:
    """One message for a union, in place of pydantic's one for each of its members."""

    def validate(value: object, handler: ValidatorFunctionWrapHandler) -> Any:
        try:
            return handler(value)
        except ValidationError:
            raise ValueError(f"should be {what}") from None

    return WrapValidator(validate)
