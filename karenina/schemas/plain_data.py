"""Any Python value as the data that JSON can hold."""

import dataclasses
import math
from collections.abc import Mapping, Set
from enum import Enum
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python


def plain_data(value: Any) -> Any:
    """A copy made of dicts, lists and scalars. Unlike pydantic's JSON mode, it lets lone surrogates through."""
    if type(value) in (str, int, bool):  # Most are, and the cases below are slow to rule out.
        return value
    match value:
        case Enum():
            return plain_data(value.value)
        case None | str() | int():
            return value
        case float():
            # JSON has no NaN or infinity; `float()` reads these words back.
            return float(value) if math.isfinite(value) else str(value)
        case list() | tuple():
            return [plain_data(item) for item in value]
        case dict() | Mapping():
            return {str(plain_data(key)): plain_data(item) for key, item in value.items()}
        case Set():
            # Sorted, or two processes would write different rows for one answer.
            return sorted(map(plain_data, value), key=str)
    return _plain_object(value)


def _plain_object(value: Any) -> Any:
    if isinstance(value, BaseModel):
        return plain_data(value.model_dump(by_alias=False, warnings=False))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return plain_data(dataclasses.asdict(value))
    if isinstance(value, bytes):
        return value.decode("utf-8", "backslashreplace")
    return to_jsonable_python(value, fallback=_unknown)


def _unknown(value: Any) -> Any:
    # NumPy's scalars and arrays, without importing NumPy.
    return plain_data(value.tolist()) if hasattr(value, "tolist") else str(value)
