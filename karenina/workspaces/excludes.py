"""Which files are left out of a workspace or its capture."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

CACHES = (
    ".venv/",
    "venv/",
    "__pycache__/",
    ".pytest_cache/",
    ".ruff_cache/",
    ".mypy_cache/",
    ".ipynb_checkpoints/",
    "*.pyc",
)


def is_excluded(path: str, patterns: Iterable[str], *, is_folder: bool = False) -> bool:
    """A pattern matches a name or a relative path, and all below it. One that ends in a slash matches only folders."""
    parts = path.split("/")
    for pattern in patterns:
        depth = len(parts) - (pattern.endswith("/") and not is_folder)
        glob = pattern.removeprefix("./").rstrip("/")
        if any(fnmatchcase(parts[n], glob) or fnmatchcase("/".join(parts[: n + 1]), glob) for n in range(depth)):
            return True
    return False
