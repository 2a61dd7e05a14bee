"""Questions as users hand them to a benchmark, and as it hands them back."""

import time
from collections.abc import Container
from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated, Any, TypeAlias

from pydantic import AfterValidator, AliasChoices, BaseModel, ConfigDict, Field, computed_field, model_validator

from karenina.encoding import md5_hex
from karenina.schemas.entities.rubric import DynamicRubric, NonEmpty, Rubric

__all__ = ["FinishedTemplate", "Question"]


def now() -> str:
    """The time as checkpoints write it: local, with no zone."""
    return datetime.now().isoformat()


def _is_an_example(example: dict[str, Any]) -> dict[str, Any]:
    if not all(isinstance(example.get(key), str) for key in ("question", "answer")):
        raise ValueError('an example needs a "question" and an "answer", both as text')
    return example


Example = Annotated[dict[str, Any], AfterValidator(_is_an_example)]


class Question(BaseModel):
    """A question with its reference answer. Its `id` is the MD5 of its text."""

    model_config = ConfigDict(extra="forbid", defer_build=True, hide_input_in_errors=True)

    question: NonEmpty
    raw_answer: str
    keywords: list[str] = Field(default_factory=list, validation_alias=AliasChoices("keywords", "tags"))
    few_shot_examples: list[Example] | None = None
    date_created: str = Field(default_factory=now)
    date_modified: str = Field(default_factory=now)
    answer_template: str | None = None
    answer_notes: str | None = None
    author: dict[str, Any] | None = None
    sources: list[dict[str, Any]] | None = None
    custom_metadata: dict[str, Any] | None = None
    question_rubric: Rubric | None = None
    question_dynamic_rubric: DynamicRubric | None = None
    workspace_path: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _read_id(cls, data: Any) -> object:
        """A dump holds the id, and must load again."""
        if isinstance(data, dict) and "id" in data:
            data = dict(data)
            if data.pop("id") != md5_hex(str(data.get("question"))):
                raise ValueError("a Question's id is the MD5 of its text. Give your own to add_question(question_id=).")
        return data

    @computed_field  # type: ignore[prop-decorator]
    @property
    def id(self) -> str:
        return md5_hex(self.question)


class FinishedTemplate(BaseModel):
    """A question that is ready to run, with its template's source."""

    model_config = ConfigDict(defer_build=True)

    question_id: str
    question_text: str
    question_preview: str
    raw_answer: str | None = None
    template_code: str
    last_modified: str
    finished: bool = True
    question_rubric: dict[str, Any] | None = None
    question_dynamic_rubric: dict[str, Any] | None = None
    keywords: list[str] | None = None
    few_shot_examples: list[Example] | None = None
    workspace_path: str | None = None


# A benchmark's contents in memory. `karenina.storage.checkpoint` reads and writes them.
DEFAULT_VERSION = "0.1.0"
DEFAULT_CREATOR = "Karenina Benchmarking System"

# What a file held that karenina does not interpret, by the path of the place where saving puts it back.
Unknown: TypeAlias = dict[tuple[str, ...], Any]

_SLUG = str.maketrans(" ", "-", "?.,")


@dataclass(frozen=True, slots=True, kw_only=True)
class StoredQuestion:
    """One question of a benchmark. `template` is Python source, which nothing here runs."""

    id: str
    text: str
    raw_answer: str
    template: str
    finished: bool = True
    keywords: list[str] | None = None
    few_shot_examples: list[dict[str, Any]] | None = None
    rubric: Rubric | None = None
    dynamic_rubric: DynamicRubric | None = None
    workspace_path: str | None = None
    answer_notes: str | None = None
    author: dict[str, Any] | None = None
    sources: list[dict[str, Any]] | None = None
    custom_metadata: dict[str, Any] | None = None
    date_created: str = field(default_factory=now)
    date_modified: str = field(default_factory=now)
    unknown: Unknown = field(default_factory=dict)


@dataclass(slots=True, kw_only=True)
class BenchmarkData:
    """A benchmark: its questions by id, in file order, and the rubrics that apply to all of them."""

    name: str
    description: str | None = None
    version: str | None = DEFAULT_VERSION
    creator: str | dict[str, Any] | None = DEFAULT_CREATOR
    id: str | None = field(default_factory=lambda: f"urn:uuid:karenina-checkpoint-{time.time()}")
    date_created: str = field(default_factory=now)
    date_modified: str = field(default_factory=now)
    entries: dict[str, StoredQuestion] = field(default_factory=dict, repr=False)
    global_rubric: Rubric | None = None
    global_dynamic_rubric: DynamicRubric | None = None
    custom_properties: dict[str, Any] = field(default_factory=dict)
    # Multi-turn scenarios of biocypher/karenina: kept as they were read, and never run.
    scenarios: list[dict[str, Any]] | None = field(default=None, repr=False)
    unknown: Unknown = field(default_factory=dict, repr=False)


def question_id(text: str) -> str:
    """The id of a question that was given none."""
    return f"urn:uuid:question-{text.lower().translate(_SLUG)[:50]}-{md5_hex(text)[:8]}"


class IdMaker:
    """Gives questions their ids, with `-1`, `-2`... after one that is taken."""

    def __init__(self) -> None:
        # Counting from 1 each time would make n copies of one text cost n squared.
        self._last_suffix: dict[str, int] = {}

    def unused(self, text: str, taken: Container[str]) -> str:
        plain = question_id(text)
        if plain not in taken:
            return plain
        suffix = self._last_suffix.get(plain, 1)
        while f"{plain}-{suffix}" in taken:
            suffix += 1
        self._last_suffix[plain] = suffix
        return f"{plain}-{suffix}"
