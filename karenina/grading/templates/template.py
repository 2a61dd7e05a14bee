"""A compiled template."""

import ast
import copy
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from types import ModuleType
from typing import Any, Self, get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails
from pydantic_core.core_schema import ErrorType

from karenina.grading.templates.errors import USER_ERRORS, InvalidTemplateError, UnfitFieldsError, describe_error
from karenina.grading.templates.lenient import lenient_class, without_constraints
from karenina.grading.templates.loading import importable, judged_fields, load_class, new_module, run_hook
from karenina.grading.templates.schema import Schema, allows_null, judge_schema, with_hints
from karenina.grading.templates.verdict import Verdict, expected_values, reach_verdict
from karenina.schemas.entities.answer import BaseAnswer
from karenina.schemas.primitives import AnswerMatch
from karenina.schemas.template_shape import shape_of
from karenina.schemas.template_source import inspect_source

# Any other message was written by the template's author, and may name the right answer.
_WORDED_BY_PYDANTIC = frozenset(get_args(ErrorType)) - {"value_error", "assertion_error"}
_MOST_PROBLEMS = 10


class Template:
    """Tells the judge what to extract, reads what it gives, and checks that. Made by `compile_template`."""

    def __init__(self, answer_class: type[BaseAnswer], module: ModuleType, *, is_one_answer: bool) -> None:
        self.answer_class, self._is_one_answer = answer_class, is_one_answer
        self._module = module
        self._expectations = answer_class.__expectations__
        self._lenient_classes: list[type[BaseAnswer]] = []
        self._blank = run_hook(answer_class)
        self._judged = judged_fields(answer_class)
        self._schema = judge_schema(answer_class, self._judged)
        self._hinted_schema = with_hints(self._schema, answer_class.__expectations__)
        fields = answer_class.model_fields
        self._verified = {name for name in self._judged if name in answer_class.__expectations__}
        self._always_lenient = fields["id"].is_required() or any(
            len(without_constraints(fields[name])) < len(fields[name].metadata) for name in self._verified
        )

    def judge_schema(self, hints: bool = True) -> Schema | None:
        """The JSON schema to fill, or None if no judge is needed. It is shared: copy it to change it."""
        if not self._judged:
            return None
        return self._hinted_schema if hints else self._schema

    def one_answer(self) -> tuple[str, AnswerMatch, Any] | None:
        """The field's name, its primitive and its ground truth, if this template is graded in steps."""
        for name, item in self._expectations.items():
            if self._is_one_answer and isinstance(item.primitive, AnswerMatch) and not item.is_conditional:
                return name, item.primitive, item.ground_truth
        return None

    def with_truths(self, truths: Mapping[str, Any]) -> Self:
        """This template with other ground truths. It shares the class, which is most of a template's cost."""
        twin = copy.copy(self)
        twin._expectations = {
            name: replace(item, ground_truth=truths[name]) for name, item in self._expectations.items()
        }
        return twin

    def ground_truth(self) -> dict[str, Any]:
        return expected_values(self._own(self._blank))

    def read(self, fields: Mapping[str, Any], question_id: str | None = None) -> BaseAnswer:
        """Fill the template, or raise UnfitFieldsError. Keys that the judge was not asked for are dropped."""
        values = {name: fields[name] for name in self._judged if name in fields and self._is_value(name, fields[name])}
        try:
            cls = self.answer_class if self._verified <= values.keys() and not self._always_lenient else self._lenient()
            cls.__expectations__ = self._expectations
            answer = cls.model_validate(values, strict=False, by_alias=False, by_name=True)
            vars(answer)["id"] = question_id
        except ValidationError as error:
            raise UnfitFieldsError(self._feedback(error)) from error
        except USER_ERRORS as error:
            raise UnfitFieldsError(f"The template's own code raised {type(error).__name__} on these values.") from error
        return answer

    def verify(self, answer: BaseAnswer, trace: str) -> Verdict:
        """Check an answer from `read`; `trace` is the whole response. The template's errors end up in the verdict."""
        return reach_verdict(self._own(answer), trace)

    def _own(self, answer: BaseAnswer) -> BaseAnswer:
        """A shared class takes the ground truths of the template that is using it. No use of it awaits."""
        type(answer).__expectations__ = self._expectations
        return answer

    def _lenient(self) -> type[BaseAnswer]:
        # Built on demand: it costs as much as the template itself, and most are never given a null.
        if not self._lenient_classes:
            with importable(self._module):
                self._lenient_classes.append(lenient_class(self.answer_class))
        return self._lenient_classes[0]

    def _is_value(self, name: str, value: object) -> bool:
        """A null means "not found", except in a plain field that takes None or has no default to fall back on."""
        if value is not None:
            return True
        if name in self._verified:
            return False
        return name in self._schema["required"] or allows_null(self._schema["properties"][name])

    def _feedback(self, error: ValidationError) -> str:
        problems = error.errors(include_url=False, include_context=False, include_input=False)
        lines = list(dict.fromkeys(map(_problem_line, problems)))[:_MOST_PROBLEMS]
        if any(problem["loc"] and problem["loc"][0] in self._verified for problem in problems):
            lines.append("Do not round or alter a value to make it fit: if the response gives none that fits, use null")
        return ". ".join(lines) + "."


def compile_template(source: str) -> Template:
    """Run a template's source, which must be trusted. Raises InvalidTemplateError."""
    if shape := shape_of(source):
        return _shared(shape.source).with_truths({name: ast.literal_eval(text) for name, text in shape.truths.items()})
    return _build(source)


def _build(source: str) -> Template:
    module = new_module()
    try:
        with importable(module):
            return Template(load_class(source, module), module, is_one_answer=inspect_source(source).is_one_answer)
    except InvalidTemplateError:
        raise
    except USER_ERRORS as error:
        raise InvalidTemplateError(f"the template does not load: {describe_error(error)}") from error


_shared = lru_cache(maxsize=256)(_build)


def _problem_line(problem: ErrorDetails) -> str:
    place = ".".join(map(str, problem["loc"])) or "The object"
    return f"{place}: {problem['msg'] if problem['type'] in _WORDED_BY_PYDANTIC else 'The value was not accepted'}"
