"""The program behind `formulas.are_equal`. It reads a pair of formulas a line, and writes whether they are equal."""

import json
import logging
import re
import resource
import signal
import sys
import warnings
from contextlib import suppress
from fractions import Fraction
from typing import Any

from math_verify import LatexExtractionConfig, parse, verify
from sympy import Float, Rational, Symbol
from sympy.parsing import sympy_parser

_CPU_SECONDS = 5
_BYTES = 4 * 1024**3


def _only_an_atom(text: str, *_: Any, **__: Any) -> Any:
    """Stands in for SymPy's parser, which would evaluate a string as Python. SymPy needs it for names and numbers."""
    if text.isidentifier():
        return Symbol(text)
    return Rational(Fraction(text)) if re.fullmatch(r"-?\d+(/\d+)?", text) else Float(text)


def _are_equal(expected: str, given: str) -> bool:
    # Only the LaTeX reader is used, since the library's other one evaluates Python.
    gold, answer = (
        parse(f"\\boxed{{{text}}}", [LatexExtractionConfig()], extraction_mode="first_match", parsing_timeout=None)
        for text in (expected, given)
    )
    return bool(verify(gold, answer, allow_set_relation_comp=True, timeout_seconds=None))


def main() -> None:
    sympy_parser.parse_expr = _only_an_atom
    logging.disable()
    warnings.simplefilter("ignore")
    with suppress(ValueError):  # macOS has no such limit.
        resource.setrlimit(resource.RLIMIT_AS, (_BYTES, _BYTES))
    for line in sys.stdin:
        # The signal ends this process. It counts work and not waiting, so a busy machine gives the same verdicts.
        signal.setitimer(signal.ITIMER_PROF, _CPU_SECONDS)
        print(json.dumps(_are_equal(*json.loads(line))), flush=True)


if __name__ == "__main__":
    main()
