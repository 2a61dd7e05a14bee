"""Checks of a benchmark that go further than loading does, since they run its templates."""

from collections.abc import Iterator

from karenina.exceptions import InputError
from karenina.schemas.checkpoint import Checkpoint, Entry
from karenina.schemas.entities.rubric import merge_dynamic_rubrics, merge_rubrics
from karenina.schemas.template_source import is_placeholder


def has_template(entry: Entry) -> bool:
    return bool(entry.template.strip()) and not is_placeholder(entry.template)


def check_template(source: str, question_id: str | None = None) -> None:
    from karenina.grading.templates import compile_template

    try:
        compile_template(source)
    except InputError as error:
        if question_id is None:
            raise
        raise InputError(f"question {question_id!r}: {error}") from error


def find_problems(checkpoint: Checkpoint, *, templates: bool = True, rubrics: bool = True) -> Iterator[str]:
    for entry in checkpoint.entries.values():
        try:
            if templates and has_template(entry):
                check_template(entry.template, entry.id)
        except InputError as error:
            yield str(error)
        try:
            if rubrics:
                _check_trait_names(entry, checkpoint)
        except InputError as error:
            yield f"question {entry.id!r}: {error}"


def _check_trait_names(entry: Entry, checkpoint: Checkpoint) -> None:
    static, _ = merge_rubrics(checkpoint.global_rubric, entry.rubric)
    dynamic = merge_dynamic_rubrics(checkpoint.global_dynamic_rubric, entry.dynamic_rubric)
    if static and dynamic and (shared := set(static.get_trait_names()) & set(dynamic.get_trait_names())):
        raise InputError(f"the trait name {min(shared)!r} is in both a rubric and a dynamic rubric. Rename one.")
