"""A benchmark's entries, from what users pass in and as what they get back."""

from copy import deepcopy
from typing import Annotated, Any, TypeAlias, TypeVar

from pydantic import BeforeValidator, model_validator

from karenina.exceptions import InputError
from karenina.schemas.checkpoint import Entry
from karenina.schemas.entities.answer import BaseAnswer
from karenina.schemas.entities.question import FinishedTemplate, Question
from karenina.schemas.entities.rubric import DynamicRubric, Rubric, Trait, TraitLists
from karenina.schemas.problems import parse
from karenina.schemas.template_source import inspect_source, is_placeholder, placeholder_template

TemplateLike: TypeAlias = str | type[BaseAnswer]
R = TypeVar("R", bound=TraitLists)

_PREVIEW_LENGTH = 100


def has_template(entry: Entry) -> bool:
    return bool(entry.template.strip()) and not is_placeholder(entry.template)


def has_rubric(entry: Entry) -> bool:
    return bool(entry.rubric or entry.dynamic_rubric)


def source_of(template: object) -> str:
    if isinstance(template, str):
        return template
    if not (isinstance(template, type) and issubclass(template, BaseAnswer)):
        raise InputError(f"a template is Python source or a subclass of BaseAnswer, not {template!r:.60}")
    if (source := template.get_source_code()) is None:
        raise InputError(
            f"the source of the template {template.__name__} cannot be found. "
            "Decorate the class with @capture_answer_source, or pass its source as text."
        )
    return source


def own_copy(rubric: R | None, kind: type[R]) -> R | None:
    """A rubric that shares no list with this one. An empty one is None, as it would be after saving and loading."""
    if rubric is not None and not isinstance(rubric, kind):
        raise InputError(f"expected a {kind.__name__} or None, not a {type(rubric).__name__}")
    return kind.from_traits(rubric.traits) if rubric and rubric.traits else None


def with_trait(rubric: Rubric | None, trait: Trait) -> Rubric:
    return parse(Rubric, Rubric.by_type([*(rubric.traits if rubric else ()), trait]), "rubric")


class NewQuestion(Question):
    """The arguments of `add_question`. It also takes what `get_question` returns, so questions can be copied."""

    question_id: str | None = None
    finished: bool = True
    answer_template: Annotated[str, BeforeValidator(source_of)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _read_id(cls, data: Any) -> object:
        return {"question_id": data.get("id")} | {name: value for name, value in data.items() if name != "id"}


def new_entry(question: NewQuestion, question_id: str) -> Entry:
    template = question.answer_template
    if template and template.strip():
        try:
            inspect_source(template)
        except InputError as error:
            raise InputError(f"question {question_id!r}: {error}") from error
    else:
        template = placeholder_template(question.question)
    return Entry(
        id=question_id,
        text=question.question,
        raw_answer=question.raw_answer,
        template=template,
        finished=question.finished,
        keywords=question.keywords or None,
        few_shot_examples=question.few_shot_examples,
        rubric=own_copy(question.question_rubric, Rubric),
        dynamic_rubric=own_copy(question.question_dynamic_rubric, DynamicRubric),
        workspace_path=question.workspace_path,
        answer_notes=question.answer_notes,
        author=deepcopy(question.author),
        sources=deepcopy(question.sources),
        custom_metadata=deepcopy(question.custom_metadata or None),
        date_created=question.date_created,
        date_modified=question.date_modified,
    )


def as_dict(entry: Entry) -> dict[str, Any]:
    """A copy: changing it does not change the benchmark."""
    return {
        "id": entry.id,
        "question": entry.text,
        "raw_answer": entry.raw_answer,
        "answer_template": entry.template,
        "date_created": entry.date_created,
        "date_modified": entry.date_modified,
        "author": deepcopy(entry.author),
        "sources": deepcopy(entry.sources),
        "custom_metadata": deepcopy(entry.custom_metadata),
        "question_rubric": rubric_as_dict(entry.rubric),
        "keywords": list(entry.keywords or ()),
        "few_shot_examples": deepcopy(entry.few_shot_examples),
        "answer_notes": entry.answer_notes,
        "workspace_path": entry.workspace_path,
    }


def as_whole_dict(entry: Entry) -> dict[str, Any]:
    """With the two facts that `as_dict` leaves out."""
    return as_dict(entry) | {
        "finished": entry.finished,
        "question_dynamic_rubric": rubric_as_dict(entry.dynamic_rubric),
    }


def as_finished_template(entry: Entry) -> FinishedTemplate:
    return FinishedTemplate(
        question_id=entry.id,
        question_text=entry.text,
        question_preview=entry.text[:_PREVIEW_LENGTH] + ("..." if len(entry.text) > _PREVIEW_LENGTH else ""),
        raw_answer=entry.raw_answer,
        template_code=entry.template,
        last_modified=entry.date_modified,
        question_rubric=rubric_as_dict(entry.rubric),
        question_dynamic_rubric=rubric_as_dict(entry.dynamic_rubric),
        keywords=entry.keywords,
        few_shot_examples=entry.few_shot_examples,
        workspace_path=entry.workspace_path,
    )


def rubric_as_dict(rubric: TraitLists | None) -> dict[str, Any] | None:
    return rubric.model_dump() if rubric else None
