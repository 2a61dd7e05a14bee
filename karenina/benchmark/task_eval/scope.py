"""A scope is the whole task or one of its steps: what was logged there, and what that is scored by."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias

from karenina.benchmark.entries import NewQuestion, R, has_template, new_entry
from karenina.exceptions import InputError
from karenina.schemas.checkpoint import Entry
from karenina.schemas.entities.question import now
from karenina.schemas.entities.rubric import CallableRubricTrait, DynamicRubric, Rubric, Trait
from karenina.schemas.messages import Message
from karenina.schemas.problems import some_of

MergeStrategy: TypeAlias = Literal["concatenate", "traces_only"]
Functions: TypeAlias = Mapping[str, Callable[[str], object]]

UNSTATED_QUESTION = "Carry out the task, and report the outcome."
_RUBRIC_ID = "rubric_only_eval"


@dataclass(frozen=True, slots=True)
class LogEvent:
    """`messages` is None for a text log. A trace's `text` is as a row shows it."""

    text: str
    messages: Sequence[Message] | None
    level: str
    tags: list[str]
    timestamp: str = field(default_factory=now)


@dataclass
class Scope:
    step_id: str | None
    logs: list[LogEvent] = field(default_factory=list)
    questions: dict[str, Entry] = field(default_factory=dict)
    rubrics: list[Rubric] = field(default_factory=list)
    dynamic_rubrics: list[DynamicRubric] = field(default_factory=list)

    def __str__(self) -> str:
        return "the global scope" if self.step_id is None else f"the step {self.step_id!r}"

    def messages(self, strategy: MergeStrategy) -> Iterator[Message]:
        for event in self.logs:
            if event.messages is not None:
                yield from event.messages
            elif strategy == "concatenate" and event.text.strip():
                yield Message.assistant(event.text)

    def entries(self, functions: Functions) -> Iterator[Entry]:
        """Its questions, each with the scope's rubrics added to its own. Rubrics alone get a question to stand on."""
        questions = list(self.questions.values())
        if not questions and (self.rubrics or self.dynamic_rubrics):
            questions = [new_entry(NewQuestion(question=UNSTATED_QUESTION, raw_answer=""), _RUBRIC_ID)]
        for question in questions:
            static = [trait for rubric in (*self.rubrics, question.rubric) if rubric for trait in rubric.traits]
            dynamic = [
                t for rubric in (*self.dynamic_rubrics, question.dynamic_rubric) if rubric for t in rubric.traits
            ]
            names = [trait.name for trait in (*static, *dynamic)]
            if repeated := sorted({name for name in names if names.count(name) > 1}):
                raise InputError(f"{self}: duplicate trait name {some_of(repeated)}. Give each a name of its own.")
            if not names and not has_template(question):
                raise InputError(
                    f"{self}: nothing scores the question {question.id!r}. Give it an answer_template, or add a rubric."
                )
            yield replace(
                question,
                rubric=_rubric(Rubric, static, functions),
                dynamic_rubric=_rubric(DynamicRubric, dynamic, functions),
            )


def traits_of(entry: Entry) -> list[Trait]:
    return [trait for rubric in (entry.rubric, entry.dynamic_rubric) if rubric for trait in rubric.traits]


def _rubric(kind: type[R], traits: list[Trait], functions: Functions) -> R | None:
    return kind.from_traits(_with_function(trait, functions) for trait in traits) if traits else None


def _with_function(trait: Trait, functions: Functions) -> Trait:
    if not isinstance(trait, CallableRubricTrait) or trait.name not in functions:
        return trait
    code = CallableRubricTrait.from_callable(trait.name, functions[trait.name], "boolean").callable_code
    return trait.model_copy(update={"callable_code": code})
