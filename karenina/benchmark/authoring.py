"""Writing a benchmark: its questions, templates and rubrics. `Benchmark` adds running it."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Self, overload

from karenina.benchmark.entries import (
    NewQuestion,
    TemplateLike,
    as_dict,
    as_finished_template,
    new_entry,
    own_copy,
    source_of,
    with_trait,
)
from karenina.benchmark.validation import check_template, find_problems, has_template
from karenina.exceptions import InputError
from karenina.schemas.checkpoint import DEFAULT_CREATOR, DEFAULT_VERSION, Checkpoint, Entry, IdMaker
from karenina.schemas.entities.question import FinishedTemplate, Question, now
from karenina.schemas.entities.rubric import DynamicRubric, Rubric, Trait
from karenina.schemas.problems import listing, parse
from karenina.storage.checkpoint import load_checkpoint, save_checkpoint
from karenina.storage.files import Location, absolute, local_path


class _Detail:
    """A text attribute of the benchmark that lives in its checkpoint."""

    def __init__(self, *, required: bool = False) -> None:
        self._required = required

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, benchmark: "BenchmarkContents | None", owner: type) -> str:
        if benchmark is None:
            return self  # type: ignore[return-value]
        value = getattr(benchmark._checkpoint, self._name) or ""
        # A file's creator may be a whole Person.
        return str(value.get("name", "") if isinstance(value, dict) else value)

    def __set__(self, benchmark: "BenchmarkContents", value: str | None) -> None:
        if not isinstance(value, str | None):
            raise InputError(f"a benchmark's {self._name} must be text, not {value!r:.60}")
        if self._required and not value:
            raise InputError(f"a benchmark's {self._name} cannot be empty")
        setattr(benchmark._checkpoint, self._name, value)


class BenchmarkContents:
    """Questions in order, each with a template, and the rubrics that score their answers."""

    name = _Detail(required=True)
    description = _Detail()
    version = _Detail()
    creator = _Detail()
    id = _Detail()

    def __init__(
        self,
        name: str,
        description: str = "",
        version: str = DEFAULT_VERSION,
        creator: str = DEFAULT_CREATOR,
        workspace_root: Location | None = None,
    ) -> None:
        self._checkpoint = Checkpoint(name=name)
        self._ids = IdMaker()
        self._order: list[str] = []
        self._location: str | None = None
        self.name, self.description, self.version, self.creator = name, description, version, creator
        self.set_workspace_root(workspace_root)

    @classmethod
    def create(
        cls,
        name: str,
        description: str = "",
        version: str = DEFAULT_VERSION,
        creator: str = DEFAULT_CREATOR,
        workspace_root: Location | None = None,
    ) -> Self:
        return cls(name, description, version, creator, workspace_root)

    @classmethod
    def load(cls, path: Location, workspace_root: Location | None = None) -> Self:
        """Read a checkpoint from a path or URL, running none of its code."""
        checkpoint = load_checkpoint(path)
        benchmark = cls(checkpoint.name, workspace_root=workspace_root)
        benchmark._checkpoint, benchmark._order = checkpoint, list(checkpoint.entries)
        benchmark._location = absolute(path)
        return benchmark

    def save(self, path: Location, save_deep_judgment_config: bool = False) -> str:
        """Write a checkpoint and return where: any suffix but `.json` becomes `.jsonld`. Results are not saved."""
        location = save_checkpoint(self._checkpoint, path, save_deep_judgment_config)
        self._location = absolute(location)
        return location

    @property
    def workspace_root(self) -> Path | str | None:
        """The folder or URL that the questions' workspace paths are relative to. It is not saved."""
        return self._workspace_root

    def set_workspace_root(self, path: Location | None) -> None:
        self._workspace_root = None if path is None else local_path(path) or str(path)

    # Questions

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
        self._checkpoint.entries[entry.id] = entry
        self._order.append(entry.id)
        return entry.id

    def get_question(self, question_id: str) -> dict[str, Any]:
        return as_dict(self._entry(question_id))

    def get_question_ids(self) -> list[str]:
        return list(self._checkpoint.entries)

    def get_all_questions(self, ids_only: bool = False) -> list[str] | list[dict[str, Any]]:
        return self.get_question_ids() if ids_only else list(self)

    def __len__(self) -> int:
        return len(self._checkpoint.entries)

    def __contains__(self, question_id: object) -> bool:
        return question_id in self._checkpoint.entries

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return map(self.get_question, self.get_question_ids())

    @overload
    def __getitem__(self, key: str | int) -> dict[str, Any]: ...
    @overload
    def __getitem__(self, key: slice) -> list[dict[str, Any]]: ...
    def __getitem__(self, key: str | int | slice) -> dict[str, Any] | list[dict[str, Any]]:
        """A question by id or by position, or a slice of them."""
        if isinstance(key, slice):
            return [self.get_question(question_id) for question_id in self._order[key]]
        return self.get_question(key if isinstance(key, str) else self._order[key])

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r} {self.version}: {self.finished_count} of {len(self)} finished>"

    # Templates

    def add_answer_template(self, question_id: str, template_code: TemplateLike) -> None:
        """Give a question its template, or a new one. The template is run once, to check it."""
        entry = self._entry(question_id)
        source = source_of(template_code)
        check_template(source, question_id)
        self._change(entry, template=source)

    update_template = add_answer_template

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

    # Rubrics

    def get_global_rubric(self) -> Rubric | None:
        return own_copy(self._checkpoint.global_rubric, Rubric)

    def set_global_rubric(self, rubric: Rubric | None) -> None:
        self._checkpoint.global_rubric = own_copy(rubric, Rubric)

    def add_global_rubric_trait(self, trait: Trait) -> None:
        self._checkpoint.global_rubric = with_trait(self._checkpoint.global_rubric, trait)

    def get_global_dynamic_rubric(self) -> DynamicRubric | None:
        return own_copy(self._checkpoint.global_dynamic_rubric, DynamicRubric)

    def set_global_dynamic_rubric(self, dynamic_rubric: DynamicRubric | None) -> None:
        self._checkpoint.global_dynamic_rubric = own_copy(dynamic_rubric, DynamicRubric)

    def get_question_rubric(self, question_id: str) -> Rubric | None:
        return own_copy(self._entry(question_id).rubric, Rubric)

    def set_question_rubric(self, question_id: str, rubric: Rubric | None) -> None:
        self._change(self._entry(question_id), rubric=own_copy(rubric, Rubric))

    def add_question_rubric_trait(self, question_id: str, trait: Trait) -> None:
        entry = self._entry(question_id)
        self._change(entry, rubric=with_trait(entry.rubric, trait))

    def get_question_dynamic_rubric(self, question_id: str) -> DynamicRubric | None:
        return own_copy(self._entry(question_id).dynamic_rubric, DynamicRubric)

    def set_question_dynamic_rubric(self, question_id: str, dynamic_rubric: DynamicRubric | None) -> None:
        self._change(self._entry(question_id), dynamic_rubric=own_copy(dynamic_rubric, DynamicRubric))

    # Readiness

    @property
    def question_count(self) -> int:
        return len(self)

    @property
    def finished_count(self) -> int:
        return sum(entry.finished for entry in self._checkpoint.entries.values())

    @property
    def is_empty(self) -> bool:
        return not (self._checkpoint.entries or self._checkpoint.scenarios)

    @property
    def is_complete(self) -> bool:
        """Whether there are questions and all of them are finished."""
        return 0 < len(self) == self.finished_count

    def get_progress(self) -> float:
        """The percentage of questions that are finished."""
        return 100 * self.finished_count / len(self) if len(self) else 0.0

    def validate(self) -> tuple[bool, str]:
        """Check every template, which runs its code, and that each question's rubrics fit with the global ones."""
        problems = find_problems(self._checkpoint)
        return not problems, listing(problems) or "Benchmark is valid"

    def _entry(self, question_id: str) -> Entry:
        if question_id not in self:
            raise InputError(f"question not found: {question_id!r}. get_question_ids() lists those of {self.name!r}.")
        return self._checkpoint.entries[question_id]

    def _change(self, entry: Entry, **changes: Any) -> None:
        self._checkpoint.entries[entry.id] = replace(entry, date_modified=now(), **changes)
