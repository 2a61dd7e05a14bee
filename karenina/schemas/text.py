"""Text to bytes and digests. Models and users can produce lone surrogates, which plain UTF-8 refuses."""

import hashlib
import json
from contextlib import suppress
from typing import Any

import pydantic_core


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


def is_faithful(data: bytes) -> bool:
    """False if pydantic may have replaced a lone surrogate, as it does without a word in a dict's key."""
    return data.isascii() or b"\xef\xbf\xbd" not in data


def md5_hex(text: str) -> str:
    """The hash that question and template ids are made from."""
    return hashlib.md5(text.encode("utf-8", "surrogatepass"), usedforsecurity=False).hexdigest()


def fingerprint(value: object) -> str:
    """A short digest of JSON-like data, for noticing that it changed."""
    return hashlib.blake2b(to_json(value, sort_keys=True), digest_size=8).hexdigest()


def rough_tokens(text: str) -> int:
    """For estimates only. English has about four characters a token."""
    return len(text) // 4 + 1
