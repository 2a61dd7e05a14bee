"""Keeping keys out of error text, which ends up in rows and on terminals. Servers quote what they were sent."""

import re
from collections.abc import Iterator, Mapping
from urllib.parse import parse_qsl, unquote, urlsplit

from karenina.adapters.settings import base_url
from karenina.schemas.config import ModelConfig
from karenina.schemas.config.masking import MASK, masked

_LONGEST = 300


class Redactor:
    def __init__(self, config: ModelConfig, key: str | None) -> None:
        secrets = {key or "", *_secrets_in(config.extra_kwargs or {}), *_secrets_in_url(base_url(config) or "")}
        secrets.update(secret for url in (config.mcp_urls_dict or {}).values() for secret in _secrets_in_url(url))
        self._long = [secret for secret in secrets if len(secret) >= 16]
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
        line = " ".join(self._secret.sub(MASK, text).split())
        line = line if len(line) <= _LONGEST else f"{line[:_LONGEST]}..."
        return "".join(character if character.isprintable() else "?" for character in line)


def _secrets_in(options: Mapping[str, object]) -> Iterator[str]:
    for name, value in options.items():
        if isinstance(value, Mapping):
            yield from _secrets_in(value)
        elif isinstance(value, str) and masked(value, str(name)) == MASK:
            yield value.rpartition(" ")[2]


def _secrets_in_url(url: str) -> Iterator[str]:
    parts = urlsplit(url)
    yield unquote(parts.password or "")
    yield from _secrets_in(dict(parse_qsl(parts.query)))
