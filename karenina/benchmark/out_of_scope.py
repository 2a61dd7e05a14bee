"""Saying why a Benchmark lacks some methods that biocypher/karenina's has."""

import re
from typing import TYPE_CHECKING

_NOT_OFFERED = {
    r"generate_.*": "generate templates with a model. Write them, or make them from a table with `karenina import`",
    r"[a-z].*_db": "keep benchmarks in a database. Use save and load, and a DBSink for a run's rows",
    r"[a-z].*_scenarios?": "edit or run scenarios. Those of a file are kept when it is loaded and saved",
    r"optimize": "optimise prompts",
}


class _Explaining:
    if not TYPE_CHECKING:  # A type checker that saw this would accept any misspelt name.

        def __getattr__(self, name):
            for pattern, feature in _NOT_OFFERED.items():
                if re.fullmatch(pattern, name):
                    raise AttributeError(f"Benchmark.{name} is out of scope: karenina does not {feature}.")
            # Looking again raises Python's own error, with its suggestion.
            return type(self).__getattribute__(self, name)


class _ExplainingType(_Explaining, type):
    """For what is asked of the class, as in `Benchmark.load_from_db`."""


class ExplainsOmissions(_Explaining, metaclass=_ExplainingType):
    """Its AttributeError says so if a method was left out on purpose."""
