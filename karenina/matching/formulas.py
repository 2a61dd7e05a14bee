"""Mathematics as the expected answer: expressions, equations, tuples, sets, intervals and matrices."""

import asyncio
import atexit
import json
import re
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

from karenina.matching.replies import Expected, Found, Mention, plain

_FUNCTIONS = "sqrt|sin|cos|tan|cot|sec|csc|log|ln|exp|pi"
_SHORT_WORDS = "is|it|of|or|so|to|be|in|on|at|as|by|we|if|an|no|my|do"
_PROSE = re.compile(
    r"\\(?:text\w*|mbox|math\w+|operatorname|begin|end)\s*\{[^{}]*\}|\\[A-Za-z]+"
    rf"|(?<![\w^])(?P<word>(?!(?:{_FUNCTIONS}|abc|xyz)\b)[^\W\d_]{{3,}}(?:'\w+)?"
    rf"|(?i:{_SHORT_WORDS})|I(?= [a-z]{{2}}))\b"
    r"|(?P<stop>[.:;!?](?:\s|$)(?<!\\[;!:].)|\n\n)"
)
_DELIMITERS = re.compile(r"(?<!\\)(?:\$|\\[()\[\]])")
_SIGNS = {"π": r"\pi ", "∞": r"\infty ", "±": r"\pm ", "≤": r"\le ", "≥": r"\ge ", "≠": r"\ne ", "°": r"^\circ "}
_SIGNS |= {"\u222a": r"\cup ", "\u00d7": r"\times ", "·": r"\cdot ", "θ": r"\theta ", "∈": r"\in ", "÷": r"\div "}
_SPELLING = re.compile(r"\\(?:left|right|displaystyle)(?![a-z])|\\[,;!: ]|\s|(?<=\\)[dt](?=frac)")
_BASE = re.compile(r"(\d[\dA-F]*)_\{?(\d+)\}?")
_ASSIGNED = re.compile(r"(?:^|,)\s*([A-Za-z](?:_\w)?)\s*=([^,=]+)(?=,|$)")
_ASKS_WHICH = re.compile(r"(?i)\b(?:which|(?:larg|small|great)(?:er|est)|least)\b")
_LONGEST = 2000
_MOST_TRIED = 6


def is_formula(text: str, question: str) -> bool:
    """Whether an expected answer is mathematics. To a question that is set in LaTeX, so are 2k and p."""
    if len(text) > _LONGEST or any(found["word"] for found in _PROSE.finditer(text)):
        return False
    if re.search(r"\\[A-Za-z{]|[√π∞±]", text) or re.fullmatch(
        r"[(\[][^()\[\]]*\d[^()\[\]]*,.*[)\]]|[(\[]\w,\s?\w[)\]]", text
    ):
        return True
    if not re.fullmatch(r"[-+*/^=<>(){}\[\],._!| A-Za-z\d]+", text) or not re.search(r"[a-z\d]", text):
        return False
    if re.search(r"\$.+\$|\\[(\[]", question):
        return True
    has_operation = re.search(
        r"[\w)] ?[+*^=<>]=? ?[-\w(]|[a-z)] ?/ ?[\w(]|[a-z)] - \w|\d - [a-z]|\b[a-z]-\d|^\d+_\d+$", text
    )
    return bool(has_operation) and not re.search(r"[A-Z]", text)


class Formula(Expected):
    """Passes what has the same value, however it is written."""

    def prepared(self, reply: str) -> str:
        return plain(reply)

    def is_bare(self, reply: str) -> bool:
        return not any(found["word"] for found in _PROSE.finditer(reply)) and len(_spans(reply)) == 1

    def mentions(self, reply: str) -> list[Mention]:
        asked = _spelling(self.question)
        spans = _spans(reply)
        # Each costs time, and a reply's answer is at its start or its end.
        tried = spans if len(spans) <= _MOST_TRIED else [spans[0], *spans[1 - _MOST_TRIED :]]
        return [
            Mention(start, end, self._equals(reply[start:end]), _spelling(reply[start:end]) in asked)
            for start, end in tried
        ]

    def find(self, reply: str) -> Found:
        if _spelling(reply) == _spelling(self.text):
            return Found(True, reply)
        are_several = re.search(r",|\\pm|±", self.text) and self.text[0] not in "(["
        if are_several and len(_spans(reply)) > 1:
            # Several solutions may be spread over a sentence.
            ending = re.split(r"(?i)\b(?:so|therefore|thus|hence|are)\b", reply)[-1]
            values = [ending[start:end] for start, end in _spans(ending)]
            together = ", ".join(value for value in values if not re.fullmatch(r"\$?[a-z]\$?", value))
            if together and self._equals(together):
                return Found(True, together)
        return super().find(reply)

    def _equals(self, value: str) -> bool | None:
        mine, theirs = _spelling(self.text), _spelling(value)
        if mine == theirs:
            return True
        # The question's own expression has the right value, and is no answer.
        if (
            re.search(r"[-+*/^\\]", theirs[1:])
            and theirs in _spelling(self.question)
            and not _ASKS_WHICH.search(self.question)
        ):
            return False
        if base := _BASE.fullmatch(mine):
            return theirs.replace("{", "").replace("}", "") in (base[1], f"{base[1]}_{base[2]}")
        wanted, given = (dict(_ASSIGNED.findall(_latex(text))) for text in (self.text, value))
        if len(wanted) > 1 and len(given) > 1:  # The library would take x = 3, y = 2 for x = 2, y = 3.
            return wanted.keys() == given.keys() and all(are_equal(wanted[name], given[name]) for name in wanted)
        return are_equal(_latex(self.text), _latex(value)) if len(value) < _LONGEST else None


def _spans(reply: str) -> list[tuple[int, int]]:
    """The stretches of a reply that lie between its words."""
    spans, start = [], 0
    breaks = [found.span() for found in _PROSE.finditer(reply) if found["word"] or found["stop"]]
    for end, following in [*breaks, (len(reply), len(reply))]:
        stretch = reply[start:end]
        inner = re.sub(r"^(?:[\s,]|a\s*$)+", "", stretch).rstrip(" ,\n")
        if re.search(r"[\w∞]", _DELIMITERS.sub("", inner)):
            spans.append((start + stretch.index(inner), start + stretch.index(inner) + len(inner)))
        start = following
    return spans


def _latex(text: str) -> str:
    """LaTeX for what may be partly in Unicode, or typed as in a program."""
    text = _DELIMITERS.sub(" ", plain(text)).translate(str.maketrans(_SIGNS)).replace("**", "^").replace("\n", " ")
    text = re.sub(r"(?:√|(?<!\\)sqrt) ?(?:\(([^()]*)\)|(\d+|[a-z]))", r"\\sqrt{\1\2}", text).replace("√", r"\sqrt")
    text = re.sub(r"\^(-?\d\d+|-\d)|\^\(([^()]*)\)", r"^{\1\2}", text)
    return re.sub(rf"(?<![\\A-Za-z])({_FUNCTIONS})(?![a-z])", r"\\\1 ", text).strip().removesuffix(".")


def _spelling(text: str) -> str:
    return _SPELLING.sub("", _latex(text))


# Comparing two formulas by value, in a process of its own. SymPy takes a second to load, and can work for ever on a
# formula such as 9^9^9^9, where no thread could stop it.


class _Worker:
    """The process, which starts on first use and again after a formula has ended it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[str] | None = None
        atexit.register(self._close)

    def ask(self, expected: str, given: str) -> bool | None:
        with self._lock:
            if self._process is None or self._process.poll() is not None:
                self._start()
            reply = self._exchange(json.dumps([expected, given]))
            if not reply:
                self._close()
        verdict: bool | None = json.loads(reply or "null")
        return verdict

    def _start(self) -> None:
        self._close()
        command = [sys.executable, "-P", str(Path(__file__).with_name("algebra_worker.py"))]
        # In a session of its own it is spared Ctrl+C, and ends when its input closes.
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, start_new_session=True
        )
        if not self._exchange(json.dumps(["1", "1"])):
            raise RuntimeError("math-verify could not be started")

    def _exchange(self, line: str) -> str:
        assert self._process and self._process.stdin and self._process.stdout  # noqa: PT018
        with suppress(BrokenPipeError):
            print(line, file=self._process.stdin, flush=True)
        return self._process.stdout.readline()

    def _close(self) -> None:
        if process := self._process:
            self._process = None
            process.kill()
            process.communicate()


class _WouldWaitError(Exception):
    """A formula is to be compared, on an event loop that must not wait for the worker."""


_WORKER = _Worker()
_IS_ON_LOOP = ContextVar("is_on_loop", default=False)
_T = TypeVar("_T")


@lru_cache(maxsize=4096)
def are_equal(expected: str, given: str) -> bool | None:
    """Whether two pieces of LaTeX have the same value. None if that takes too much time or memory to find out."""
    if _IS_ON_LOOP.get():
        raise _WouldWaitError
    return _WORKER.ask(expected, given)


async def without_waiting(read: Callable[[str], _T], reply: str) -> _T:
    """Read a reply on the event loop, or in a thread if it needs the worker. A thread costs more than most readings."""
    token = _IS_ON_LOOP.set(True)
    try:
        with suppress(_WouldWaitError):
            return read(reply)
    finally:
        _IS_ON_LOOP.reset(token)
    return await asyncio.to_thread(read, reply)
