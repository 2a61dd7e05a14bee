"""Checks of a benchmark that go further than loading does, since they run its templates."""

from karenina.benchmark.entries import has_template
from karenina.exceptions import InputError
from karenina.schemas.checkpoint import Checkpoint, Entry
from karenina.schemas.entities.rubric import merge_dynamic_rubrics, merge_rubrics


def check_template(source: str, question_id: str | None = None) -> None:
    from karenina.grading.templates import compile_template

    try:
        compile_template(source)
    except InputError as error:
        if question_id is None:
            raise
        raise InputError(f"question {question_id!r}: {error}") from error


def template_problem(entry: Entry) -> str | None:
    try:
        if has_template(entry):
            check_template(entry.template, entry.id)
    except InputError as error:
        return str(error)
    return None


def rubric_problem(entry: Entry, checkpoint: Checkpoint) -> str | None:
    try:
        _check_trait_names(entry, checkpoint)
    except InputError as error:
        return f"question {entry.id!r}: {error}"
    return None


def _check_trait_names(entry: Entry, checkpoint: Checkpoint) -> None:
    static, _ = merge_rubrics(checkpoint.global_rubric, entry.rubric)
    dynamic = merge_dynamic_rubrics(checkpoint.global_dynamic_rubric, entry.dynamic_rubric)
    if static and dynamic and (shared := set(static.get_trait_names()) & set(dynamic.get_trait_names())):
        raise InputError(f"the trait name {min(shared)!r} is in both a rubric and a dynamic rubric. Rename one.")
