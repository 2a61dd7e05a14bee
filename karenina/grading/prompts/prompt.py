"""What a judge is sent."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

from karenina.schemas.verification.judging import JudgeTask


@dataclass(frozen=True, slots=True)
class Wording:
    """A paragraph of our own instructions. A user may replace the one that has a `task`.

    Readings are remembered under `key` in place of the text, so that it can be reworded without buying them again.
    Before you reword one whose key is its text, move that text to `first_wordings` and give it as the key.
    """

    text: str
    key: str
    task: JudgeTask | None = None

    @classmethod
    def of(cls, task: JudgeTask, text: str, key: str | None = None) -> Self:
        return cls(text, key or text, task)


@dataclass(frozen=True, slots=True)
class Prompt:
    """The `paragraphs` are the same for every row, so servers can cache them. `material` is this row's."""

    paragraphs: tuple[str | Wording, ...]
    material: str
    longest_reply: int | None = None
    """In characters, where a faithful reply is much shorter than the material allows for."""

    @classmethod
    def of(cls, paragraphs: Iterable[str | Wording | None], material: Iterable[str | None]) -> Self:
        """Leaves out the parts that are None."""
        return cls(tuple(filter(None, paragraphs)), "\n\n".join(filter(None, material)))

    def instructions(self, replacements: Mapping[JudgeTask, str], *, for_key: bool = False) -> str:
        def text_of(part: str | Wording) -> str:
            if isinstance(part, str):
                return part
            return (part.task and replacements.get(part.task)) or (part.key if for_key else part.text)

        return "\n\n".join(filter(None, map(text_of, self.paragraphs)))
