"""Whether a pickled function was compiled by this Python, found without unpickling it.

A pickle does not say which Python wrote it, and running another's bytecode can crash the interpreter. But each version
numbers its instructions, and pads them with caches, in its own way.
"""

import opcode
import pickletools
from collections.abc import Iterator
from itertools import dropwhile

_CODE_TYPE = "CodeType"
_MARK = object()
# A code object is made from up to six counts and flags, and then its bytecode.
_BYTECODE_WITHIN = 7
_BEFORE_RESUME = ("COPY_FREE_VARS", "MAKE_CELL", "EXTENDED_ARG", "RETURN_GENERATOR", "POP_TOP")


def is_foreign(pickled: bytes) -> bool:
    """False for a function pickled by name, which holds no bytecode. ValueError if this is no pickle."""
    return not all(map(_is_native, _bytecodes(pickled)))


def _bytecodes(pickled: bytes) -> Iterator[bytes]:
    values = _pushed_values(pickled)
    for at, value in enumerate(values):
        if value is _MARK and at and values[at - 1] == _CODE_TYPE:
            arguments = values[at + 1 : at + 1 + _BYTECODE_WITHIN]
            yield from [argument for argument in arguments if isinstance(argument, bytes)][:1]


def _pushed_values(pickled: bytes) -> list[object]:
    """The pickle's constants in order. cloudpickle gets the type of code by calling a function with its name."""
    values: list[object] = [None]
    memo: dict[object, object] = {}
    for step, argument, _ in pickletools.genops(pickled):
        if step.name == "MEMOIZE":
            memo[len(memo)] = values[-1]
        elif step.name in ("BINGET", "LONG_BINGET"):
            values.append(memo.get(argument))
        elif step.name == "MARK":
            values.append(_MARK)
        elif step.name != "FRAME" and not (step.name in ("TUPLE1", "REDUCE") and values[-1] == _CODE_TYPE):
            values.append(argument)
    return values


def _is_native(code: bytes) -> bool:
    names, at = [], 0
    while at < len(code):
        name = opcode.opname[code[at]]
        end = at + 2 + 2 * _caches(name) if name in opcode.opmap else at
        if name == "CACHE" or not at < end <= len(code) or any(code[at + 2 : end]):
            return False
        names.append(name)
        at = end
    return next(dropwhile(_BEFORE_RESUME.__contains__, names), None) == "RESUME"


def _caches(name: str) -> int:
    # No public name has this table. It is by number up to Python 3.12, and by name after.
    table = vars(opcode)["_inline_cache_entries"]
    return int(table.get(name, 0) if isinstance(table, dict) else table[opcode.opmap[name]])
