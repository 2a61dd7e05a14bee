"""Running a plan to its end, and finishing: the export, and what becomes of the journal."""

import math
import os
import pickle
import signal
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeVar

from karenina import files
from karenina.display import log, money
from karenina.engine import start_ray
from karenina.engine.coordinator import BatchRound, CoordinatorSetup, DispatchRules
from karenina.engine.messages import PackedQuestion, Status
from karenina.engine.supervisor import POLL_SECONDS, Supervisor, block_on
from karenina.exceptions import InputError, StorageError
from karenina.files import patiently
from karenina.models.providers import find_key, http_headers
from karenina.run.job import Job
from karenina.run.plan import Plan
from karenina.run.preflight import Backlog
from karenina.run.resume import Takeover
from karenina.run.waves import Waves
from karenina.run.workspaces import Capture, Workspaces
from karenina.schemas.config import ModelConfig
from karenina.schemas.config.functions import LiveFunction
from karenina.schemas.validation import parse
from karenina.schemas.verification.config import WORKERS_VARIABLE, VerificationConfig
from karenina.storage.batches import Ledger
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
    handler = _lanes_handler(plan, backlog, work.batches)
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
    for model in plan.setup.models:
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
    of_nodes = (
        (role, parse(ModelConfig, m.to_stored(), role, context={"stored": True})) for role, m in plan.setup.node_configs
    )
    setup = replace(plan.setup, config=config_of(plan.state, reader.journal.state_location), node_configs=(*of_nodes,))
    marks = plan.state.questions
    questions = {index: PackedQuestion.of(entry, str(marks[entry.id])) for index, entry in backlog.questions.items()}
    return CoordinatorSetup(
        Verification(setup),
        questions,
        backlog.units(),
        rules,
        reader.journal,
        plan.state,
        reader.index,
        inputs,
        reader.tally.dollars,
    )


def _lanes_handler(plan: Plan, backlog: Backlog, batches: BatchRound | None) -> "Verification":
    from karenina.run.unit import Verification

    def lean(model: ModelConfig) -> ModelConfig:
        return model.model_copy(update={"manual_traces": None, "http_headers": http_headers(model) or None})

    # Lanes get their replayed and manual answers one at a time, from the journal.
    config = plan.setup.config
    unneeded = dict.fromkeys(["replay_store", "skip_triples", "db_config"])
    config = config.model_copy(update=unneeded | {"answering_models": list(map(lean, config.answering_models))})
    keys = {each.number: find_key(each.config) for each in plan.setup.models}
    setup = replace(plan.setup, config=config, search_key=os.environ.get("TAVILY_API_KEY"))
    if batches is None:
        return Verification(setup, keys, sorted(+backlog.calls))
    return Verification(replace(setup, batched=batches.batched), keys, sorted(+backlog.calls), batches.fallbacks)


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
    batches: int = 0
    """Those that are still running, or not yet collected."""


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
        # A batched run mostly waits, which is no work for Ray.
        return choose_engine(self.job.config, 0 if self.plan.setup.batched else self.backlog.triples)

    def execute(
        self,
        on_row: Callable[[bytes], None] | None = None,
        on_progress: Callable[[Status], None] = lambda _: None,
        on_waiting: Callable[[int], None] | None = None,
    ) -> Ending:
        """Work through the backlog. `on_row` gets each new final row, once it is durable.

        With `on_waiting`, Ctrl+C waits for the calls in flight. It is told how many there are, once.
        """
        config, journal = self.plan.setup.config, self.reader.journal
        ledger = Ledger(journal.batches, self.plan.grid) if self.plan.setup.batched or journal.has_batches() else None
        waves = Waves(self.plan, self.reader, self.backlog.units(), self._begun(ledger)) if config.stops_early else None
        sitting = _Sitting(self, partial(self._on_final, on_row), on_progress, on_waiting)
        if not (units := waves.next() if waves else self.backlog.units()):
            ending = Ending()
        elif self.tally.dollars >= (config.max_cost or math.inf) and not ledger:
            ending = Ending(problems=[self.over_budget()])
        else:
            next_wave = waves.next if waves else list
            with sitting.interrupts.caught():
                ending = sitting.in_batches(ledger, units, next_wave) if ledger else sitting.directly(units, next_wave)
        if self.claim.is_lost:
            self.claim.check()
        if waves and not ending.batches:
            waves.close()
        if ledger and not self.tally.pending and self.tally.dollars > (config.max_cost or math.inf):
            log.warning("the batches cost more than was reserved for them, so the run has passed its budget")
        return ending if self.tally.pending else Ending(ending.signal, nodes=ending.nodes)

    def _begun(self, ledger: Ledger | None) -> Iterator[int]:
        given = {unit for unit, _ in self.plan.given()}
        yield from (unit for unit in self.backlog.units() if self.reader.index.has_answer(unit) and unit not in given)
        yield from ledger.begun(self.backlog.units()) if ledger else ()

    def _on_final(self, on_row: Callable[[bytes], None] | None, triple: int, line: bytes) -> None:
        if self.capture:
            self.capture.on_row(triple)
        if on_row:
            on_row(line)

    def over_budget(self) -> str:
        used = money(self.tally.dollars, is_estimate=self.tally.has_estimates)
        spent = f"{used} of {money(self.plan.setup.config.max_cost)}"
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
        if is_expected or tally.rows or tally.answers_bought or any(spend.calls for spend in tally.spends):
            return False
        try:
            # Beside an earlier export, the journal is what tells a gate that those results are not this run's.
            if self.reader.journal.has_batches() or (self.job.output and files.exists(self.job.output)):
                return False
            self.claim.check()
            self.reader.journal.delete()
        except StorageError:
            return False
        return True

    def open_triples(self) -> Iterator[int]:
        return (triple for unit in self.backlog.units() for triple in self.reader.index.open_triples(unit).values())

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


@dataclass
class _Sitting:
    """One start or resume of a run, from its first call until it ends or is left."""

    run: Run
    on_final: Callable[[int, bytes], None]
    on_progress: Callable[[Status], None]
    on_waiting: Callable[[int], None] | None

    def __post_init__(self) -> None:
        self.interrupts = Interrupts(may_wait=self.on_waiting is not None)
        self._deadline: float | None = None
        self._nodes: Counter[str] = Counter()

    def directly(self, units: Sequence[int], next_wave: Callable[[], Sequence[int]]) -> Ending:
        status = self._work_on(replace(self.run.backlog, units=lambda: units), None, next_wave)
        stopped = [f"{self.run.plan.setup.models[model]} was stopped: {why}" for model, why in status.stopped.items()]
        return self._ending(status, stopped, is_over_budget=status.over_budget)

    def in_batches(self, ledger: Ledger, units: Sequence[int], next_wave: Callable[[], Sequence[int]]) -> Ending:
        from karenina.run.batch_sender import Rounds

        run = self.run
        self._start_the_clock()
        rounds = Rounds(run.plan, run.reader, ledger, run.job.batches, self._round, self._rest)
        ray = _on_ray(cluster_address(run.job.config)) if run.engine == "ray" else nullcontext()
        with closing(run.reader.journal.batches), ray, self.interrupts.caught():
            while units:
                rounds.run(units)
                units = next_wave() if rounds.may_go_on and self._rest(0) else ()
        ending = self._ending(rounds.status, list(rounds.problems), is_over_budget=rounds.is_over_budget)
        return replace(ending, batches=len(rounds.ledger.open))

    def _round(self, units: Sequence[int], batches: BatchRound) -> Status:
        backlog, grid = self.run.backlog, self.run.plan.grid
        questions = {(at := grid.place(unit).question): backlog.questions[at] for unit in units}
        return self._work_on(replace(backlog, units=lambda: units, questions=questions), batches, tuple)

    def _work_on(self, backlog: Backlog, batches: BatchRound | None, next_wave: Callable[[], Sequence[int]]) -> Status:
        run, workers = self.run, workers_of(self.run.job.config)
        inputs = dict[int | str, Path]([*run.workspaces.archives(backlog).items(), *run.job.attachments.paths.items()])
        work = work_of(run.plan, backlog, run.reader, inputs)
        work = replace(work, batches=batches, spent=batches.spent) if batches else work
        # Caught again, because starting Ray replaces the handlers.
        with open_engine(run.engine, run.plan, backlog, work) as engine, self.interrupts.caught():
            self._start_the_clock()
            supervisor = Supervisor(engine, self._on_status, self._should_halt, self._should_wait, next_wave)
            status = block_on(supervisor.run(min(len(backlog.units()), 2 if workers == "auto" else workers)))
        self._nodes.update(status.nodes)
        return status

    def _start_the_clock(self) -> None:
        self._deadline = self._deadline or time.monotonic() + (self.run.job.config.batch_timeout_seconds or math.inf)

    def _on_status(self, status: Status) -> None:
        self.run.reader.read_up_to(status.answers_end, status.rows_end, self.on_final)
        if self.on_waiting and self.interrupts.is_waiting and status.in_flight:
            self.on_waiting(status.in_flight)
            self.on_waiting = None
        self.on_progress(status)

    def _is_out_of_time(self) -> bool:
        return time.monotonic() > (self._deadline or math.inf)

    def _must_leave(self) -> bool:
        return self.run.claim.is_lost or self._is_out_of_time()

    def _should_halt(self) -> bool:
        return bool(self.interrupts.signal) or self._must_leave()

    def _should_wait(self) -> bool:
        return self.interrupts.is_waiting and not self._must_leave()

    def _rest(self, seconds: float) -> bool:
        """Sleep, and say whether the run may go on. A halt ends the sleep."""
        until = time.monotonic() + seconds
        while not self._should_halt() and (left := until - time.monotonic()) > 0:
            time.sleep(min(left, POLL_SECONDS))
        return not self._should_halt()

    def _ending(self, status: Status | None, stopped: list[str], *, is_over_budget: bool) -> Ending:
        storage_error = status.storage_error if status else None
        problems = [*stopped, *filter(None, [storage_error, self.run.over_budget() if is_over_budget else None])]
        # A lane that did not answer in time still shows its calls as in flight.
        dropped = max(status.dropped, status.in_flight) if status else 0
        signal, nodes = self.interrupts.signal, dict(self._nodes)
        return Ending(signal, problems, self._is_out_of_time(), bool(storage_error), nodes, dropped)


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
