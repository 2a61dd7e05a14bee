"""What one judge has before it."""

from dataclasses import dataclass
from functools import cached_property

from karenina.grading.judge import Judge
from karenina.grading.subject import Subject
from karenina.grading.templates import Template
from karenina.grading.time_limit import UserCode
from karenina.schemas.checkpoint import Entry
from karenina.schemas.run.answer import Answer
from karenina.schemas.traces import final_message, without_reasoning
from karenina.schemas.verification.config import VerificationConfig
from karenina.schemas.verification.judging import PromptConfig


@dataclass(frozen=True)
class Case:
    subject: Subject
    answer: Answer
    template: Template | None
    """None if only the rubric is scored."""
    judge: Judge
    user_code: UserCode

    @property
    def question(self) -> Entry:
        return self.subject.question

    @property
    def config(self) -> VerificationConfig:
        return self.subject.setup.config

    @property
    def prompts(self) -> PromptConfig:
        return self.subject.setup.prompts

    @cached_property
    def trace(self) -> str:
        """All that the answerer said and did, less its reasoning."""
        return without_reasoning(self.answer.trace, self.answer.messages)

    def response(self, *, whole: bool) -> str:
        """The trace, or only its final message. Raises NoFinalMessageError."""
        return self.trace if whole else final_message(self.answer.trace, self.answer.messages)
