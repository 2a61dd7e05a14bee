"""JSON for data that holds whatever a model said."""

import json
from typing import Any, Self

from pydantic import BaseModel, ConfigDict

from karenina.schemas.text import to_json


def to_standard_json(value: object, *, indent: int | None = None) -> bytes:
    """Like `to_json`, but NaN and the infinities, which JSON lacks, become strings that `float` reads back."""
    data = to_json(value, indent=indent)
    if b"NaN" in data or b"Infinity" in data:
        return to_json(json.loads(data, parse_constant=str), indent=indent)
    return data


class JsonModel(BaseModel):
    """A model whose JSON methods keep lone surrogates, which pydantic's own refuse."""

    model_config = ConfigDict(ser_json_inf_nan="strings")

    def model_dump_json(self, *, indent: int | None = None, ensure_ascii: bool = False, **options: Any) -> str:
        data = to_standard_json(self.model_dump(**options), indent=indent)
        return json.dumps(json.loads(data), indent=indent) if ensure_ascii else data.decode()

    @classmethod
    def model_validate_json(cls, json_data: str | bytes | bytearray, **options: Any) -> Self:
        try:
            data = json.loads(json_data)
        except (ValueError, RecursionError):
            # Callers expect a ValidationError for malformed JSON, and pydantic words it.
            return super().model_validate_json(json_data, **options)
        return cls.model_validate(data, **options)
