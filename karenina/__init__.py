"""Run LLM benchmarks in batches on Ray."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from karenina.benchmark import Benchmark, DBConfig
    from karenina.evaluating import evaluate


__all__ = ["Benchmark", "DBConfig", "__version__", "evaluate"]
__version__ = "1.1.0"


def __getattr__(name: str) -> Any:
    # Lazy, so that `karenina --help` and Ray's workers import only what they use.
    if package := {"Benchmark": "benchmark", "DBConfig": "benchmark", "evaluate": "evaluating"}.get(name):
        return getattr(importlib.import_module(f"karenina.{package}"), name)
    raise AttributeError(f"module 'karenina' has no attribute {name!r}")
