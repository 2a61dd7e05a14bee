"""Adding and removing a benchmark's questions, giving them templates, and marking them finished."""

from collections.abc import Iterable, Mapping
from typing import Any

from karenina.benchmark.contents import BenchmarkContents
from karenina.benchmark.entries import (
    NewQuestion,
    TemplateLike,
    as_finished_template,
    has_template,
    new_entry,
    source_of,
)
from karenina.benchmark.validation import check_template
from karenina.exceptions import InputError
from karenina.schemas.entities.question import FinishedTemplate, Question
from karenina.schemas.problems import parse


class Authoring(BenchmarkContents):
    """A method that changes several questions changes all of them or, if it raises, none."""

    def add_question(
        self,
        question: str | Question | Mapping[str, Any],
        raw_answer: str | None = None,
        answer_template: TemplateLike | None = None,
        question_id: str | None = None,
        finished: bool = True,
        author: dict[str, Any] | None = None,
        sources: list[dict[str, Any]] | None = None,
        custom_metadata: dict[str, Any] | None = None,
        few_shot_examples: list[dict[str, Any]] | None = None,
        answer_notes: str | None = None,
    ) -> str:
        """Add a question, given as text, a Question or a dict of these arguments, and return its id.

        The template's syntax is checked, but it is not run. Without one the question gets a placeholder, which fails.
        """
        if self._checkpoint.scenarios:
            raise InputError(f"{self.name!r} holds scenarios, and a benchmark cannot hold questions as well")
        fields = dict(question) if isinstance(question, Question | Mapping) else {"question": question}
        arguments = {
            "raw_answer": raw_answer,
            "answer_template": answer_template,
            "question_id": question_id,
            "author": author,
            "sources": sources,
            "custom_metadata": custom_metadata,
            "few_shot_examples": few_shot_examples,
            "answer_notes": answer_notes,
        }
        fields |= {name: value for name, value in arguments.items() if value is not None}
        new = parse(NewQuestion, {"finished": finished} | fields, "add_question")
        chosen_id = new.question_id or (question.id if isinstance(question, Question) else None)
        if chosen_id in self:
            raise InputError(f"a question with the id {chosen_id!r} already exists. Give this one another question_id.")
        entry = new_entry(new, chosen_id or self._ids.unused(new.question, self._checkpoint.entries))
        self._add(entry)
        return entry.id

    def add_questions(self, questions: Iterable[Question | Mapping[str, Any]]) -> list[str]:
        """Add Questions, or dicts of `add_question`'s arguments, and return their ids."""
        if isinstance(questions, str | Question | Mapping):
            raise InputError("add_questions takes a list of questions. For a single one, use add_question.")
        added: list[str] = []
        for index, question in enumerate(list(questions)):
            try:
                added.append(self.add_question(question))
            except InputError as error:
                for question_id in added:
                    self._remove(question_id)
                raise InputError(f"no question was added, because of questions[{index}]: {error}") from error
        return added

    def remove_question(self, question_id: str) -> bool:
        """Returns whether there was such a question."""
        if found := question_id in self:
            self._remove(question_id)
        return found

    def clear_questions(self) -> int:
        """Remove every question, and return how many there were."""
        return sum(map(self.remove_question, self.get_question_ids()))

    # Only finished questions run by default.

    def mark_finished(self, question_id: str) -> None:
        self._mark([question_id], finished=True)

    def mark_unfinished(self, question_id: str) -> None:
        self._mark([question_id], finished=False)

    def mark_finished_batch(self, question_ids: Iterable[str]) -> None:
        self._mark(question_ids, finished=True)

    def mark_unfinished_batch(self, question_ids: Iterable[str]) -> None:
        self._mark(question_ids, finished=False)

    def _mark(self, question_ids: Iterable[str], *, finished: bool) -> None:
        entries = list(map(self._entry, [question_ids] if isinstance(question_ids, str) else question_ids))
        for entry in entries:
            if entry.finished != finished:
                self._change(entry, finished=finished)

    # Templates

    def add_answer_template(self, question_id: str, template_code: TemplateLike) -> None:
        """Give a question its template, or a new one. The template is run once, to check it."""
        entry = self._entry(question_id)
        source = source_of(template_code)
        check_template(source, question_id)
        self._change(entry, template=source)

    update_template = add_answer_template

    def apply_global_template(self, template_code: TemplateLike) -> list[str]:
        """Give this template to each question that has none, and return their ids."""
        source = source_of(template_code)
        check_template(source)
        bare = [entry for entry in self._checkpoint.entries.values() if not has_template(entry)]
        for entry in bare:
            self._change(entry, template=source)
        return [entry.id for entry in bare]

    def has_template(self, question_id: str) -> bool:
        """False for a question that only has the placeholder, and for an unknown id."""
        return question_id in self and has_template(self._entry(question_id))

    def get_template(self, question_id: str) -> str:
        entry = self._entry(question_id)
        if not has_template(entry):
            raise InputError(f"question {question_id!r} has no template. Give it one with add_answer_template.")
        return entry.template

    def get_finished_templates(self, question_ids: Iterable[str] | None = None) -> list[FinishedTemplate]:
        """The finished questions, or those of them that have one of these ids, in the benchmark's order."""
        entries = self._checkpoint.entries
        wanted = entries.keys() if question_ids is None else set(question_ids)
        return [as_finished_template(entry) for entry in entries.values() if entry.finished and entry.id in wanted]
