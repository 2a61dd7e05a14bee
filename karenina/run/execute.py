"""Running a plan to its end, and finishing: the export, and what becomes of the journal."""

import asyncio
import math
import os
import pickle
import signal
import threading
import time
from collections.abc import Callable, Coroutine, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from karenina import files
from karenina.engine import start_ray
from karenina.engine.coordinator import CoordinatorSetup, DispatchRules
from karenina.engine.messages import PackedQuestion, Status
from karenina.engine.supervisor import Supervisor
from karenina.exceptions import InputError, StorageError
from karenina.files import patiently
from karenina.models.providers import find_key, http_headers
from karenina.run.job import Job
from karenina.run.plan import Plan
from karenina.run.preflight import Backlog
from karenina.run.resume import Takeover
from karenina.run.workspaces import Capture, Workspaces
from karenina.schemas.config import ModelConfig
from karenina.schemas.config.functions import LiveFunction
from karenina.schemas.verification.config import WORKERS_VARIABLE, VerificationConfig
from karenina.storage.index import JournalReader, Tally
from karenina.storage.journal import Claim, config_of
from karenina.storage.logs import TAKEN_OVER, Lease
from karenina.storage.saved_run import export, status_at

if TYPE_CHECKING:
    from karenina.engine.supervisor import Engine
    from karenina.run.unit import Verification


# Below this, starting Ray takes longer than a second core saves.
RAY_FROM_TRIPLES = 1000

EngineName = Literal["ray", "inline"]


def cluster_address(config: VerificationConfig) -> str | None:
    address = config.ray_address or os.environ.get("RAY_ADDRESS", "").strip()
    return address if address not in ("", "local") and config.engine != "inline" else None


def choose_engine(config: VerificationConfig, triples: int) -> EngineName:
    if config.engine != "auto":
        return config.engine
    # A callable may hold what cannot go to another process, such as a connection or a model on a GPU.
    has_callable = any(isinstance(model.function, LiveFunction) for model in config.answering_models)
    is_large = config.async_enabled and triples >= RAY_FROM_TRIPLES and not has_callable
    return "ray" if is_large or cluster_address(config) else "inline"


def workers_of(config: VerificationConfig) -> int | Literal["auto"]:
    return config.async_max_workers if config.async_enabled else 1


def with_cluster_defaults(config: VerificationConfig) -> VerificationConfig:
    """The config with workers `auto` on a cluster, unless the user chose. Two would leave it idle."""
    is_chosen = "async_max_workers" in config.model_fields_set or os.environ.get(WORKERS_VARIABLE)
    return (
        config.model_copy(update={"async_max_workers": "auto"}) if cluster_address(config) and not is_chosen else config
    )


@contextmanager
def open_engine(name: EngineName, plan: Plan, backlog: Backlog, work: CoordinatorSetup) -> Iterator["Engine"]:
    handler = _lanes_handler(plan, backlog)
    if name == "inline":
        from karenina.engine.supervisor import InlineEngine

        yield InlineEngine(work, handler)
        return
    _check_callables(plan)
    with _on_ray(cluster_address(plan.setup.config)):
        from karenina.engine.on_ray import RayEngine

        with RayEngine(work, handler) as engine:
            yield engine


def _check_callables(plan: Plan) -> None:
    for model in plan.setup.answerers:
        try:
            pickle.dumps(model.config.function)
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            fix = 'Put it in a file and name it as "app.py:answer", or use the engine "inline"'
            raise InputError(f"{model} cannot be sent to Ray ({error}). {fix}.") from None


def _on_ray(address: str | None) -> AbstractContextManager[None]:
    if start_ray.is_running():
        return start_ray.checked()
    return start_ray.joined(address) if address else start_ray.local_ray()


def work_of(plan: Plan, backlog: Backlog, reader: JournalReader, inputs: dict[int | str, Path]) -> CoordinatorSetup:
    from karenina.run.unit import Verification

    config, limits = plan.setup.config, plan.setup.config.answerer_concurrency_limits
    workers, pools = workers_of(config), plan.setup.pools
    rules = DispatchRules(
        workers=1 if workers == "auto" else workers,
        per_answerer=[
            limits.get(model.id) if isinstance(limits, dict) else limits for model in config.answering_models
        ],
        max_requeues=config.max_requeue_count,
        interleave=config.task_ordering in ("auto", "distribute_answerers")
        # In any other order, an answerer that is held back would fill every worker.
        or any(pool.max_concurrency or pool.is_paced for pool in pools),
    )
    # Ray may spill the coordinator's arguments to disk, so they hold the config as stored, without keys.
    setup = replace(plan.setup, config=config_of(plan.state, reader.journal.state_location))
    marks = plan.state.questions
    questions = {index: PackedQuestion.of(entry, str(marks[entry.id])) for index, entry in backlog.questions.items()}
    return CoordinatorSetup(
        Verification(setup),
        questions,
        backlog.units,
        rules,
        reader.journal,
        plan.state,
        reader.index,
        inputs,
        reader.tally.dollars,
    )


def _lanes_handler(plan: Plan, backlog: Backlog) -> "Verification":
    from karenina.run.unit import Verification

    def lean(model: ModelConfig) -> ModelConfig:
        return model.model_copy(update={"manual_traces": None, "http_headers": http_headers(model) or None})

    # Lanes get their replayed and manual answers one at a time, from the journal.
    config = plan.setup.config
    unneeded = dict.fromkeys(["replay_store", "skip_triples", "db_config"])
    config = config.model_copy(update=unneeded | {"answering_models": list(map(lean, config.answering_models))})
    keys = {each.number: find_key(each.config) for each in plan.setup.models}
    return Verification(
        replace(plan.setup, config=config, search_key=os.environ.get("TAVILY_API_KEY")), keys, sorted(+backlog.calls)
    )


T = TypeVar("T")


@dataclass(frozen=True)
class Ending:
    """How a run stopped. `problems` are why it did not try every triple: one for each cause."""

    signal: int | None = None
    problems: list[str] = field(default_factory=list)
    timed_out: bool = False
    storage_failed: bool = False
    nodes: dict[str, int] = field(default_factory=dict)
    """The rows that each node sent."""
    dropped: int = 0
    """The calls that were given up in flight, which a provider may still bill."""


@dataclass(frozen=True)
class Run:
    """A plan that is checked, claimed and journalled. `open_run` makes one."""

    job: Job
    plan: Plan
    backlog: Backlog
    reader: JournalReader
    claim: Claim
    workspaces: Workspaces
    capture: Capture | None
    takeover: Takeover

    @property
    def tally(self) -> Tally:
        return self.reader.tally

    @property
    def engine(self) -> EngineName:
        return choose_engine(self.job.config, self.backlog.triples)

    def execute(
        self,
        on_row: Callable[[bytes], None] | None = None,
        on_progress: Callable[[Status], None] = lambda _: None,
        on_waiting: Callable[[int], None] | None = None,
    ) -> Ending:
        """Work through the backlog. `on_row` gets each new final row, once it is durable.

        With `on_waiting`, Ctrl+C waits for the calls in flight. It is told how many there are, once.
        """
        if not self.backlog.units:
            return Ending()
        if self.tally.dollars >= (self.plan.setup.config.max_cost or math.inf):
            return Ending(problems=[self._over_budget()])

        interrupts, workers = Interrupts(may_wait=on_waiting is not None), workers_of(self.job.config)

        def on_status(status: Status) -> None:
            nonlocal on_waiting
            self.reader.read_up_to(status.answers_end, status.rows_end, partial(self._on_final, on_row))
            if on_waiting and interrupts.is_waiting and status.in_flight:
                on_waiting(status.in_flight)
                on_waiting = None
            on_progress(status)

        first_lanes = min(len(self.backlog.units), 2 if workers == "auto" else workers)
        inputs = dict[int | str, Path](
            [*self.workspaces.archives(self.backlog).items(), *self.job.attachments.paths.items()]
        )
        work = work_of(self.plan, self.backlog, self.reader, inputs)
        # Caught twice, because starting Ray replaces the handlers.
        with interrupts.caught(), open_engine(self.engine, self.plan, self.backlog, work) as engine:
            deadline = time.monotonic() + (self.job.config.batch_timeout_seconds or math.inf)

            def must_leave() -> bool:
                return self.claim.is_lost or time.monotonic() > deadline

            def should_halt() -> bool:
                return bool(interrupts.signal) or must_leave()

            def should_wait() -> bool:
                return interrupts.is_waiting and not must_leave()

            with interrupts.caught():
                status = _block_on(Supervisor(engine, on_status, should_halt, should_wait).run(first_lanes))
            timed_out = time.monotonic() > deadline
        if self.claim.is_lost:
            self.claim.check()
        return self._ending(status, interrupts.signal, timed_out=timed_out)

    def _on_final(self, on_row: Callable[[bytes], None] | None, triple: int, line: bytes) -> None:
        if self.capture:
            self.capture.on_row(triple)
        if on_row:
            on_row(line)

    def _ending(self, status: Status, signal: int | None, *, timed_out: bool) -> Ending:
        problems = [
            f"{self.plan.setup.models[model]} was stopped: {reason}" for model, reason in status.stopped.items()
        ]
        if not self.tally.pending:
            return Ending(signal, nodes=status.nodes)
        problems += filter(None, [status.storage_error, self._over_budget() if status.over_budget else None])
        # A lane that did not answer in time still shows its calls as in flight.
        dropped = max(status.dropped, status.in_flight)
        return Ending(signal, problems, timed_out, bool(status.storage_error), status.nodes, dropped)

    def _over_budget(self) -> str:
        about = "about " if self.tally.has_estimates else ""
        spent = f"{about}${self.tally.dollars:,.4f} of ${self.plan.setup.config.max_cost:,g}"
        return f"the budget is spent: {spent}. To go on, resume with a higher --max-cost (in Python, max_cost)."

    def has_lost_journal(self, problems: Sequence[str]) -> bool:
        """Whether what the run saved has since been deleted or moved. `problems` are why it stopped."""
        journal, index = self.reader.journal, self.reader.index
        if not journal.is_remote:
            if rows := journal.rows.size():
                return rows < index.rows_end
            is_short = index.rows_end > 0 or journal.answers.size() < index.answers_end
            return is_short or not files.exists(journal.state_location)
        # Only a store that has just answered is asked, as one that is down would keep the message waiting.
        with suppress(StorageError):
            return any(TAKEN_OVER in problem for problem in problems) and not files.exists(journal.state_location)
        return False

    def discard_if_worthless(self) -> bool:
        """Drop a journal that holds nothing to resume. Returns whether it did."""
        # Scripts resume a progressive or a resumed run by the name of its state, however little it got done.
        is_expected = self.job.is_progressive or self.job.resumes
        tally = self.tally
        if is_expected or tally.done or tally.answers_bought or any(spend.calls for spend in tally.spend):
            return False
        try:
            self.claim.check()
            self.reader.journal.delete()
        except StorageError:
            return False
        return True

    def open_triples(self) -> Iterator[int]:
        return (triple for unit in self.backlog.units for triple in self.reader.index.open_triples(unit).values())

    def lines(self) -> Iterator[bytes]:
        """The run's rows, in plan order."""
        return self.reader.all_lines(self.plan.order)

    def _exports_partial(self, output: str) -> bool:
        if not (self.job.is_progressive and self.job.exports_partial):
            return False
        if not self.job.overwrite:
            return True
        # What --overwrite is to replace is kept nowhere else, so a finished export waits for a finished run.
        return bool(self.tally.done) and (not files.size(output) or status_at(output, self.plan).says_incomplete)

    def finish(self, ending: Ending) -> bool:
        """Export a run that is complete or progressive, and say if it was. Only a complete one gives up its journal."""
        job, output = self.job, None if ending.storage_failed else self.job.output
        if self.capture and not ending.storage_failed:
            self._while_claimed(self.capture.finish)
        if not self.tally.pending:
            self.workspaces.write_back()
        elif output and not self._while_claimed(partial(self._exports_partial, output)):
            output = None
        if output:
            self._while_claimed(
                partial(export, self.plan, self.reader, output, job.exported_rubric, overwrite=job.overwrite)
            )
        if not self.tally.pending and not self.job.keeps_journal:
            self._while_claimed(self.reader.journal.delete)
        return bool(output)

    def _while_claimed(self, step: Callable[[], T]) -> T:
        def checked() -> T:
            self.claim.check()
            return step()

        return patiently(checked) if isinstance(self.claim, Lease) else checked()


def _block_on(work: Coroutine[Any, Any, T]) -> T:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        # A notebook's loop is running in this thread, and loops cannot nest.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, work).result()
    return asyncio.run(work)


# A second signal breaks in only after the first has had its time, as when the storage hangs.
_INSISTING_SECONDS = 3.0


class Interrupts:
    """Turns Ctrl+C and SIGTERM into a request to halt, so that what the run holds can be saved."""

    def __init__(self, *, may_wait: bool = False) -> None:
        """Start with no signal. With `may_wait`, a first Ctrl+C waits for the calls in flight."""
        self.signal: int | None = None
        self.is_waiting = False
        self._may_wait = may_wait
        self._first_at = 0.0

    @contextmanager
    def caught(self) -> Iterator[None]:
        with ExitStack() as restore:
            if threading.current_thread() is threading.main_thread():
                # Under nohup, closing the terminal is ignored, and must stay so.
                hang_up = [signal.SIGHUP] if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN else []
                for number in (signal.SIGINT, signal.SIGTERM, *hang_up):
                    restore.callback(signal.signal, number, signal.signal(number, self._note) or signal.SIG_DFL)
            yield

    def _note(self, number: int, _frame: object) -> None:
        if self.signal is None or self.is_waiting:
            self.is_waiting = self._may_wait and self.signal is None and number == signal.SIGINT
            self.signal, self._first_at = number, time.monotonic()
        elif time.monotonic() - self._first_at > _INSISTING_SECONDS:
            raise KeyboardInterrupt
