"""Recovering the text of a class, so that it can be stored in a checkpoint."""

import ast
import inspect
import linecache
import textwrap
from types import FrameType


def source_in_file(cls: type) -> str | None:
    try:
        return textwrap.dedent(inspect.getsource(cls))
    except (OSError, TypeError):
        return None


def source_in_frame(cls: type, frame: FrameType) -> str | None:
    """The definition that `frame` has just run, without decorators. It works in a notebook cell, which has no file."""
    lines = linecache.getlines(frame.f_code.co_filename)
    try:
        tree = ast.parse("".join(lines))
    except SyntaxError:
        return None
    definitions = [
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.ClassDef)
        and node.name == cls.__name__
        and min(part.lineno for part in (node, *node.decorator_list)) <= frame.f_lineno
    ]
    if not definitions:
        return None
    latest = max(definitions, key=lambda node: node.lineno)
    return textwrap.dedent("".join(lines[latest.lineno - 1 : latest.end_lineno]))
