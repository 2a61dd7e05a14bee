"""What one judge has before it."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from karenina.adapters.model import Model
from karenina.grading.agentic.staffing import parses_workspace
from karenina.grading.exam import Exam
from karenina.grading.judge import Judge
from karenina.grading.subject import Subject
from karenina.grading.templates import Template
from karenina.grading.time_limit import UserCode
from karenina.schemas.checkpoint import Entry
from karenina.schemas.run.answer import Answer
from karenina.schemas.traces import NoFinalMessageError, final_message, without_headers, without_reasoning
from karenina.schemas.verification.config import VerificationConfig
from karenina.schemas.verification.judging import PromptConfig
from karenina.schemas.verification.result import VerificationResult


@dataclass(frozen=True)
class Case:
    subject: Subject
    answer: Answer
    template: Template | None
    """None if only the rubric is scored."""
    judge: Judge
    user_code: UserCode
    stand_ins: Sequence[Model] = ()
    """The models that agentic traits name in place of the judge."""
    exam: Exam | None = None
    """None in a run without a judge."""
    earlier: VerificationResult | None = None
    """The row that is being regraded, if the same judge gave it a verdict."""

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

    @cached_property
    def checked_text(self) -> str:
        """The trace as code checks it. With our headers in it, a check for "A" would pass the reply "B"."""
        return without_headers(self.trace)

    @cached_property
    def final_message(self) -> str | None:
        try:
            return self.response(whole=False)
        except NoFinalMessageError:
            return None

    @property
    def has_workspace(self) -> bool:
        """A replayed answer has none, and nor has one from an earlier run."""
        return self.subject.workspace is not None and self.answer.files is not None

    @property
    def parses_workspace(self) -> bool:
        return parses_workspace(self.config)

    def final_files(self) -> AbstractAsyncContextManager[Path | None]:
        """A fresh copy of the workspace as the answerer left it, so that no judge can alter what another sees."""
        workspace, changes = self.subject.workspace, self.answer.files
        return workspace.copy(changes) if workspace and changes is not None else nullcontext()

    def response(self, *, whole: bool) -> str:
        """The trace, or only its final message. Raises NoFinalMessageError."""
        return self.trace if whole else final_message(self.answer.trace, self.answer.messages)
