"""What can go wrong with a template, and how it is worded."""

import traceback

from pydantic import ValidationError

from karenina.exceptions import InputError
from karenina.schemas.template_source import FILE_NAME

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
