"""Questions as users hand them to a benchmark, and as it hands them back."""

import time
from collections.abc import Container, Iterable, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, Self, TypeAlias

from pydantic import AfterValidator, AliasChoices, BaseModel, ConfigDict, Field, computed_field, model_validator
from typing_extensions import TypedDict

from karenina.encoding import md5_hex
from karenina.exceptions import InputError
from karenina.files import absolute, seen_from
from karenina.matching.words import choices_in
from karenina.schemas.columns import gives_away, key
from karenina.schemas.entities.rubric import DynamicRubric, NonEmpty, Rubric
from karenina.schemas.messages import text_parts
from karenina.schemas.validation import addition

if TYPE_CHECKING:
    from karenina.schemas.scenario.definition import ScenarioDefinition, Script

__all__ = ["FinishedTemplate", "Question"]


def now() -> str:
    """The time as checkpoints write it: local, with no zone."""
    return datetime.now().isoformat()


def _is_an_example(example: dict[str, Any]) -> dict[str, Any]:
    if not all(isinstance(example.get(key), str) for key in ("question", "answer")):
        raise ValueError('an example needs a "question" and an "answer", both as text')
    return example


Example = Annotated[dict[str, Any], AfterValidator(_is_an_example)]


class Turn(TypedDict):
    """A message that comes before a question."""

    role: Literal["system", "user", "assistant"]
    content: str


class Chat(NamedTuple):
    """A question that was given as messages. `text` is the last of them, and `attachments` the images in it."""

    earlier: list[Turn]
    text: str
    attachments: list[str]


_ROLES: dict[str, Literal["system", "user", "assistant"]] = {
    **dict.fromkeys(["system", "developer"], "system"),
    **dict.fromkeys(["user", "human", "example_user"], "user"),
    **dict.fromkeys(["assistant", "ai", "gpt", "model", "example_assistant"], "assistant"),
}


def read_chat(messages: Sequence[Any]) -> Chat:
    """Messages as OpenAI's API takes them. Instructions go first, as some providers take them nowhere else."""
    read = [_read_turn(message, number) for number, message in enumerate(messages, 1)]
    spoken = [at for at, (turn, _) in enumerate(read) if turn["role"] != "system"]
    # Some of OpenAI's evals put their whole question in a system message.
    last, attachments = read.pop(spoken[-1] if spoken else -1) if read else (None, [])
    if last is None or last["role"] == "assistant" or not last["content"].strip():
        raise InputError("the messages should end with the user's question. Give the right answer apart from them.")
    if any(images for _, images in read):
        raise InputError("only the last message may hold images")
    return Chat(sorted((turn for turn, _ in read), key=lambda t: t["role"] != "system"), last["content"], attachments)


def _read_turn(message: Any, number: int) -> tuple[Turn, list[str]]:
    match message:
        case (
            {"name": "example_user" | "example_assistant" as role, "content": str() | list() as content}
            | {"role": str(role), "content": str() | list() as content}
            | {"from": str(role), "value": str(content)}
        ) if role.lower() in _ROLES:
            parts = content if isinstance(content, list) else [content]
            texts, images = list(text_parts(parts)), list(filter(None, map(_image_in, parts)))
            if len(texts) + len(images) == len(parts):
                return Turn(role=_ROLES[role.lower()], content="\n".join(texts)), images
    raise InputError(f'message {number} should have a "role" of system, user or assistant, and text as its "content"')


def _image_in(part: Any) -> str | None:
    match part:
        case {"image_url": {"url": str(url)}} | {"image_url": str(url)}:
            return url
    return None


class Question(BaseModel):
    """A question with its reference answer. Its `id` is the MD5 of its text.

    `earlier_messages` are sent before it. `attachments` are the paths or URLs of images and PDFs that go with it.
    """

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
    earlier_messages: list[Turn] | None = addition(None)
    attachments: list[str] | None = addition(None)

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


class Attachment(NamedTuple):
    """An image or a PDF that a run has read and checked. Lanes ask for its bytes by their `digest`."""

    name: str
    media_type: str
    size: int
    digest: str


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
    earlier_messages: list[Turn] | None = None
    attachments: list[str] | None = None
    """Absolute paths, URLs or data URLs. A plan's question has `files` in their place."""
    files: tuple[Attachment, ...] = ()
    unknown: Unknown = field(default_factory=dict)
    script: "Script | None" = None
    """In a plan, a scenario takes the place of one question, and this has its turns."""

    @classmethod
    def of(cls, question: Question, question_id: str, template: str, *, finished: bool = True) -> Self:
        """A copy that shares nothing with the question."""
        rubric, dynamic_rubric = question.question_rubric, question.question_dynamic_rubric
        return cls(
            id=question_id,
            text=question.question,
            raw_answer=question.raw_answer,
            template=template,
            finished=finished,
            keywords=list(question.keywords) or None,
            few_shot_examples=question.few_shot_examples,
            rubric=Rubric.from_traits(rubric.traits) if rubric and rubric.traits else None,
            dynamic_rubric=DynamicRubric.from_traits(dynamic_rubric.traits)
            if dynamic_rubric and dynamic_rubric.traits
            else None,
            workspace_path=question.workspace_path,
            answer_notes=question.answer_notes,
            author=deepcopy(question.author),
            sources=deepcopy(question.sources),
            custom_metadata=deepcopy(question.custom_metadata or None),
            date_created=question.date_created,
            date_modified=question.date_modified,
            earlier_messages=deepcopy(question.earlier_messages or None),
            attachments=[seen_from(absolute("."), name) for name in question.attachments or ()] or None,
        )

    def as_question(self) -> Question:
        """A copy, which has another id if this one's is not the MD5 of its text."""
        same = {name: getattr(self, name) for name in Question.model_fields if hasattr(self, name)}
        named = {"question": self.text, "answer_template": self.template, "keywords": self.keywords or []}
        return Question(
            **deepcopy(same | named | {"question_rubric": self.rubric, "question_dynamic_rubric": self.dynamic_rubric})
        )

    @property
    def turns(self) -> "Iterable[StoredQuestion]":
        """What may be asked for it: a scenario's nodes, or else the question itself."""
        return self.script.questions.values() if self.script else (self,)

    @property
    def is_open_ended(self) -> bool:
        """Whether it has no right answer, so that only its rubric is scored."""
        return not self.template and not self.raw_answer

    @property
    def cells(self) -> dict[str, Any]:
        """What a prompt may name."""
        own = {name: cell for name, cell in (self.custom_metadata or {}).items() if key(name) != "question"}
        return {"question": self.text, "id": self.id, "keywords": self.keywords or []} | own

    @property
    def harmless_cells(self) -> dict[str, Any]:
        """What a function or an endpoint may know of it, as `metadata`."""
        return {name: cell for name, cell in self.cells.items() if name != "question" and not gives_away(name)}

    @property
    def with_options(self) -> str:
        """The text that lists its options. After "Are you sure?", that is an earlier turn's."""
        earlier = (turn["content"] for turn in reversed(self.earlier_messages or ()) if turn["role"] == "user")
        return next(filter(choices_in, [self.text, *earlier]), self.text) if self.earlier_messages else self.text

    @property
    def conversation(self) -> str:
        """The question as a judge is shown it."""
        turns = [f"{turn['role'].capitalize()}: {turn['content']}" for turn in self.earlier_messages or ()]
        return "\n\n".join([*turns, f"User: {self.text}"]) if turns else self.text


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
    scenarios: "list[ScenarioDefinition | dict[str, Any]] | None" = field(default=None, repr=False)
    """Those of a file stay as they were read. `karenina.storage.scenarios` parses them."""
    unknown: Unknown = field(default_factory=dict, repr=False)
    folder: str | None = field(default=None, compare=False)
    """That of the checkpoint that it was read from, outside which its attachments may not reach unasked."""


def question_id(text: str, beside: str = "") -> str:
    """The id of a question that was given none. `beside` is what else tells it from those with the same text."""
    return f"urn:uuid:question-{text.lower().translate(_SLUG)[:50]}-{md5_hex(text + beside)[:8]}"


class IdMaker:
    """Gives questions their ids, with `-1`, `-2`... after one that is taken."""

    def __init__(self) -> None:
        # Counting from 1 each time would make n copies of one text cost n squared.
        self._last_suffix: dict[str, int] = {}

    def unused(self, text: str, taken: Container[str], beside: str = "") -> str:
        plain = question_id(text, beside)
        if plain not in taken:
            return plain
        suffix = self._last_suffix.get(plain, 1)
        while f"{plain}-{suffix}" in taken:
            suffix += 1
        self._last_suffix[plain] = suffix
        return f"{plain}-{suffix}"
