"""One question put to one answerer, once."""

import time
from dataclasses import dataclass, field
from functools import cached_property

from karenina.schemas.checkpoint import Entry
from karenina.schemas.config.few_shot import Example
from karenina.schemas.messages import Message
from karenina.schemas.run.manifest import Place, UnitKey
from karenina.schemas.run.setup import Seat, Setup
from karenina.workspaces.copies import Workspace


@dataclass(frozen=True)
class Subject:
    setup: Setup
    question: Entry
    place: Place
    fingerprint: str = ""
    """The question's."""
    workspace: Workspace | None = None
    started: float = field(default_factory=time.time)

    @property
    def answerer(self) -> Seat:
        return self.setup.answerers[self.place.answerer]

    @property
    def key(self) -> UnitKey:
        return self.question.id, self.answerer.identity.canonical_key, self.place.replicate

    @cached_property
    def examples(self) -> list[Example]:
        few_shot = self.setup.config.few_shot_config
        return few_shot.resolve_examples(self.question.id, self.question.few_shot_examples) if few_shot else []

    @cached_property
    def prompt(self) -> list[Message]:
        """What the answerer is sent."""
        system = "\n\n".join(filter(None, [self.answerer.model.system_prompt, self.setup.prompts.generation]))
        shots = "".join(f"Question: {shot['question']}\nAnswer: {shot['answer']}\n\n" for shot in self.examples)
        question = f"{shots}Question: {self.question.text}\nAnswer:" if shots else self.question.text
        return [Message.system(system), Message.user(question)]
