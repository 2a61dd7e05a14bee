"""What can be learned from a template's source without running it."""

import ast
import re
import textwrap
import warnings
from dataclasses import dataclass
from functools import lru_cache
from types import CodeType
from typing import NamedTuple

from karenina.encoding import md5_hex
from karenina.exceptions import InputError

FILE_NAME = "<template>"

_PLACEHOLDER_MARK = "Answer template for:"
_TRACE_PRIMITIVES = frozenset({"PassesTests", "TraceRegex", "TraceContains", "TraceLength"})


@dataclass(frozen=True, slots=True)
class SourceFacts:
    needs_judge: bool
    """False only when the source plainly has nothing but trace fields, or no fields."""
    is_one_answer: bool
    """Whether it only declares one field that AnswerMatch checks, as an imported one does."""


@lru_cache(maxsize=64)  # Each row asks for it twice, and a question's rows come together.
def template_id(source: str | None) -> str:
    """A hash of the source that ignores its indentation, line endings and trailing spaces."""
    if not source or source.isspace():
        return "no_template"
    lines = textwrap.dedent(source).replace("\r\n", "\n").replace("\r", "\n").split("\n")
    return md5_hex("\n".join(line.rstrip() for line in lines).strip())


def placeholder_template(question_text: str) -> str:
    """The source stored for a question that has no template yet. It fails every answer."""
    opening = question_text[:50].encode("utf-8", "replace").decode()  # A docstring cannot hold a lone surrogate.
    escaped = repr(opening)[1:-1].replace('"', '\\"')
    return (
        "class Answer(BaseAnswer):\n"
        f'    """{_PLACEHOLDER_MARK} {escaped}..."""\n\n'
        '    response: str = Field(description="What the response answers")\n\n'
        "    def verify(self) -> bool:\n"
        "        return False\n"
    )


def is_placeholder(source: str) -> bool:
    """Whether the source is a placeholder. One whose fields or `verify` were edited is a real template."""
    if _PLACEHOLDER_MARK not in source:
        return False
    try:
        classes = [node for node in parse_source(source).body if isinstance(node, ast.ClassDef)]
    except InputError:
        # Another writer's placeholder may quote the question unescaped.
        return "response: str" in source and source.rstrip().endswith("return False")
    if len(classes) != 1 or not (ast.get_docstring(classes[0]) or "").startswith(_PLACEHOLDER_MARK):
        return False
    body = classes[0].body
    fields = [ast.unparse(node.target) for node in body if isinstance(node, ast.AnnAssign)]
    return fields == ["response"] and any(map(_always_fails, body))


def inspect_source(source: str) -> SourceFacts:
    """Check the syntax. Raises InputError if it is wrong, or if the source defines no class."""
    tree = parse_source(source)
    classes = [node for node in tree.body if isinstance(node, ast.ClassDef)]
    if not classes and not any(isinstance(node, ast.ClassDef) for node in ast.walk(tree)):
        raise InputError("the template defines no class. Start it with `class Answer(BaseAnswer):`.")
    known_bases = {"BaseAnswer", *(node.name for node in classes)}
    plain = bool(classes) and all(_asks_nothing(node, known_bases) for node in classes)
    return SourceFacts(needs_judge=not plain, is_one_answer=len(classes) == 1 and _is_one_answer(classes[0]))


def compile_source(source: str) -> CodeType:
    """Bytecode for the source. Raises InputError if its syntax is wrong."""
    code = _compile(source, flags=0)
    assert isinstance(code, CodeType)
    return code


def parse_source(source: str) -> ast.Module:
    tree = _compile(source, flags=ast.PyCF_ONLY_AST)
    assert isinstance(tree, ast.Module)
    return tree


def _compile(source: str, flags: int) -> object:
    if source.lstrip("\r\n")[:1] in (" ", "\t"):
        source = textwrap.dedent(source)
    # The parser refuses a lone surrogate, but reads its escape inside a string.
    source = source.encode("utf-8", "backslashreplace").decode()
    try:
        # Or a "\d" outside a raw string would print a warning for every question.
        with warnings.catch_warnings(action="ignore"):
            return compile(source, FILE_NAME, "exec", flags, dont_inherit=True, optimize=0)
    except SyntaxError as error:
        line = f" on line {error.lineno}" if error.lineno else ""
        raise InputError(f"the template has a syntax error{line}: {error.msg}") from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise InputError(f"the template cannot be read as Python: {str(error) or 'it nests too deeply'}") from None


def _always_fails(node: ast.stmt) -> bool:
    match node:
        case ast.FunctionDef(name="verify", body=[*before, ast.Return(value=ast.Constant(value=False))]):
            return all(isinstance(statement, ast.Expr) for statement in before)
    return False


def _asks_nothing(node: ast.ClassDef, known_bases: set[str]) -> bool:
    bases_are_known = all(isinstance(base, ast.Name) and base.id in known_bases for base in node.bases)
    return bases_are_known and not node.decorator_list and all(map(_adds_no_judged_field, node.body))


def _adds_no_judged_field(node: ast.stmt) -> bool:
    match node:
        case ast.AnnAssign(value=ast.Call(func=ast.Name(id="VerifiedField"), args=args, keywords=keywords)):
            primitives = [*args[2:3], *(keyword.value for keyword in keywords if keyword.arg == "verify_with")]
            return any(map(_is_trace_primitive, primitives))
    return isinstance(node, ast.FunctionDef | ast.ClassDef | ast.Assign | ast.Expr | ast.Pass)


def _is_one_answer(node: ast.ClassDef) -> bool:
    match node.bases, node.decorator_list, node.body[ast.get_docstring(node) is not None :]:
        case [ast.Name(id="BaseAnswer")], [], [ast.AnnAssign(value=ast.Call(keywords=keywords))]:
            calls = (keyword.value for keyword in keywords if isinstance(keyword.value, ast.Call))
            return any(isinstance(call.func, ast.Name) and call.func.id == "AnswerMatch" for call in calls)
    return False


def _is_trace_primitive(node: ast.expr) -> bool:
    return isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id in _TRACE_PRIMITIVES


# Templates that differ only in their ground truths have one shape. A benchmark often has thousands of one.
_NOT_PLAIN = r"\\\x00-\x1f\ud800-\udfff"
_ESCAPE = r"""\\(?:[\\'"nrt]|x[0-9a-f]{2}|u[0-9a-f]{4}|U000[0-9a-f]{5})"""
_STRINGS = "|".join(rf"""{quote}(?:[^{quote}{_NOT_PLAIN}]|{_ESCAPE})*{quote}""" for quote in "\"'")
_SCALAR = rf"""(?:-?(?:0|[1-9][0-9]{{0,30}})(?:\.[0-9]+)?|True|False|{_STRINGS})"""
_TRUTH = re.compile(rf"\bground_truth ?= ?({_SCALAR}|\[{_SCALAR}(?:, ?{_SCALAR})*\])(?=\s*[,)])")


class Shape(NamedTuple):
    """A template without its ground truths. `source` has None for each, and `truths` has their source by field."""

    source: str
    truths: dict[str, str]


def shape_of(source: str) -> Shape | None:
    """A template's shape, if it only declares VerifiedFields. With code of its own, it could tell the difference."""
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
