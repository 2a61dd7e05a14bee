"""What a caller asks for: a job, the prior results that it may extend, and whether its models can take its inputs."""

import hashlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

from pydantic import ValidationError

from karenina.encoding import to_json
from karenina.exceptions import InputError
from karenina.interfaces import APPS, RECORDED
from karenina.models.providers import is_claude, provider_of
from karenina.schemas.columns import columns_in, find_column, instead, lack_of
from karenina.schemas.config.functions import LiveFunction, find_function
from karenina.schemas.config.models import ModelConfig
from karenina.schemas.entities.question import BenchmarkData, StoredQuestion
from karenina.schemas.entities.rubric import Rubric
from karenina.schemas.results import FailureGroup, Outcome
from karenina.schemas.run import Answer, EarlyStop, ExtensionKind
from karenina.schemas.setup import RunModel, Setup, changed_items, is_cut_off, item_names
from karenina.schemas.usage import check_counts
from karenina.schemas.validation import describe, some_of
from karenina.schemas.verification.config import VerificationConfig
from karenina.schemas.verification.model_identity import ModelIdentity
from karenina.schemas.verification.result_components import TaskKey, VerificationResult
from karenina.storage.attachments import AttachmentStore

# The rows of an earlier run. Only a few facts of each stay in memory.
T = TypeVar("T")

_VISIBLE_CHECKS = {"abstention_enabled", "sufficiency_enabled", "deep_judgment_mode"}


class PriorRow(NamedTuple):
    key: TaskKey
    answerer: ModelIdentity
    judge: ModelIdentity
    run_name: str | None
    question_text: str
    template_id: str
    fingerprints: dict[str, str]
    """Empty in a row of biocypher/karenina."""
    checks: frozenset[str]
    """The settings that it shows to have been on."""
    has_verdict: bool
    outcome: Outcome
    answer_digest: int
    """0 if it holds no answer."""
    lost_its_answer: bool
    is_cut_off: bool
    timestamp: str
    has_readings: bool
    traits: frozenset[str]
    """The names of those that it has a score for, or has skipped."""

    @property
    def numbered_key(self) -> TaskKey:
        """The key, with a run's only replicate as the first."""
        return self.key._replace(replicate=self.key.replicate or 1)


@dataclass(frozen=True)
class Prior:
    """What an extension starts from. Each call of `rows` goes through them again. `source` names them in messages."""

    kind: ExtensionKind
    rows: Callable[[], Iterable[VerificationResult]]
    source: str = "prior_results"
    rereads: bool = False
    """Whether a regrade asks the judges afresh."""
    early_stop: EarlyStop | None = None

    @cached_property
    def summaries(self) -> list[PriorRow]:
        shared: dict[object, object] = {}
        found: list[PriorRow] = []
        try:
            for row in self.rows():
                _check_usage(row, f"{self.source}, row {len(found) + 1}")
                found.append(_prior_row(row, shared))
        except ValidationError as error:
            raise InputError(describe(error, VerificationResult, f"{self.source}, row {len(found) + 1}")) from None
        return found

    @cached_property
    def fan_out(self) -> int:
        return max((row.key.replicate or 1 for row in self.summaries), default=1)

    @cached_property
    def fingerprint(self) -> str:
        digest = hashlib.blake2b((self.kind + " afresh" * self.rereads).encode(), digest_size=8)
        for row in self.summaries:
            digest.update(to_json([*row.numbered_key, row.answer_digest, row.outcome, sorted(row.traits)]))
        return digest.hexdigest()

    def changed_checks(self, setup: Setup) -> tuple[set[str], set[str]]:
        """The settings of the verdicts that differ from the rows', and those of them that are off now."""
        now, changed, before = item_names(setup.checks.split()), set[str](), set[str]()
        for marks in {row.fingerprints["checks"] for row in self.summaries if "checks" in row.fingerprints}:
            changed.update(changed_items(marks, setup.checks))
            before |= item_names(marks.split())
        # Rows of biocypher/karenina have no fingerprints, but show which checks were made.
        if unmarked := [row.checks for row in self.summaries if not row.fingerprints and row.answer_digest]:
            before |= (shown := set[str]().union(*unmarked))
            changed |= shown ^ (now & _VISIBLE_CHECKS)
        return changed, before - now

    def as_part_of(self, run_name: str, replicates: int) -> Iterator[VerificationResult]:
        """The rows under the new run's name. A run's only replicate becomes the first of several."""
        for row in self.rows():
            replicate = row.metadata.replicate or (1 if replicates > 1 else None)
            about = row.metadata.model_copy(update={"run_name": run_name, "replicate": replicate})
            yield row.model_copy(update={"metadata": about})


def _check_usage(row: VerificationResult, place: str) -> None:
    try:
        check_counts(*((row.template and row.template.usage_metadata) or {}).values())
    except ValueError as error:
        raise InputError(f"{place}: {error}") from None


def _prior_row(row: VerificationResult, shared: dict[Any, Any]) -> PriorRow:
    def once(value: T, key: object = None) -> T:
        """One object for all the rows that have the same value."""
        found: T = shared.setdefault(value if key is None else key, value)
        return found

    about, answer, marks = row.metadata, Answer.from_row(row, bought=False), row.fingerprints or {}
    failed_early = about.failure and about.failure.group in (FailureGroup.RETRY_EXHAUSTED, FailureGroup.SYSTEM)
    question, answerer, judge, replicate = row.task_key
    return PriorRow(
        key=TaskKey(once(question), once(answerer), once(judge), replicate),
        answerer=once(about.answering),
        judge=once(about.parsing),
        run_name=once(about.run_name),
        question_text=once(about.question_text),
        template_id=once(about.template_id),
        fingerprints=once({name: once(mark) for name, mark in marks.items()}, tuple(marks.values())),
        checks=once(frozenset(_checks(row))),
        has_verdict=bool(row.template and row.template.template_verification_performed),
        outcome=row.outcome,
        answer_digest=answer.digest if answer else 0,
        lost_its_answer=not answer and not failed_early,
        is_cut_off=is_cut_off(row),
        timestamp=once(about.timestamp),
        has_readings=bool(row.readings or row.decided_by),
        traits=once(frozenset(_traits(row))),
    )


def _checks(row: VerificationResult) -> Iterator[str]:
    if row.template and row.template.abstention_check_performed:
        yield "abstention_enabled"
    if row.template and row.template.sufficiency_check_performed:
        yield "sufficiency_enabled"
    if row.deep_judgment and row.deep_judgment.deep_judgment_performed:
        yield "deep_judgment_mode"


def _traits(row: VerificationResult) -> Iterator[str]:
    if row.rubric:
        # A trait with several values has one key for each, such as "style.tone".
        yield from (name.partition(".")[0] for name in row.rubric.get_all_trait_scores())
        yield from row.rubric.dynamic_rubric_skipped_traits or ()


BatchMode: TypeAlias = Literal["wait", "no_wait", "cancel"]
"""What a run does about its batches: it waits for them, leaves them running, or ends them and sends no more."""


@dataclass(frozen=True, kw_only=True)
class Job:
    """What the command line and the Python API ask of the driver."""

    checkpoint: BenchmarkData
    config: VerificationConfig
    benchmark_path: str | None = None
    question_ids: Sequence[str] | None = None
    """None is every finished question, or all those of a resumed run."""
    table_options: dict[str, Any] | None = None
    """How the benchmark was read from a sheet, which a resume must repeat."""
    attachments: AttachmentStore = field(default_factory=AttachmentStore)
    reruns_edited: bool = False
    """Whether a function or endpoint that has changed is asked again, while the other answerers' rows stay."""
    run_name: str | None = None
    output: str | None = None
    journal: str | None = None
    """What a saved run's sidecars are named after. None is the output, or without one a temporary folder."""
    is_progressive: bool = False
    """Pending rows are no error and are exported, and repeating the finished run does nothing."""
    resumes: bool = False
    """The journal's state says which triples there are, and the journal holds their replayed and manual answers."""
    overwrite: bool = False
    workspace_root: str | None = None
    """None is the saved run's, or else the benchmark's folder."""
    retries_agents: bool = False
    """Whether an agent's timeout, or an answer that no judge could read, is left pending for the next resume."""
    batches: BatchMode = "wait"
    keeps_journal: bool = False
    exports_partial: bool = True
    prior: Prior | None = None
    exported_rubric: Rubric | None = None
    done_elsewhere: frozenset[TaskKey] = frozenset()
    rows_elsewhere: Sequence[VerificationResult] = ()
    """What the caller's own sinks hold: triples to skip, and rows whose answers their other judges must grade."""


_LARGEST_IMAGE_FOR_ANTHROPIC = 7_500_000
_ASK_FOR_MESSAGES = {"function": "Give it a parameter named messages", "http": 'Put "{messages}" in its "http_body"'}


def with_functions(config: VerificationConfig) -> VerificationConfig:
    """The config with each function's code as it is now."""
    return config.model_copy(update={"answering_models": list(map(with_function, config.answering_models))})


def with_function(model: ModelConfig) -> ModelConfig:
    if model.interface != "function":
        return model
    function = model.function
    if not isinstance(function, LiveFunction):
        if model.function_digest and not model.function_folder:  # A state does not hold a callable.
            return model
        function = find_function(model.model_name, model.function_folder)
    facts = {"function_digest": function.digest, "function_takes": function.takes}
    return model.model_copy(update=facts | {"function": function, "function_folder": getattr(function, "folder", None)})


def input_problems(
    setup: Setup, questions: Collection[StoredQuestion], all_questions: Collection[StoredQuestion]
) -> Iterator[str]:
    """A column counts if any of the benchmark's questions has it, since a blank cell is not kept."""
    for model in (model for model in setup.models if model.answers):
        if model.config.named_columns:
            yield from _column_problems(model.config, dict.fromkeys(name for q in all_questions for name in q.cells))
        template = model.config.prompt_template
        if template and not columns_in(template) and not all(question.files for question in questions):
            yield f"the prompt {template!r:.60} names no column. Put {{question}} where the question goes."
        if model.config.interface not in RECORDED:
            yield from _unsendable(model, questions)


def _column_problems(model: ModelConfig, columns: Collection[str]) -> Iterator[str]:
    for name in (name for name in model.named_columns if find_column(columns, name) is None):
        if name == model.response_column:
            yield f'--response-column: the sheet has no column "{name}" with anything in it. {instead(name, columns)}'
        else:
            is_in_prompt = name in columns_in(model.prompt_template or "")
            yield lack_of(name, columns, "the prompt" if is_in_prompt else f'the "http_body" of "{model.id}"')


def _unsendable(model: RunModel, questions: Collection[StoredQuestion]) -> Iterator[str]:
    config, files = model.config, [file for question in questions for file in question.files]
    if config.is_agent and (files or any(map(_has_turns, questions))):
        yield f"{model} is an agent, which takes one question as text, with no earlier turns, images or PDFs."
    if files and config.interface in APPS and not config.takes("messages"):
        yield f"{model} would never see the images and PDFs. {_ASK_FOR_MESSAGES[config.interface]}, which hold them."
    images = (file for file in files if file.media_type.startswith("image/"))
    if (is_claude(config) or provider_of(config) == "anthropic") and (
        large := dict.fromkeys(file.name for file in images if file.size > _LARGEST_IMAGE_FOR_ANTHROPIC)
    ):
        yield f"{model} takes images of up to {_LARGEST_IMAGE_FOR_ANTHROPIC / 1e6} MB. Shrink {some_of(large)}."


def _has_turns(question: StoredQuestion) -> bool:
    return any(turn["role"] != "system" for turn in question.earlier_messages or ())


def input_warnings(setup: Setup, questions: Collection[StoredQuestion]) -> Iterator[str]:
    for model in (model for model in setup.answerers if model.config.interface in APPS):
        if not model.config.takes("messages") and (setup.has_scenarios or any(q.earlier_messages for q in questions)):
            yield f"{model} sees only each chat's last message. {_ASK_FOR_MESSAGES[model.config.interface]} for all."
        if setup.config.max_cost is not None:
            yield f"what {model} spends by itself is not counted towards max_cost"
