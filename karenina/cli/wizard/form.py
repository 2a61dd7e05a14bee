"""The answers so far, which begin as what the flags, the preset and `defaults.json` say."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from karenina.cli import editing
from karenina.cli.job import DEFAULT_RUN_NAME
from karenina.cli.options import Models, RunOptions
from karenina.cli.selection import select_questions
from karenina.cli.settings.config import with_flags, with_recorded
from karenina.cli.settings.models import CANNOT_JUDGE, ROLES, Settings
from karenina.cli.terminal import warn
from karenina.driver.engines import cluster_address, with_cluster_defaults
from karenina.driver.job import Job
from karenina.exceptions import InputError, KareninaError
from karenina.schemas import VerificationConfig
from karenina.schemas.checkpoint import Checkpoint, Entry
from karenina.storage.checkpoint import load_checkpoint
from karenina.storage.presets import read_preset_config
from karenina.storage.project import DEFAULTS, Defaults, load_defaults


@dataclass
class Form:
    benchmark: str
    checkpoint: Checkpoint
    defaults: Defaults
    offered: list[Entry]
    """The finished questions that --question-ids leaves."""
    chosen: list[Entry]
    config: VerificationConfig
    options: RunOptions
    is_advanced: bool

    @property
    def is_on_cluster(self) -> bool:
        return cluster_address(self.config) is not None

    @property
    def needs_keys(self) -> bool:
        """False where the run may do without a key from this machine."""
        return not (self.options.feedback.dry_run or self.is_on_cluster or self.options.recorded.replay)

    def edit(self, name: str, label: str, check: Callable[[VerificationConfig], object] = lambda _: None) -> None:
        self.config = editing.edit(self.config, name, label, check)

    def trait_names(self) -> list[str]:
        own = (rubric for entry in self.chosen for rubric in (entry.rubric, entry.dynamic_rubric))
        rubrics = filter(None, (self.checkpoint.global_rubric, self.checkpoint.global_dynamic_rubric, *own))
        return list(dict.fromkeys(name for rubric in rubrics for name in rubric.get_trait_names()))

    def job(self) -> Job:
        return Job(
            checkpoint=self.checkpoint,
            config=self.config,
            benchmark_path=self.benchmark,
            question_ids=[entry.id for entry in self.chosen],
            run_name=self.options.saving.run_name or DEFAULT_RUN_NAME,
            workspace_root=self.options.workspaces.workspace_root,
        )


def first_form(benchmark: str, options: RunOptions, *, is_advanced: bool) -> Form:
    checkpoint = load_checkpoint(benchmark)
    ids = select_questions(checkpoint, replace(options.selection, questions=None))
    entries = checkpoint.entries
    offered = [entries[name] for name in ids] if ids else [entry for entry in entries.values() if entry.finished]
    if not offered:
        raise InputError("no finished templates found, so there is nothing to run. Mark questions as finished.")
    defaults = _defaults()
    config = with_recorded(_first_config(options, defaults), replace(options.recorded, manual_traces=None))
    return Form(benchmark, checkpoint, defaults, offered, offered, with_cluster_defaults(config), options, is_advanced)


def _defaults() -> Defaults:
    try:
        return load_defaults()
    except KareninaError as error:
        # The name is common enough to be another program's.
        warn(f"{error.message}\nThe wizard goes on without {DEFAULTS}.")
        return Defaults()


def _first_config(options: RunOptions, defaults: Defaults) -> VerificationConfig:
    models = options.models
    source, settings = read_preset_config(models.preset) if models.preset else ("the defaults", {})
    for role in ROLES:
        if not settings.get(f"{role}_models"):
            settings[f"{role}_models"] = [_suggested(role, models, defaults)]
    if options.recorded.manual_traces and not (models.interface or models.preset):
        settings["answering_models"] = [{"interface": "manual"}]
    return with_flags(settings, options, f"{source} with the options given")


def _suggested(role: str, models: Models, defaults: Defaults) -> Settings:
    interface: str = defaults.default_interface
    if models.interface and models.interface not in CANNOT_JUDGE:
        interface = models.interface
    elif getattr(models, f"{role}_provider"):
        interface = "langchain"
    elif getattr(models, f"{role}_base_url") and interface == "langchain":
        interface = "openai_endpoint"
    return {
        "id": f"{role}-1",
        "model_name": defaults.default_model,
        "interface": interface,
        "model_provider": (defaults.default_provider or "openai") if interface.startswith("langchain") else None,
        "endpoint_base_url": defaults.default_endpoint_base_url if interface == "openai_endpoint" else None,
    }
