"""Which database a run's rows are written to."""

import os
import re
from collections.abc import Iterator
from typing import Any

from pydantic import field_serializer, field_validator

from karenina.schemas.config.masking import MASK
from karenina.schemas.settings import Settings

DEFAULT_DATABASE = "dbs/karenina.db"

_SCHEME = re.compile(r"[\w+]+://")
_LIKE_A_LOGIN = re.compile(r"://|:[^\\].*@|(password|pwd)\s*=", re.IGNORECASE)


class DBConfig(Settings):
    """`storage_url` is a SQLAlchemy URL, or the path of a SQLite file. It is printed and dumped without secrets."""

    storage_url: str = DEFAULT_DATABASE

    @field_validator("storage_url", mode="before")
    @classmethod
    def _read_location(cls, location: Any) -> Any:
        return os.fspath(location) if isinstance(location, os.PathLike) else location or DEFAULT_DATABASE

    @field_validator("storage_url")
    @classmethod
    def _check_location(cls, location: str) -> str:
        if MASK in location:
            raise ValueError("was dumped without its password. Give the whole URL again.")
        # Taken for a path, a mistyped URL would put its password in a file's name.
        if not _SCHEME.match(location) and _LIKE_A_LOGIN.search(location):
            raise ValueError("should be a file's path, or a URL such as postgresql://user:password@host/name")
        return location

    @property
    def is_path(self) -> bool:
        return not _SCHEME.match(self.storage_url)

    @property
    def shown(self) -> str:
        """The location without its login and options: drivers take a password under many names."""
        if self.is_path or self.storage_url.startswith("sqlite:///"):
            return self.storage_url
        scheme, _, rest = self.storage_url.partition("://")
        login, _, place = rest.rpartition("@")
        if "?" in login:  # The @ may be within an option's value.
            return f"{scheme}://{MASK}"
        place, _, options = place.partition("?")
        return f"{scheme}://{f'{MASK}@' if login else ''}{place}{f'?{MASK}' if options else ''}"

    @field_serializer("storage_url")
    def _hide_secrets(self, _: str) -> str:
        return self.shown

    def __repr_args__(self) -> Iterator[tuple[str, str]]:
        yield "storage_url", self.shown
