"""How this process reaches object stores, for a Ray worker, which has its node's environment rather than ours."""

import os
from dataclasses import dataclass, field
from typing import Any, Self

_PREFIXES = ("AWS_", "AZURE_STORAGE_", "GOOGLE_APPLICATION_CREDENTIALS")


@dataclass(frozen=True)
class StorageAccess:
    """It holds keys, so it travels only as a call's argument."""

    variables: dict[str, str] = field(repr=False)
    options: dict[str, Any] = field(repr=False)

    @classmethod
    def here(cls) -> Self:
        from fsspec.config import conf

        return cls({name: value for name, value in os.environ.items() if name.startswith(_PREFIXES)}, conf)

    def adopt(self) -> None:
        from fsspec.config import conf

        os.environ.update(self.variables)
        conf.update(self.options)
