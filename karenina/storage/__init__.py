"""Checkpoints, presets, journals and exports, in a folder or an object store, and rows in a database."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from karenina.schemas.verification.config import DBConfig


__all__ = ["DBConfig"]


def __getattr__(name: str) -> object:
    # Imported late, so that the command line starts without pydantic.
    if name == "DBConfig":
        from karenina.schemas.verification.config import DBConfig

        return DBConfig
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
