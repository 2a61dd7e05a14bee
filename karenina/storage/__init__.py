"""Checkpoints, journals and exports, in a folder or an object store, and rows in a database."""

from karenina.schemas.verification.config import DBConfig

__all__ = ["DBConfig"]
