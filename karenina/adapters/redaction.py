"""Keeping keys out of error text, which ends up in rows and on terminals. Servers quote what they were sent."""

import re
from collections.abc import Iterator, Mapping
from urllib.parse import parse_qsl, unquote, urlsplit

from karenina.adapters.settings import base_url
from karenina.schemas.config import ModelConfig
from karenina.schemas.config.masking import MASK, is_url, masked, masked_by_sight
from karenina.schemas.config.withholding import unknown_texts

_LONGEST = 300
_URL = re.compile(r"\bhttps?://[^\s'\"<>]+")
# A server may quote one part of a value, such as the key inside a header's JSON.
_PART = re.compile(r"[\w.~+/=-]{8,}")


class Redactor:
    def __init__(self, config: ModelConfig, key: str | None) -> None:
        settings = [config.extra_kwargs, base_url(config), *(config.mcp_urls_dict or {}).values()]
        evident = {key or "", *_evident_keys(settings)}
        unknown = {
            form
            for text in unknown_texts(settings, declared=config.safe_to_store or ())
            for form in (text, unquote(text))
        }
        parts = {part for text in unknown for part in _PART.findall(text)}
        secrets = evident | unknown | parts
        sure = evident | {part for part in parts if re.search(r"\d", part)}
        self._long = [secret for secret in sure if len(secret) >= 16]
        # A short stand-in such as "x" is hidden only where it stands alone.
        patterns = [
            re.escape(secret) if len(secret) >= 8 else rf"(?<!\w){re.escape(secret)}(?!\w)"
            for secret in sorted(filter(None, secrets), key=len, reverse=True)
        ]
        self._secret = re.compile("|".join([*patterns, r"\bsk-[\w*-]{8,}", r"(?<=://)[^/@\s]+(?=@)"]))

    def verbatim(self, text: str) -> str:
        """`text` changed only where it holds what is surely a key, since it may be graded."""
        for secret in self._long:
            text = text.replace(secret, MASK)
        return text

    def line(self, text: str) -> str:
        """`text` as one short, printable line without secrets."""
        # An HTTP client may quote a URL in another spelling than the one that it was given.
        text = _URL.sub(lambda url: masked(url[0]), self._secret.sub(MASK, text))
        line = " ".join(text.split())
        line = line if len(line) <= _LONGEST else f"{line[:_LONGEST]}..."
        return "".join(character if character.isprintable() else "?" for character in line)


def _evident_keys(value: object, name: str = "", *, is_key: bool = False) -> Iterator[str]:
    is_key = is_key or masked_by_sight("", name) == MASK
    match value:
        case Mapping():
            for key, inner in value.items():
                yield from _evident_keys(inner, str(key), is_key=is_key)
        case (str(key), inner) if name == "header":
            yield from _evident_keys(inner, key)
        case list() | tuple():
            for inner in value:
                yield from _evident_keys(inner, "header" if name.endswith("headers") else "", is_key=is_key)
        case str() if is_key or masked_by_sight(value) == MASK:
            yield value.rpartition(" ")[2]
        case str() if is_url(value):
            yield from _evident_in_url(value)


def _evident_in_url(url: str) -> Iterator[str]:
    try:
        parts = urlsplit(url)
    except ValueError:
        yield url
    else:
        yield unquote(parts.password or "")
        yield from _evident_keys(dict(parse_qsl(parts.query)))
