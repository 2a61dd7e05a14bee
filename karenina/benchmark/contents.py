"""The part of `Benchmark` that holds, adds and edits questions, templates and rubrics."""

from collections.abc import Iterable, Iterator, Mapping
from copy import deepcopy
from dataclasses import replace
from operator import itemgetter
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated, Any, Protocol, Self, TypeAlias, TypeVar, overload

from pydantic import BeforeValidator, model_validator

from karenina.display import counted
from karenina.exceptions import InputError
from karenina.files import Location, absolute, local_path
from karenina.schemas.entities.answer import BaseAnswer, inspect_source, is_placeholder, placeholder_template
from karenina.schemas.entities.question import (
    DEFAULT_CREATOR,
    DEFAULT_VERSION,
    BenchmarkData,
    FinishedTemplate,
    IdMaker,
    Question,
    StoredQuestion,
    now,
    read_chat,
)
from karenina.schemas.entities.rubric import (
    DynamicRubric,
    Rubric,
    Trait,
    TraitLists,
    merge_dynamic_rubrics,
    merge_rubrics,
)
from karenina.schemas.scenario.definition import ScenarioDefinition
from karenina.schemas.validation import parse, some_of
from karenina.storage.checkpoint import load_checkpoint, save_checkpoint
from karenina.storage.scenarios import OF_SCENARIOS, name_of, scenarios_of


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


class QuestionItem(dict[str, Any]):
    """A question's dict, with the attributes of schema.org by which biocypher/karenina's tutorials read one."""

    id = property(itemgetter("id"))
    text = property(itemgetter("question"))
    acceptedAnswer = property(lambda item: SimpleNamespace(text=item["raw_answer"]))  # noqa: N815
    hasPart = property(lambda item: SimpleNamespace(text=item["answer_template"]))  # noqa: N815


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
        self._checkpoint = BenchmarkData(name=name)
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
        benchmark._checkpoint, benchmark._location = checkpoint, absolute(path)
        return benchmark

    def save(self, path: Location, save_deep_judgment_config: bool = False) -> str:
        """Write a checkpoint and return where: any suffix but `.json` becomes `.jsonld`. Results are not saved."""
        location = save_checkpoint(self._checkpoint, path, save_deep_judgment_config)
        self._location = absolute(location)
        return location

    def clone(self) -> Self:
        """A copy that shares nothing with this benchmark. It has no stored results, and no file until it is saved."""
        twin = type(self)(self.name, workspace_root=self.workspace_root)
        twin._checkpoint = deepcopy(self._checkpoint)
        return twin

    @property
    def workspace_root(self) -> Path | str | None:
        """The folder or URL that the questions' workspace paths are relative to. It is not saved."""
        return self._workspace_root

    def set_workspace_root(self, path: Location | None) -> None:
        self._workspace_root = None if path is None else local_path(path) or str(path)

    def get_question(self, question_id: str) -> dict[str, Any]:
        """A copy of the question, with its `id`, `question`, `raw_answer`, `answer_template` and other details."""
        return as_dict(self._entry(question_id))

    def get_question_as_object(self, question_id: str) -> Question:
        """A copy of the question, as a Question."""
        return self._entry(question_id).as_question()

    def get_question_ids(self) -> list[str]:
        return list(self._checkpoint.entries)

    def get_all_questions(self, ids_only: bool = False) -> list[str] | list[dict[str, Any]]:
        return self.get_question_ids() if ids_only else list(self)

    def __len__(self) -> int:
        return len(self._checkpoint.scenarios or self._checkpoint.entries)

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
        if isinstance(key, str):
            return QuestionItem(self.get_question(key))
        if len(self._order) != self.question_count:
            self._order = self.get_question_ids()
        if isinstance(key, slice):
            return [self[question_id] for question_id in self._order[key]]
        return self[self._order[key]]

    def __repr__(self) -> str:
        held = (
            counted(len(self), "scenario")
            if self._checkpoint.scenarios
            else f"{self.finished_count} of {len(self)} finished"
        )
        return f"<{type(self).__name__} {self.name!r} {self.version}: {held}>"

    @property
    def question_count(self) -> int:
        return len(self._checkpoint.entries)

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

    def _entry(self, question_id: str) -> StoredQuestion:
        if question_id not in self:
            raise InputError(f"question not found: {question_id!r}. get_question_ids() lists those of {self.name!r}.")
        return self._checkpoint.entries[question_id]

    def _change(self, entry: StoredQuestion, **changes: Any) -> None:
        self._checkpoint.entries[entry.id] = replace(entry, date_modified=now(), **changes)

    def _add(self, entry: StoredQuestion) -> None:
        self._checkpoint.entries[entry.id] = entry
        self._order.append(entry.id)

    def _remove(self, question_id: str) -> None:
        del self._checkpoint.entries[question_id]
        # Listed again when a position is next asked for. Searching it here would make many removals quadratic.
        self._order.clear()


TemplateLike: TypeAlias = str | type[BaseAnswer]
R = TypeVar("R", bound=TraitLists)

_PREVIEW_LENGTH = 100


def has_template(entry: StoredQuestion) -> bool:
    return bool(entry.template.strip()) and not is_placeholder(entry.template)


def has_rubric(entry: StoredQuestion) -> bool:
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


def new_entry(question: NewQuestion, question_id: str) -> StoredQuestion:
    template = question.answer_template
    if template and template.strip():
        try:
            inspect_source(template)
        except InputError as error:
            raise InputError(f"question {question_id!r}: {error}") from error
    else:
        template = placeholder_template(question.question)
    return StoredQuestion.of(question, question_id, template, finished=question.finished)


def as_dict(entry: StoredQuestion) -> dict[str, Any]:
    """The question as a dict. It is a copy, so changing it does not change the benchmark."""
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
        **{name: deepcopy(value) for name in ("earlier_messages", "attachments") if (value := getattr(entry, name))},
    }


def as_whole_dict(entry: StoredQuestion) -> dict[str, Any]:
    """The question as `as_dict` gives it, with `finished` and its dynamic rubric."""
    return as_dict(entry) | {
        "finished": entry.finished,
        "question_dynamic_rubric": rubric_as_dict(entry.dynamic_rubric),
    }


def as_finished_template(entry: StoredQuestion) -> FinishedTemplate:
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


class Authoring(BenchmarkContents):
    """The methods that add and edit questions. One that changes several changes all or, if it raises, none."""

    def add_question(
        self,
        question: str | list[dict[str, Any]] | Question | Mapping[str, Any],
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
        """Add a question, given as text, messages, a Question or a dict of these arguments, and return its id.

        The template's syntax is checked, but it is not run. Without one the question gets a placeholder, which fails.
        """
        if self._checkpoint.scenarios:
            raise InputError(f"{self.name!r} holds scenarios, and a benchmark cannot hold questions as well")
        fields = dict(question) if isinstance(question, Question | Mapping) else {"question": question}
        if isinstance(messages := fields.get("question"), list):
            earlier, text, images = read_chat(messages)
            attachments = [*images, *(fields.get("attachments") or ())]
            fields |= {"question": text, "earlier_messages": earlier, "attachments": attachments}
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
        """Remove a question, and return whether there was one."""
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

    def toggle_finished(self, question_id: str) -> bool:
        """Change whether the question is finished, and return whether it is now."""
        self._mark([question_id], finished=not self._entry(question_id).finished)
        return self._entry(question_id).finished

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
        """Whether the question has a template. False for the placeholder, and for an unknown id."""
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


class Rubrics(BenchmarkContents):
    """The methods that get and set rubrics. Rubrics are copied on the way in and out, and setting None removes one."""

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

    def clear_global_rubric(self) -> bool:
        """Remove the global rubric, and return whether there was one. The global dynamic rubric stays."""
        rubric, self._checkpoint.global_rubric = self._checkpoint.global_rubric, None
        return rubric is not None

    def clear_all_rubrics(self) -> int:
        """Remove the global rubrics and every question's, dynamic ones too, and return how many there were."""
        checkpoint = self._checkpoint
        removed = [checkpoint.global_rubric, checkpoint.global_dynamic_rubric]
        checkpoint.global_rubric = checkpoint.global_dynamic_rubric = None
        for entry in list(filter(has_rubric, checkpoint.entries.values())):
            removed += [entry.rubric, entry.dynamic_rubric]
            self._change(entry, rubric=None, dynamic_rubric=None)
        return sum(rubric is not None for rubric in removed)


class ScenarioBuilder(Protocol):
    def validate(self) -> ScenarioDefinition: ...


class Scenarios(BenchmarkContents):
    """The methods that add and get scenarios, which a benchmark may hold in place of questions."""

    def add_scenario(self, scenario: ScenarioBuilder | ScenarioDefinition) -> None:
        """Add a `karenina.scenario.Scenario`, or its definition."""
        checkpoint = self._checkpoint
        if checkpoint.entries:
            raise InputError(f"{self.name!r} holds questions, and a benchmark cannot hold scenarios as well")
        definition = scenario if isinstance(scenario, ScenarioDefinition) else scenario.validate()
        definition.check()
        if definition.name in map(name_of, checkpoint.scenarios or ()):
            raise InputError(f"a scenario named {definition.name!r} already exists. Give this one another name.")
        checkpoint.scenarios = [*(checkpoint.scenarios or ()), definition]
        checkpoint.custom_properties |= OF_SCENARIOS

    def get_scenarios(self) -> list[ScenarioDefinition]:
        return scenarios_of(self._checkpoint)

    def get_scenario(self, name: str) -> ScenarioDefinition:
        return scenarios_of(replace(self._checkpoint, scenarios=[self._scenario(name)]))[0]

    def remove_scenario(self, name: str) -> None:
        checkpoint, unwanted = self._checkpoint, self._scenario(name)
        checkpoint.scenarios = [item for item in checkpoint.scenarios or () if item is not unwanted] or None
        if not checkpoint.scenarios:
            checkpoint.custom_properties = {
                k: v for k, v in checkpoint.custom_properties.items() if k not in OF_SCENARIOS
            }

    @property
    def is_scenario_benchmark(self) -> bool:
        return bool(self._checkpoint.scenarios)

    @property
    def scenario_count(self) -> int:
        return len(self._checkpoint.scenarios or ())

    def _scenario(self, name: str) -> ScenarioDefinition | dict[str, Any]:
        known = {name_of(item): item for item in self._checkpoint.scenarios or ()}
        if name not in known:
            raise InputError(f"scenario not found: {name!r}. {self.name!r} has {some_of(known) or 'none'}.")
        return known[name]


def check_template(source: str, question_id: str | None = None) -> None:
    from karenina.grading.template import compile_template

    try:
        compile_template(source)
    except InputError as error:
        if question_id is None:
            raise
        raise InputError(f"question {question_id!r}: {error}") from error


def template_problem(entry: StoredQuestion) -> str | None:
    try:
        if has_template(entry):
            check_template(entry.template, entry.id)
    except InputError as error:
        return str(error)
    return None


def rubric_problem(entry: StoredQuestion, checkpoint: BenchmarkData) -> str | None:
    try:
        _check_trait_names(entry, checkpoint)
    except InputError as error:
        return f"question {entry.id!r}: {error}"
    return None


def _check_trait_names(entry: StoredQuestion, checkpoint: BenchmarkData) -> None:
    static, _ = merge_rubrics(checkpoint.global_rubric, entry.rubric)
    dynamic = merge_dynamic_rubrics(checkpoint.global_dynamic_rubric, entry.dynamic_rubric)
    if static and dynamic and (shared := set(static.get_trait_names()) & set(dynamic.get_trait_names())):
        raise InputError(f"the trait name {min(shared)!r} is in both a rubric and a dynamic rubric. Rename one.")
