"""What a row gives beside its question and answer: earlier messages, images and PDFs, criteria, and tests of code."""

import ast
import base64
import builtins
import re
import textwrap
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from karenina.display import opening
from karenina.exceptions import InputError
from karenina.files import seen_from
from karenina.grading.code import is_check
from karenina.importing.cells import CellError, text_of, unpacked
from karenina.schemas.entities.question import Chat, read_chat
from karenina.schemas.entities.rubric import LLMRubricTrait, Rubric
from karenina.storage.attachments import media_type_of

_MEDIA_SUFFIX = r"png|jpe?g|gif|webp|pdf|bmp|tiff?|svg|heic|avif"
_NAMES_A_FILE = re.compile(rf"(?i)^data:[\w/+.-]+;base64,|\.(?:{_MEDIA_SUFFIX})(?:\?\S*)?$")
_BETWEEN_FILES = re.compile(rf"(?i)\s*\n\s*|(\.(?:{_MEDIA_SUFFIX}))\s*[;|,]\s*")
_LONGEST_NAME = 60


def chat_in(cell: Any) -> Chat:
    """A question, which may be a list of messages, or such a list spelt out in a cell."""
    value = unpacked(cell, longest=None) if isinstance(cell, str) and cell.startswith("[") else cell
    if not (isinstance(value, list) and value and isinstance(value[0], dict) and value[0].keys() & {"role", "from"}):
        if isinstance(cell, list | dict):
            raise CellError("the question is not text or messages. Name another column with --question-column.")
        return Chat([], text_of(cell), [])
    try:
        chat = read_chat(value)
    except InputError as error:
        raise CellError(error.message) from None
    return chat._replace(text=text_of(chat.text))


def attachments_in(cell: Any, folder: str) -> list[str]:
    """Each file's location. Bytes become a data URL, so that a checkpoint can hold them."""
    match unpacked(cell):
        case bytes(data) | {"bytes": bytes(data)}:
            return [
                f"data:{media_type_of(data) or 'application/octet-stream'};base64,{base64.b64encode(data).decode()}"
            ]
        case {"path": str(name)} | {"url": str(name)} | {"src": str(name)}:
            return [seen_from(folder, name)]
        case list(items):
            return [location for item in items for location in attachments_in(item, folder)]
        case None | {"bytes": None}:
            return []
    text = text_of(cell)
    names = [text] if text.startswith("data:") else _BETWEEN_FILES.sub(r"\1\n", text).split("\n")
    # Windows puts quotes around a path that is copied.
    return [seen_from(folder, name.strip('"')) for name in names if name]


def looks_like_files(cell: Any, *, any_url: bool) -> bool:
    match unpacked(cell):
        case bytes() | {"bytes": bytes()}:
            return True
        case [first, *_] | {"path": first} | {"url": first} | {"src": first}:
            return looks_like_files(first, any_url=any_url)
    text = text_of(cell).strip('"')
    return bool(_NAMES_A_FILE.search(text)) or (any_url and text.startswith(("http://", "https://")))


def criteria_in(cell: Any) -> list[str]:
    """One criterion a line, or a list of them."""
    items = value if isinstance(value := unpacked(cell), list) else text_of(cell).split("\n")
    return list(filter(None, (re.sub(r"^(?:[-*•]|\d+[.)]) +", "", text_of(item)) for item in items)))


def rubric_of(criteria: Sequence[str], *, are_shared: bool) -> Rubric | None:
    """A trait for each criterion. Those of a column differ by row, so they go by their place and are added up so."""
    traits: dict[str, LLMRubricTrait] = {}
    for number, text in enumerate(dict.fromkeys(criteria), 1):
        # A dot would separate a trait from its fields.
        name = opening(text.replace(".", " "), _LONGEST_NAME).replace("...", "…") if are_shared else ""
        name = name if name and name not in traits else f"{name} criterion {number}".strip()
        description = f"True if the response meets this criterion, and false if it does not: {text}"
        traits[name] = LLMRubricTrait(name=name, description=description, kind="boolean")
    return Rubric.from_traits(list(traits.values())) if traits else None


_CHECKS = re.compile(r"^\s*(?:assert\b|raise\b|[\w.]*\.assert\w*\()", re.MULTILINE)
_ASK_TO_COMPLETE = "Complete this Python code. Reply with the whole function, in a code block."


@dataclass(frozen=True, slots=True)
class CodeTask:
    """A question as it is asked, and the tests that a reply's code must pass."""

    question: str
    tests: str
    starter_code: str | None = None
    entry_point: str | None = None

    def source(self) -> str:
        """The template. A cell's text goes into it only by `repr`."""
        given = {"tests": self.tests, "starter_code": self.starter_code, "entry_point": self.entry_point}
        arguments = ", ".join(f"{name}={value!r}" for name, value in given.items() if value)
        return (
            "class Answer(BaseAnswer):\n"
            "    passes_tests: bool = VerifiedField(\n"
            "        description='Whether the code passes its tests.',\n"
            "        ground_truth=True,\n"
            f"        verify_with=PassesTests({arguments}),\n"
            "    )\n"
        )


def looks_like_tests(cell: Any) -> bool:
    return bool(_CHECKS.search(_lines_of(cell)))


def code_task(question: str, cell: Any, setup: list[Any], entry_point: str | None) -> CodeTask:
    """`setup` are the cells to run before the tests. Raises CellError for tests that could check nothing."""
    tests = "\n".join(filter(None, map(_lines_of, [*setup, cell])))
    if (tree := _parsed(tests)) is None or not _CHECKS.search(tests):
        raise CellError("its tests should be Python that asserts something, such as: assert add(1, 2) == 3")
    given = _parsed(question) or _parsed(f"{question}\n    pass")
    stub = given.body[-1] if given and given.body and isinstance(given.body[-1], ast.FunctionDef) else None
    entry_point = entry_point or (stub.name if stub else None)
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    defined = [node for node in tree.body if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)]
    checking = _checking(defined)
    tests += "".join(_call_of(node, entry_point) for node in defined if node.name in checking - used)
    if stub:
        return CodeTask(f"{_ASK_TO_COMPLETE}\n\n```python\n{question}\n```", tests, question, entry_point)
    if isinstance(listed := unpacked(cell), list):
        # As in MBPP, whose questions say neither what the function is called nor what it takes.
        return CodeTask(f"{question}\n\nYour Python code should pass tests such as:\n{text_of(listed[0])}", tests)
    unsaid = [name for name in filter(None, [entry_point, *_needed(tree)]) if not re.search(rf"\b{name}\b", question)]
    return CodeTask(f"{question}\n\nYour Python code should define: {', '.join(unsaid)}" if unsaid else question, tests)


def _checking(functions: list[ast.FunctionDef | ast.AsyncFunctionDef]) -> set[str]:
    """The names of those that check something, by themselves or through another."""
    found = {function.name for function in functions if any(map(is_check, ast.walk(function)))}
    uses = {f.name: {node.id for node in ast.walk(f) if isinstance(node, ast.Name)} for f in functions}
    while more := {name for name, used in uses.items() if used & found} - found:
        found |= more
    return found


def _call_of(test: ast.FunctionDef | ast.AsyncFunctionDef, entry_point: str | None) -> str:
    """The line that runs a function which the tests never call. Those named test_... are run in any case."""
    wanted = len(test.args.args) - len(test.args.defaults)
    if test.name.startswith("test") and not wanted:
        return ""
    if wanted > 1 or test.name.startswith("test") or isinstance(test, ast.AsyncFunctionDef):
        raise CellError(f"its tests never call {test.name}. Add a line that does: pytest's fixtures are not offered.")
    if wanted and not (entry_point and entry_point.isidentifier()):
        raise CellError(f'its tests define {test.name}, and no "entry_point" column names the function to check.')
    return f"\n{test.name}({entry_point if wanted else ''})"


def _needed(tests: ast.Module) -> list[str]:
    """The names that the tests call and do not have themselves."""
    nodes = list(ast.walk(tests))
    own = {getattr(node, key, None) for node in nodes for key in ("name", "asname", "arg")} | set(dir(builtins))
    own |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    called = (node.func.id for node in nodes if isinstance(node, ast.Call) and isinstance(node.func, ast.Name))
    return [name for name in dict.fromkeys(called) if name not in own]


def _lines_of(cell: Any) -> str:
    value = unpacked(cell)
    return "\n".join(textwrap.dedent(text_of(item)) for item in (value if isinstance(value, list) else [value]))


def _parsed(source: str) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
