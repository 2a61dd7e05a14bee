"""Recovering the text of a class, so that it can be stored in a checkpoint.

`inspect.getsource` will not do. It finds nothing in a notebook, and before Python 3.13 it gives the first class of
a name in the file, while a script often defines one `Answer` after another.
"""

import ast
import inspect
import linecache
import textwrap
from functools import lru_cache
from typing import NamedTuple


class Place(NamedTuple):
    file: str
    line: int


def place_of_definition(cls: type) -> Place | None:
    """Where the statement that is creating `cls` stands."""
    frame = inspect.currentframe()
    while frame:
        is_class_hook = frame.f_code.co_name.endswith("init_subclass__")
        if frame.f_globals.get("__name__") == cls.__module__ and not is_class_hook:
            return Place(frame.f_code.co_filename, frame.f_lineno)
        frame = frame.f_back
    return None


def source_at(place: Place | None) -> str | None:
    """The class statement at `place`, less `@capture_answer_source`."""
    if place is None:
        return None
    lines = linecache.getlines(place.file)
    node = _classes_by_line("".join(lines)).get(place.line)
    if node is None:
        return None
    decorators = [lines[decorator.lineno - 1 : decorator.end_lineno] for decorator in node.decorator_list]
    kept = [line for decorator in decorators if "capture_answer_source" not in decorator[0] for line in decorator]
    return textwrap.dedent("".join([*kept, *lines[node.lineno - 1 : node.end_lineno]]))


@lru_cache(maxsize=2)
def _classes_by_line(text: str) -> dict[int, ast.ClassDef]:
    try:
        return {node.lineno: node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.ClassDef)}
    except SyntaxError:
        return {}
