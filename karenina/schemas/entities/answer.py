"""The base of every answer template, and what can be learned from a template's source without running it."""

import ast
import inspect
import linecache
import re
import textwrap
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from types import CodeType
from typing import Any, ClassVar, NamedTuple, TypeVar

from pydantic import BaseModel, ConfigDict, PrivateAttr

from karenina.encoding import md5_hex, plain_data
from karenina.exceptions import InputError
from karenina.schemas.entities.composition import Condition
from karenina.schemas.entities.verified_field import Expectation
from karenina.schemas.primitives.comparisons import TracePrimitive, VerificationPrimitive

__all__ = ["BaseAnswer", "capture_answer_source"]


# Recovering the text of a class, so that it can be stored in a checkpoint. `inspect.getsource` will not do. It finds
# nothing in a notebook, and before Python 3.13 it gives the first class of a name in the file, while a script often
# defines one `Answer` after another.


class SourceLine(NamedTuple):
    file: str
    line: int


def place_of_definition(cls: type) -> SourceLine | None:
    """Where the statement that is creating `cls` stands."""
    frame = inspect.currentframe()
    while frame:
        is_class_hook = frame.f_code.co_name.endswith("init_subclass__")
        if frame.f_globals.get("__name__") == cls.__module__ and not is_class_hook:
            return SourceLine(frame.f_code.co_filename, frame.f_lineno)
        frame = frame.f_back
    return None


def source_at(place: SourceLine | None) -> str | None:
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


class BaseAnswer(BaseModel):
    """Subclass this to write a template: the judge fills its fields, and code checks them.

    A class with a VerifiedField gains `verify()` and `verify_granular()` unless it has its own. Its
    `model_post_init`, or else its `ground_truth()` method, may set `self.correct` and `self.regex`.
    """

    # Our helpers are functions, not methods, which leaves every ordinary name free to be a field.

    model_config = ConfigDict(extra="allow")

    __expectations__: ClassVar[dict[str, Expectation]] = {}
    __strategy__: ClassVar[Condition | None] = None
    __place__: ClassVar[SourceLine | None] = None
    __source__: ClassVar[str | None] = None

    id: str | None = None

    _raw_trace: str | None = PrivateAttr(default=None)
    _scenario_context: Mapping[str, Any] | None = PrivateAttr(default=None)
    _hook_was_cut_short: bool = PrivateAttr(default=False)

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        super().__pydantic_init_subclass__(**kwargs)
        cls.__place__ = place_of_definition(cls)
        if "correct" in cls.model_fields:
            raise TypeError('A field cannot be named "correct": that name holds the ground truth. Rename it.')

    @classmethod
    def __pydantic_on_complete__(cls) -> None:
        cls.__expectations__ = {
            name: item
            for name, field in cls.model_fields.items()
            for item in field.metadata
            if isinstance(item, Expectation)
        }
        if "id" in cls.__expectations__:
            raise TypeError('A VerifiedField cannot be named "id": that name holds the question id. Rename it.')
        cls.__strategy__ = getattr(getattr(cls, "VerificationStrategy", None), "verify_strategy", None)
        if not isinstance(cls.__strategy__, Condition | None):
            raise TypeError("verify_strategy must be an AllOf, AnyOf or AtLeastN.")
        if cls.__expectations__:
            for name, method in (("verify", _verify), ("verify_granular", _verify_granular)):
                if not hasattr(cls, name):
                    setattr(cls, name, method)

    def model_post_init(self, context: Any, /) -> None:
        if hook := getattr(type(self), "ground_truth", None):
            hook(self)
        if self.__expectations__ and self.model_extra is not None:
            fixed = {name: item.ground_truth for name, item in self.__expectations__.items() if not item.is_conditional}
            self.model_extra.setdefault("correct", plain_data(fixed))

    def verify_regex(self, raw_trace: str) -> dict[str, Any]:
        """Run the checks in `self.regex`: `success`, with `results` and `details` by name."""
        checks = getattr(self, "regex", None)
        is_extracted = "regex" in type(self).model_fields and not declares_regex_checks(type(self))
        return run_regex_checks({} if is_extracted or not checks else checks, raw_trace)

    @classmethod
    def get_source_code(cls) -> str | None:
        """The source of this class, after that of the templates that it extends; None if it cannot be found."""
        lineage = [base for base in cls.__mro__ if issubclass(base, BaseAnswer) and base is not BaseAnswer]
        sources = [vars(base).get("__source__") or source_at(base.__place__) for base in reversed(lineage)]
        if not sources or sources[-1] is None:
            return None
        return "\n\n".join(dict.fromkeys(filter(None, sources)))


A = TypeVar("A", bound=BaseAnswer)
T = TypeVar("T")


def capture_answer_source(cls: type[A]) -> type[A]:
    """Keep a template's text now, so that `get_source_code()` has it even if its cell or file is gone by then."""
    cls.__source__ = source_at(cls.__place__)
    return cls


def declares_regex_checks(cls: type[BaseAnswer]) -> bool:
    """Whether the regex checks are written as a field's default, which the judge must neither see nor replace."""
    field = cls.model_fields.get("regex")
    return field is not None and isinstance(field.get_default(call_default_factory=True, validated_data={}), dict)


def null_fields(answer: BaseAnswer) -> list[str]:
    """The VerifiedFields that were given no value. A default is not an answer."""
    return [name for name, item in answer.__expectations__.items() if not item.reads_trace and _is_null(answer, name)]


def field_results(answer: BaseAnswer) -> dict[str, bool | None]:
    """Whether each VerifiedField passes; None for a null one."""
    return _grade(answer, bool, lambda primitive, value, truth: primitive.check(value, truth))


def field_scores(answer: BaseAnswer) -> dict[str, float | None]:
    """Each VerifiedField's credit from 0 to 1; None for a null one."""
    return _grade(answer, float, lambda primitive, value, truth: primitive.score(value, truth))


def _grade(
    answer: BaseAnswer, kind: Callable[[Any], T], compare: Callable[[VerificationPrimitive, Any, Any], object]
) -> dict[str, T | None]:
    grades: dict[str, T | None] = {}
    scenario = answer._scenario_context
    for name, expectation in answer.__expectations__.items():
        truth, primitive = expectation.resolve(scenario)
        if isinstance(primitive, TracePrimitive):
            if answer._raw_trace is None:
                raise ValueError(f'The field "{name}" reads the response. Set `_raw_trace` on the answer first.')
            grades[name] = kind(bool(primitive.check_trace(answer._raw_trace)) == bool(truth))
        else:
            grades[name] = None if _is_null(answer, name) else kind(compare(primitive, getattr(answer, name), truth))
    return grades


def _is_null(answer: BaseAnswer, name: str) -> bool:
    return name not in answer.model_fields_set or vars(answer).get(name) is None


def _verify(self: BaseAnswer) -> bool:
    results = field_results(self)
    return all(results.values()) if self.__strategy__ is None else self.__strategy__.holds(results)


def _verify_granular(self: BaseAnswer) -> float:
    scores = field_scores(self)
    earned = [item.weight * (scores[name] or 0.0) for name, item in self.__expectations__.items()]
    total = sum(item.weight for item in self.__expectations__.values())
    if total == 0:
        return 0.0
    return (sum(earned) if self.__strategy__ is None else self.__strategy__.credit(earned)) / total


_MATCH_TYPES: dict[str, Callable[[list[Any], Any], bool]] = {
    "exact": lambda matches, expected: matches == [expected],
    "contains": lambda matches, expected: expected in matches,
    "count": lambda matches, expected: len(matches) == expected,
    "all": lambda matches, expected: all(item in matches for item in expected),
}


def run_regex_checks(checks: Mapping[str, Any], trace: str) -> dict[str, Any]:
    """Run the checks, giving `success` and each one's `results` and `details`. A malformed one has an `error`."""
    results: dict[str, bool] = {}
    details: dict[str, dict[str, Any]] = {}
    for name, check in checks.items():
        results[name], details[name] = _run(check, trace)
    return {"success": all(results.values()), "results": results, "details": details}


def _run(check: Any, trace: str) -> tuple[bool, dict[str, Any]]:
    details: dict[str, Any] = {"matches_found": [], "match_count": 0}
    try:
        pattern, expected, match_type = check["pattern"], check["expected"], check.get("match_type", "exact")
        details |= {"pattern": pattern, "expected": expected, "match_type": match_type}
        matches = re.findall(pattern, trace)
        details |= {"matches_found": matches, "match_count": len(matches)}
        if match_type not in _MATCH_TYPES:
            raise ValueError(f"match_type must be one of {', '.join(_MATCH_TYPES)}")
        return bool(_MATCH_TYPES[match_type](matches, expected)), details
    except Exception as error:  # noqa: BLE001 - the check is the user's, and may hold anything.
        return False, details | {"error": f"{type(error).__name__}: {error}"}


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
