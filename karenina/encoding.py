"""JSON, digests and plain data."""

import dataclasses
import hashlib
import json
import math
from collections.abc import Mapping, Set
from contextlib import suppress
from enum import Enum
from typing import Any, Self, TypeAlias

import msgspec
import pydantic_core
from pydantic import BaseModel, ConfigDict
from pydantic_core import to_jsonable_python

# Text to bytes and digests. Models and users can produce lone surrogates, which plain UTF-8 refuses.


def _jsonable(value: object) -> Any:
    return pydantic_core.to_jsonable_python(value, fallback=str, bytes_mode="base64")


def to_json(value: object, *, indent: int | None = None, sort_keys: bool = False) -> bytes:
    """Encode as UTF-8 JSON. A lone surrogate becomes its JSON escape, so `json.loads` gives it back."""
    text = json.dumps(value, ensure_ascii=False, indent=indent, sort_keys=sort_keys, default=_jsonable)
    return text.encode("utf-8", "backslashreplace")


def quick_json(value: object) -> bytes:
    """Like `to_json`, but compact and several times as fast, for what is encoded for every call."""
    with suppress(pydantic_core.PydanticSerializationError, UnicodeEncodeError):
        if is_faithful(data := pydantic_core.to_json(value, fallback=str, bytes_mode="base64")):
            return data
    return to_json(value)


def from_json(data: bytes | bytearray) -> Any:
    """Several times as fast as `json.loads`, to which it leaves lone surrogates, NaN and broken UTF-8."""
    try:
        return msgspec.json.decode(data)
    except ValueError:
        return json.loads(data.decode(errors="replace"))


def is_faithful(data: bytes) -> bool:
    """Whether pydantic's JSON can be trusted. In a dict's key it replaces a lone surrogate without a word."""
    return data.isascii() or b"\xef\xbf\xbd" not in data


def md5_hex(text: str) -> str:
    """The hash that question and template ids are made from."""
    return hashlib.md5(text.encode("utf-8", "surrogatepass"), usedforsecurity=False).hexdigest()


def fingerprint(value: object) -> str:
    """A short digest of JSON-like data, for noticing that it changed."""
    return hashlib.blake2b(to_json(value, sort_keys=True), digest_size=8).hexdigest()


FILE_TOKENS = 1500
"""Roughly what an image or a PDF adds to a prompt."""


def rough_tokens(text: str) -> int:
    """A text's tokens, for estimates only. English has about four characters a token."""
    return len(text) // 4 + 1


Schema: TypeAlias = dict[str, Any]
"""A JSON schema."""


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


def object_of(fields: dict[str, Schema]) -> Schema:
    return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}
