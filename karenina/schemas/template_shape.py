"""Templates that differ only in their ground truths have one shape. A benchmark often has thousands of one."""

import ast
import re
from functools import lru_cache
from typing import NamedTuple

from karenina.schemas.template_source import parse_source

_NOT_PLAIN = r"\\\x00-\x1f\ud800-\udfff"
_ESCAPE = r"""\\(?:[\\'"nrt]|x[0-9a-f]{2}|u[0-9a-f]{4}|U000[0-9a-f]{5})"""
_STRINGS = "|".join(rf"""{quote}(?:[^{quote}{_NOT_PLAIN}]|{_ESCAPE})*{quote}""" for quote in "\"'")
_SCALAR = rf"""(?:-?(?:0|[1-9][0-9]{{0,30}})(?:\.[0-9]+)?|True|False|{_STRINGS})"""
_TRUTH = re.compile(rf"\bground_truth ?= ?({_SCALAR}|\[{_SCALAR}(?:, ?{_SCALAR})*\])(?=\s*[,)])")


class Shape(NamedTuple):
    """`source` has None for each ground truth. `truths` has their source, by field."""

    source: str
    truths: dict[str, str]


def shape_of(source: str) -> Shape | None:
    """None unless the template only declares VerifiedFields. With code of its own, it could tell the difference."""
    parts = _TRUTH.split(source)
    blank = "ground_truth=None".join(parts[::2])
    fields = _blank_fields(blank) if len(parts) > 1 else None
    # If the counts differ, one of those found stood in a string or a comment, or was None all along.
    if fields is None or len(fields) != len(parts) // 2 or "ground_truth=None" in source:
        return None
    return Shape(blank, dict(zip(fields, parts[1::2], strict=True)))


@lru_cache(maxsize=1024)
def _blank_fields(source: str) -> list[str] | None:
    try:
        *imports, last = parse_source(source).body
    except ValueError:
        return None
    if not all(map(_is_our_import, imports)) or source.count("ground_truth") != source.count("ground_truth=None"):
        return None
    match last:
        case ast.ClassDef(bases=[ast.Name(id="BaseAnswer")], keywords=[], decorator_list=[], body=body):
            names = [_blank_field(node) for node in body[ast.get_docstring(last) is not None :]]
            fields = [name for name in names if name]
            return fields if len(set(fields)) == len(names) else None
    return None


def _is_our_import(node: ast.stmt) -> bool:
    if not isinstance(node, ast.ImportFrom) or any(name.asname for name in node.names):
        return False
    return (node.module or "").partition(".")[0] in ("karenina", "typing", "datetime", "pydantic")


def _blank_field(node: ast.stmt) -> str | None:
    match node:
        case ast.AnnAssign(target=ast.Name(id=name), value=ast.Call(func=ast.Name(id="VerifiedField"), keywords=given)):
            has_code = any(isinstance(inner, ast.Lambda | ast.NamedExpr) for inner in ast.walk(node))
            return name if not has_code and any(keyword.arg == "ground_truth" for keyword in given) else None
    return None
