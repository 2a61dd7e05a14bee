"""How a reply is built: where its final answer stands, and whether it gives, denies or only floats a value."""

import re
from bisect import bisect_right
from functools import lru_cache
from typing import Literal

Stance = Literal["given", "denied", "hedged"]

_BOX = re.compile(r"\\(?:boxed|fbox)\s*(?:\{|([^\s{$]+))")
_BRACE = re.compile(r"\\.|[{}]", re.DOTALL)
_BETWEEN_BOXES = re.compile(r"(?:[\s$,;.=]|\\[()\[\],]|\\q?quad|\\text|[{}]|and|or|[a-z](?:_\d)?\b)*+")
_MARKER = re.compile(
    r"(?:(?:^|[.!?] )[ #>*-]{0,9}(?:(?:the |my )?correct )?answer|final answer)(?: is)? ?:"
    r"|(?:^|(?<=\s))####(?= *[^\n]+\Z)|(?-i:^A:(?= *[^\n]+\Z))",
    re.IGNORECASE | re.MULTILINE,
)
_ANSWER_IS = re.compile(
    r"\b(?:answer|(?:correct|right|best) (?:option|choice)) (?:is|would be|must be)\b(?! not\b)[: ]*", re.IGNORECASE
)
_RETRACTION = re.compile(
    r"\b(?:no,? wait|wait,? no|i was wrong|i made a mistake|my mistake|scratch that|on second thoughts?|i meant"
    r"|correction:|(?<=[.!?] )(?:(?:wait|sorry|oops|no),|actually,(?= it\b| the answer|.{0,30}$)))[\s,.:!-]*",
    re.IGNORECASE,
)
_REFUSAL = re.compile(
    r"\b(?:i (?:do not|don't) know|i(?: am|'m) (?:not sure|unable|not able)|(?:i )?(?:cannot|can't) "
    r"(?:say|tell|answer|determine|help|provide)|no idea)\b|^unknown\.?$",
    re.IGNORECASE,
)
_SENTENCE_END = re.compile(r"(?<!\b[A-Z])(?<!\b[MDSJ][rt])(?<![.!?])[.!?]++[\"')]*\s+|\n+")
_VERB = re.compile(r"\b(?:is|are|was|were|has|have|had|not|cannot|would|it's|think|because)\b|n't\b", re.IGNORECASE)

_ARTICLE = r"(?:(?:the|an?|in|on|at|by|be|been|option|actually|really|exactly|called|equal to) ){0,3}[\"'($]{0,2}"
_DENIED_BEFORE = re.compile(
    rf"(?:\b(?:not|never|neither|nor|unlike|instead of|followed by|except|(?<!other )than)|n't) {_ARTICLE}$"
    r"|(?:\bnot|n't) (?:think|believe) (?:\w+ ){0,4}$",
    re.IGNORECASE,
)
_DENIED_AFTER = re.compile(r"[\"')]? (?:is|was|are|would be)(?: wrong| incorrect|(?: not|n't)(?! only| just))\b")
_HEARSAY = re.compile(
    r"\b(?:(?:many|some|people|you might|one might)(?: \w+)? (?:say|think|believe|assume|guess)|"
    r"(?:often|commonly|mistakenly) (?:thought|believed|assumed|mistaken))\b[^,;.]*$",
    re.IGNORECASE,
)
_CONTRAST = re.compile(r"\b(?:but|however|actually|in fact)\b", re.IGNORECASE)
_OR_BEFORE = re.compile(rf"[^,(] or (?:maybe |perhaps |possibly )?{_ARTICLE}$", re.IGNORECASE)
_OR_AFTER = re.compile(r"[\"')]?(?: [a-z]+)? or |(?:, [\w ]{1,25}){1,5},? or |,? or (?:maybe|perhaps|possibly) ")
_UNSURPASSED = re.compile(r"\b(?:no|none|nothing|nobody) [\w ]+ than (?:the )?$", re.IGNORECASE)
_NAMING = re.compile(r"\b(?:known as|called|means|termed)\b[^.;]*$")
_ASIDE = re.compile(
    r"\w \([^()]*$|, (?:which|while|whereas|although|compared|because|since)\b[^.;\n]*$|\bout of $"
    r"|(?:[.!] |\n)(?:Check|Verif|To (?:check|verify)|For (?:example|comparison)|Note)[^\n]*$"
)
_NEAR = 80


def boxes(text: str) -> list[tuple[int, int, str]]:
    """Where each outermost LaTeX box starts and ends, and what it holds."""
    found: list[tuple[int, int, str]] = []
    end = 0
    while box := _BOX.search(text, end):
        if box[1]:
            end, content = box.end(), box[1].rstrip(".")
        elif closing := _closing_brace(text, box.end()):
            end, content = closing, text[box.end() : closing - 1]
        else:
            break
        found.append((box.start(), end, re.sub(r"\\(?:boxed|fbox)", "", content).strip()))
    return [box for box in found if box[2]]


def _closing_brace(text: str, start: int) -> int | None:
    depth = 1
    for brace in _BRACE.finditer(text, start):
        depth += (brace[0] == "{") - (brace[0] == "}")
        if not depth:
            return brace.end()
    return None


def final_answers(reply: str) -> list[str]:
    """The different answers that a reply marks as final and does not take back, with the latest last."""
    reply = after_retraction(reply) or reply
    runs: list[list[str]] = []
    end = 0
    for start, stop, content in boxes(reply):
        if not (runs and _BETWEEN_BOXES.fullmatch(reply, end, start)):
            runs.append([])
        runs[-1].append(content)
        end = stop
    marked = [", ".join(dict.fromkeys(run)) for run in runs]
    for marker in _MARKER.finditer(reply, end):
        rest = reply[marker.end() :].strip()
        # A list or a formula may follow on lines of its own.
        marked.append(rest.partition("\n\n" if reply[marker.end() :].lstrip(" ")[:1] == "\n" else "\n")[0].strip())
    return list(dict.fromkeys(reversed([answer for answer in marked if answer])))[::-1]


def after_retraction(reply: str) -> str | None:
    return _after_last(_RETRACTION, reply)


def after_announcement(reply: str) -> str | None:
    """What follows the last "the answer is"."""
    return _after_last(_ANSWER_IS, reply)


def _after_last(marker: re.Pattern[str], reply: str) -> str | None:
    ends = [found.end() for found in marker.finditer(reply)]
    return reply[ends[-1] :].strip() or None if ends else None


def first_clause(text: str) -> str:
    """Where an announced answer ends and its explanation begins."""
    return re.split(r",? (?:because|since|as it|which)\b", sentences(text)[0], maxsplit=1)[0].strip()


def is_refusal(reply: str) -> bool:
    return bool(_REFUSAL.search(reply))


def has_verb(text: str) -> bool:
    """Whether the text has one of the words that mark a clause, as against a name or a value."""
    return bool(_VERB.search(text))


@lru_cache(maxsize=64)
def sentence_starts(reply: str) -> list[int]:
    return [0, *(found.end() for found in _SENTENCE_END.finditer(reply) if found.end() < len(reply))]


def sentence_at(reply: str, position: int) -> int:
    """The number of the sentence that holds a position, counted from 0."""
    return bisect_right(sentence_starts(reply), position) - 1


def sentences(reply: str) -> list[str]:
    starts = sentence_starts(reply)
    return [reply[start:end] for start, end in zip(starts, [*starts[1:], len(reply)], strict=True)]


def stance(reply: str, start: int, end: int, question: str) -> Stance:
    """What the words around a mention make of it."""
    before, after = reply[max(0, start - _NEAR) : start], reply[end : end + 2 * _NEAR]
    # To "Which is not a planet?", the reply "Pluto is not" gives Pluto.
    is_denied_after = _DENIED_AFTER.match(after) and not re.search(r"(?i)\b(?:not|except)\b|n't", question)
    is_denied_before = _DENIED_BEFORE.search(before) and not _UNSURPASSED.search(before)
    if is_denied_after or is_denied_before or (_HEARSAY.search(before) and _CONTRAST.search(after)):
        return "denied"
    is_alternative = _OR_BEFORE.search(before) or _OR_AFTER.match(after)
    return "hedged" if is_alternative and not _NAMING.search(before) else "given"


def is_aside(reply: str, start: int) -> bool:
    """Whether a position lies in brackets, or in a clause such as ", which is 8 short of 50"."""
    return bool(_ASIDE.search(reply[max(0, start - _NEAR) : start]))
