"""Grading code: finding it in a reply, running it against its tests, and saying why it failed."""

import ast
import re
import textwrap
import warnings
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from functools import lru_cache
from types import CodeType

from karenina import failures
from karenina.display import opening
from karenina.failures import GradingError
from karenina.grading.case import Case
from karenina.grading.sandbox import LARGEST_FILE, Exit, Raised, SandboxError, run_confined
from karenina.grading.template import Template
from karenina.schemas.primitives.trace import PassesTests, test_results

_LONGEST_REPLY = 200_000
_FENCED = re.compile(r"^([ \t]*)(`{3,}|~{3,})[ \t]*(\w*)[^\n`]*\n(.*?)(?:\2[ \t]*$|\Z)", re.MULTILINE | re.DOTALL)
_DEFINES = re.compile(r"^(?:(?:async )?def \w+ *\(|class \w+|\w+ *= *lambda\b)", re.MULTILINE)
_STARTS_CODE = re.compile(rf"{_DEFINES.pattern}|^(?:import \w|from [\w.]+ import |@\w)", re.MULTILINE)
_DEFINES_NO_TEST = re.compile(rf"(?!(?:async )?def test|class Test)(?:{_DEFINES.pattern})", re.MULTILINE)
_ONLY_IMPORTS = re.compile(r"(?:(?:import|from) .*\n|\s)+")
_SETS_A_NAME = re.compile(r"^(\w+)(?:: [^=\n]+)? *=[^=]", re.MULTILINE)
_INLINE = re.compile(r"`(def \w+ *\([^`]+)`")
_PYTHON = ("", "python", "python3", "py", "py3")


@asynccontextmanager
async def tests_run(case: Case, template: Template) -> AsyncIterator[str | None]:
    """Run the tests, since a template cannot await them. It may be checked within the block, which gets any fault."""
    faults = {id(tests): await _fault_of(case.final_message or "", tests) for tests in template.code_tests}
    token = test_results.set({number: fault is None for number, fault in faults.items()})
    try:
        yield next(filter(None, faults.values()), None)
    finally:
        test_results.reset(token)


async def _fault_of(reply: str, tests: PassesTests) -> str | None:
    try:
        checks = _watched(tests.tests)
    except SyntaxError as error:
        raise GradingError(failures.invalid_template(f"its tests are not valid Python: {error}")) from None
    if len(reply) > _LONGEST_REPLY:
        return f"the reply is longer than the limit of {_LONGEST_REPLY:,} characters"
    try:
        programs = _programs(reply, tests)
    except SyntaxError as error:
        has_code = _FENCED.search(reply) or _STARTS_CODE.search(reply)
        return f"the code has a syntax error: {error.msg}" if has_code else "the reply holds no code"
    try:
        ending = await run_confined([*programs, ("tests", checks)], tests.seconds, tests.megabytes)
    except SandboxError as error:
        failure = failures.unexpected(failures.VERIFYING, f"the sandbox for its code cannot start: {error}")
        raise GradingError(failures.deferred(failure)) from None
    if isinstance(ending, Exit):
        if ending.is_out_of_time:
            return f"the code ran for more than {tests.seconds} s"
        return f"the code exited with code {ending.code} before the tests had finished"
    return ending and _reason(ending, tests)


def is_check(node: ast.AST) -> bool:
    """Whether it is an assert, a raise, or a call such as `self.assertEqual`."""
    called = getattr(node.func, "attr", getattr(node.func, "id", "")) if isinstance(node, ast.Call) else ""
    return isinstance(node, ast.Assert | ast.Raise) or called.startswith(("assert", "fail", "raises"))


@lru_cache(maxsize=64)
def _watched(tests: str) -> CodeType:
    """The tests, made to record that a function with a check in it was entered. Unchecked code must not pass."""

    def mark(scope: ast.Module | ast.FunctionDef | ast.AsyncFunctionDef, node: ast.AST) -> None:
        for child in list(ast.iter_child_nodes(node)):
            if is_check(child):
                scopes[id(scope)] = scope
            mark(child if isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef) else scope, child)

    _compiled(tests, "tests")
    scopes: dict[int, ast.Module | ast.FunctionDef | ast.AsyncFunctionDef] = {}
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(tests)
    mark(tree, tree)
    for scope in scopes.values():
        scope.body.insert(len(scope.body) if scope is tree else 0, ast.parse("__checked__.add(1)").body[0])
    # Tests that check by means unknown here are taken at their word.
    tree.body += [] if scopes else ast.parse("__checked__.add(1)").body
    return _compiled(tree, "tests")


def _reason(error: Raised, tests: PassesTests) -> str:
    if error.kind == "ModuleNotFoundError" and error.part == "tests":
        raise GradingError(failures.invalid_template(f"its tests need a package: {error.message}"))
    if error.kind == "NothingCheckedError":
        raise GradingError(failures.invalid_template("its tests ran no check. Add a line that calls them."))
    if error.kind == "MemoryError":
        return f"the code needed more than {tests.megabytes:,} MB of memory"
    if error.kind == "SystemExit":
        return "the code exited before the tests had finished"
    if error.kind == "OSError" and "File too large" in error.message:
        return f"the code printed or wrote more than {LARGEST_FILE >> 20} MB"
    line = opening("".join(tests.tests.split("\n")[error.line - 1 : error.line]), 200) if error.line else ""
    if error.kind == "AssertionError" and error.part != "reply":
        return f"a test failed: {line}"
    raised = opening(f"{error.kind}: {error.message}".removesuffix(": "), 200)
    return f"the code raised {raised}" + (f", in the test: {line}" if line else "")


def _programs(reply: str, tests: PassesTests) -> list[tuple[str, CodeType]]:
    """The reply's code, after the start that the question gave. Raises SyntaxError if no reading of it compiles."""
    errors = []
    for parts in _readings(reply, tests):
        try:
            return [(part, _compiled(source, part)) for part, source in parts]
        except SyntaxError as error:
            errors.append(error)
    raise errors[0]


def _readings(reply: str, tests: PassesTests) -> Iterator[list[tuple[str, str]]]:
    start, name = tests.starter_code, re.escape(tests.entry_point or "")
    for code in code_in(reply):
        if not start:
            yield [("reply", code)]
        elif re.search(rf"^(?:(?:async )?def {name} *\(|class {name}\b|{name} *=[^=])", code, re.MULTILINE):
            # The start may hold imports and helpers that the reply takes for granted.
            yield from ([("start", start + ending), ("reply", code)] for ending in ("", "\n    pass"))
        else:
            # A body alone, whose first line may have lost its indentation to trimming.
            yield from ([("reply", f"{start}\n{body}")] for body in (f"    {code}", textwrap.indent(code, "    ")))


def code_in(reply: str) -> Iterator[str]:
    """What may be the reply's code, the likeliest first. A block that only shows how to use it is left out."""
    found = [match for match in _FENCED.finditer(reply) if match[3].lower() in _PYTHON]
    if blocks := [textwrap.dedent(match[4]).strip() + "\n" for match in found]:
        defines = _DEFINES_NO_TEST if any(map(_DEFINES_NO_TEST.search, blocks)) else _DEFINES
        defining = "".join(filter(defines.search, blocks))
        needed = set(re.findall(r"\w+", defining)) - set(re.findall(r"(\w+)(?:: [^=\n]+)? *=[^=]", defining))
        needed -= set(re.findall(r"\w+", " ".join(re.findall(r"\b(?:def \w+ *\(.*|for .* in )", defining))))
        kept = [
            block
            for block in blocks
            if defines.search(block) or _ONLY_IMPORTS.fullmatch(block) or needed & set(_SETS_A_NAME.findall(block))
        ]
        # A later definition replaces an earlier one, so a first attempt need not even compile.
        yield from ("\n".join(kept[first:]) for first in range(min(len(kept), 10)))
        yield from [] if any(map(_DEFINES.search, kept)) else blocks[:1]
        return
    yield reply
    yield from _INLINE.findall(reply)[:1]
    if start := _STARTS_CODE.search(reply):
        code = reply[start.start() :]
        yield code
        # The prose after it begins at the margin, after a blank line.
        ends = [gap.start() for gap in re.finditer(r"\n\n(?=[A-Z][\w']*[,:]? \w)", code)]
        yield from (code[:end] for end in ends[:10])


def _compiled(source: str | ast.Module, part: str) -> CodeType:
    try:
        with warnings.catch_warnings(action="ignore"):
            return compile(source, part, "exec", dont_inherit=True, optimize=0)
    except (ValueError, RecursionError, MemoryError) as error:
        raise SyntaxError(str(error) or "it nests too deeply") from None
