"""All that was asked of `karenina verify`."""

from dataclasses import dataclass, fields

from karenina.cli.groups import Group
from karenina.cli.options import Asking, Reporting, Saving, Selection
from karenina.cli.selection import select_questions
from karenina.cli.settings import Choices
from karenina.driver.job import Job
from karenina.schemas import VerificationConfig
from karenina.schemas.checkpoint import Checkpoint

DEFAULT_RUN_NAME = "cli-verification"


@dataclass(frozen=True)
class Request:
    asking: Asking
    choices: Choices
    selection: Selection
    saving: Saving
    reporting: Reporting

    def job(self, benchmark: str, checkpoint: Checkpoint, config: VerificationConfig) -> Job:
        """The new run, still without its output."""
        return Job(
            checkpoint=checkpoint,
            config=config,
            benchmark_path=benchmark,
            question_ids=select_questions(checkpoint, self.selection),
            run_name=self.saving.run_name or DEFAULT_RUN_NAME,
            workspace_root=self.choices.workspaces.workspace_root,
        )

    def beyond_preset(self) -> list[str]:
        """The options that no preset holds, as they are typed."""
        root = self.choices.workspaces.workspace_root
        groups = (self.selection, self.choices.recorded, self.saving, self.reporting)
        return [word for group in groups for word in _words(group)] + (["--workspace-root", root] if root else [])


def _words(group: Group) -> list[str]:
    flags = {item.name: item.metadata["flag"] for item in fields(group)}
    typed = ([flags[name]] if value is True else [flags[name], value] for name, value in group.given().items())
    return [word for words in typed for word in words]
