"""A model's draft of a template: what it is asked for, what is checked, and the source that code writes from it."""

import builtins
import keyword
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field
from pydantic_core import PydanticCustomError

from karenina.grading.template import FEEDBACK, compile_template
from karenina.matching import Kind, kind_of, truth_of
from karenina.matching.numbers import figures, is_unit, numbers_in, written
from karenina.matching.words import IN_ORDER, holds
from karenina.schemas.entities.answer import BaseAnswer

INSTRUCTIONS = """\
The response is the right answer to the question. Split it into the facts that the question asks for, so that other \
answers can be checked fact by fact. Give one part for each thing that is asked, and none for an explanation.

- "name": one or two words for what kind of fact it is.
- "question": a short question that asks for this fact alone. It must not contain or hint at the fact.
- "values": the fact, copied from the response in as few words as possible. Give several only for a list whose order \
does not matter.

For "Who built the mill, when, and of what?" and "Ana Ruiz built it in 1804, of oak and slate", the parts are:
{"name": "builder", "question": "Who built the mill?", "values": ["Ana Ruiz"]}
{"name": "year", "question": "When was the mill built?", "values": ["1804"]}
{"name": "materials", "question": "What is the mill made of?", "values": ["oak", "slate"]}

A response that states one fact has one part. For "How tall is the tower?" and "41 m", that is:
{"name": "height", "question": "How tall is the tower?", "values": ["41 m"]}"""

MOST_PARTS = 8
_OTHER_DIGITS = str.maketrans("0123456789", "3456789123")
_ASKS = r"\b(?:who|whom|whose|what|when|where|which|why|how)\b"
_ASKS_TWO_THINGS = re.compile(rf"(?is){_ASKS}.*\band (?:\w+ )?{_ASKS}")
_TAKEN = {"id", "correct", "regex", "verify", "verify_granular", "ground_truth", *dir(BaseAnswer), *dir(builtins)}


class Part(BaseModel):
    """One fact of an answer."""

    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True)

    name: str
    question: str
    values: list[str] = Field(min_length=1)


class _Field(NamedTuple):
    name: str
    description: str
    kind: Kind
    truth: bool | str | list[str]

    @property
    def source(self) -> str:
        annotation = {bool: "bool", str: "str", list: "list[str]"}[type(self.truth)]
        return (
            f"    {self.name}: {annotation} = VerifiedField(\n"
            f"        description={self.description!r},\n"
            f"        ground_truth={self.truth!r},\n"
            f"        verify_with=AnswerMatch(kind={self.kind!r}),\n"
            "    )\n"
        )

    @property
    def wrong_value(self) -> bool | str | list[str]:
        if isinstance(self.truth, bool):
            return not self.truth
        if isinstance(self.truth, list):
            return self.truth[1:]
        changed = self.truth.translate(_OTHER_DIGITS)
        return changed if changed != self.truth else "something else"


def drafting_template(question: str, reference: str) -> str:
    """The template into which a judge reads the reference answer. A draft that does not hold is sent back to it."""
    return (
        "from pydantic import field_validator\n"
        "from karenina.grading.drafts import Part, checked\n"
        "class Answer(BaseAnswer):\n"
        "    parts: list[Part]\n"
        "    @field_validator('parts')\n"
        "    @classmethod\n"
        "    def check(cls, parts):\n"
        f"        return checked(parts, {question!r}, {reference!r})\n"
        "    def verify(self):\n"
        "        return True\n"
    )


def checked(parts: list[Part], question: str, reference: str) -> list[Part]:
    """The parts, or a ValueError that tells the model what to change."""
    if problem := next(_problems(parts, question, reference), None):
        raise PydanticCustomError(FEEDBACK, "{problem}", {"problem": problem})
    return parts


def source_of_draft(parts: Sequence[Part]) -> str:
    """The template. The model's text goes into it only by `repr`, or as a name of plain letters and digits."""
    return "class Answer(BaseAnswer):\n" + "".join(field.source for field in _fields(parts))


def _problems(parts: Sequence[Part], question: str, reference: str) -> Iterator[str]:
    if not 1 <= len(parts) <= MOST_PARTS:
        yield f"give from 1 to {MOST_PARTS} parts"
    if len({part.question.casefold() for part in parts} - {""}) < len(parts):
        yield "give each part a question of its own"
    if any(_ASKS_TWO_THINGS.search(part.question) for part in parts):
        yield "a question asks for two facts. Give each of them a part of its own"
    lists = [part for part in parts if len(part.values) > 1]
    if lists and IN_ORDER.search(question) and not any(IN_ORDER.search(part.question) for part in lists):
        yield 'the order counts. Say "in order" in the question of the list'
    # The judge sees all the fields at once, so one part may give another away.
    shown = [text for part in parts for text in (re.sub(r"_|(?<=\D)(?=\d)", " ", part.name), part.question)]
    for value in (value for part in parts for value in part.values):
        if not holds(reference, value):
            yield f'"{value}" is not in the response. Copy each value from it'
        elif not _values_in(value) <= _values_in(reference):
            yield f'"{value}" is only a piece of a number. Copy it whole, with its sign and a word such as "million"'
        if any(_gives_away(text, value, question) for text in shown):
            yield f'a name or a question contains "{value}". Write them so that they give no value away'
    yield from _lost_units(parts, reference)
    yield from _trials(parts)


def _gives_away(text: str, value: str, question: str) -> bool:
    """Naming a value is harmless where the other choices are named too, as in the question itself or "yes or no"."""
    text = re.sub(r"(?i)\byes or no\b|\btrue or false\b", "", text)
    names_the_others = re.search(r"(?i)\bor\b(?! not\b)", text) or holds(text, question)
    return holds(text, value) and not (holds(question, value) and names_the_others)


def _values_in(text: str) -> set[Decimal]:
    return {number.value("point") for *_, number in numbers_in(figures(text))}


def _lost_units(parts: Sequence[Part], reference: str) -> Iterator[str]:
    """Without its unit, a height in metres would pass the same number of feet."""
    units: dict[Decimal, list[str | None]] = defaultdict(list)
    for *_, number in numbers_in(figures(reference)):
        units[number.value("point")].append(number.unit if number.unit and is_unit(number.unit) else None)
    for question, value in ((part.question, value) for part in parts for value in part.values):
        own = units[bare.value("point")] if (bare := written(value)) and not bare.unit else []
        if own and all(unit and not holds(question, unit) for unit in own):
            yield f'"{value}" lacks its unit. Copy it with "{own[0]}"'


def _trials(parts: Sequence[Part]) -> Iterator[str]:
    """Run the template on its own ground truth, and on that with each field changed."""
    fields = list(_fields(parts))
    template, truths = compile_template(source_of_draft(parts)), {field.name: field.truth for field in fields}

    def passes(values: dict[str, Any]) -> bool:
        return template.verify(template.read(values), "").passed

    for field in fields:
        # Code alone compares the fields of a template that has several, and it cannot tell a paraphrase.
        if field.kind == "meaning" and len(fields) > 1:
            yield f'the value of "{field.name}" is a sentence. Give only its key words'
        if passes(truths | {field.name: field.wrong_value}):
            yield f'a wrong value of "{field.name}" would pass. Give a more exact one'
    if not passes(truths):
        yield "the values cannot be compared. Give a name, a number or a date for each"


def _fields(parts: Sequence[Part]) -> Iterator[_Field]:
    names: set[str] = set()
    for number, part in enumerate(parts, 1):
        name = "_".join(re.findall(r"[a-z0-9]+", part.name.lower()))[:40]
        while not name[:1].isalpha() or name in names | _TAKEN or keyword.iskeyword(name) or name.startswith("model_"):
            name = f"part_{number}_{name}".rstrip("_")
        names.add(name)
        first, *others = values = list(dict.fromkeys(part.values))
        if others:
            yield _Field(name, part.question, "ordered-list" if IN_ORDER.search(part.question) else "list", values)
        elif (truth := truth_of(first, part.question)) is not None:
            yield _Field(name, part.question, "boolean", truth)
        else:
            yield _Field(name, part.question, kind_of(first, part.question), first)
