"""Questions as users hand them to a benchmark, and as it hands them back."""

from datetime import datetime
from typing import Annotated, Any

from pydantic import AfterValidator, AliasChoices, BaseModel, ConfigDict, Field, computed_field, model_validator

from karenina.schemas.entities.rubric import DynamicRubric, Rubric
from karenina.schemas.entities.traits import NonEmpty
from karenina.schemas.text import md5_hex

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
