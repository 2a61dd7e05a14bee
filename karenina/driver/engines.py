"""Choosing an engine, and handing it a plan."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from karenina.adapters.settings import find_key
from karenina.driver.backlog import Backlog
from karenina.driver.plan import Plan
from karenina.driver.record import Record
from karenina.engine import cluster, local_ray
from karenina.engine.dispatcher import Rules
from karenina.engine.messages import Packed
from karenina.schemas.config import ModelConfig
from karenina.schemas.verification.config import WORKERS_VARIABLE, VerificationConfig
from karenina.storage.journal.state_file import config_of

if TYPE_CHECKING:
    from karenina.engine.hub import Work
    from karenina.engine.lane import Briefing
    from karenina.engine.supervisor import Engine

# Below this, starting Ray takes longer than a second core saves.
RAY_FROM_TRIPLES = 1000

EngineName = Literal["ray", "inline"]


def cluster_address(config: VerificationConfig) -> str | None:
    address = config.ray_address or os.environ.get("RAY_ADDRESS", "").strip()
    return address if address not in ("", "local") and config.engine != "inline" else None


def choose_engine(config: VerificationConfig, triples: int) -> EngineName:
    if config.engine != "auto":
        return config.engine
    is_large = config.async_enabled and triples >= RAY_FROM_TRIPLES
    return "ray" if is_large or cluster_address(config) else "inline"


def workers_of(config: VerificationConfig) -> int | Literal["auto"]:
    return config.async_max_workers if config.async_enabled else 1


def with_cluster_defaults(config: VerificationConfig) -> VerificationConfig:
    """Two workers would leave a cluster idle."""
    is_chosen = "async_max_workers" in config.model_fields_set or os.environ.get(WORKERS_VARIABLE)
    return (
        config.model_copy(update={"async_max_workers": "auto"}) if cluster_address(config) and not is_chosen else config
    )


@contextmanager
def open_engine(name: EngineName, plan: Plan, backlog: Backlog, work: "Work") -> Iterator["Engine"]:
    briefing = _briefing(plan, backlog)
    if name == "inline":
        from karenina.engine.inline import InlineEngine

        yield InlineEngine(work, briefing)
        return
    with _on_ray(cluster_address(plan.setup.config)):
        from karenina.engine.on_ray import RayEngine

        with RayEngine(work, briefing) as engine:
            yield engine


def _on_ray(address: str | None) -> AbstractContextManager[None]:
    if local_ray.is_running():
        return cluster.checked()
    return cluster.joined(address) if address else local_ray.local_ray()


def work_of(plan: Plan, backlog: Backlog, record: Record, baselines: dict[int, Path]) -> "Work":
    from karenina.engine.hub import Work

    config, limits = plan.setup.config, plan.setup.config.answerer_concurrency_limits
    workers, pools = workers_of(config), plan.setup.pools
    rules = Rules(
        workers=1 if workers == "auto" else workers,
        per_answerer=[
            limits.get(model.id) if isinstance(limits, dict) else limits for model in config.answering_models
        ],
        max_requeues=config.max_requeue_count,
        interleave=config.task_ordering in ("auto", "distribute_answerers")
        # In any other order, an answerer that is held back would fill every worker.
        or any(pool.max_concurrency or pool.is_paced for pool in pools),
    )
    # Ray may spill the hub's arguments to disk, so they hold the config as stored, without keys.
    setup = replace(plan.setup, config=config_of(plan.state, record.journal.state_location))
    marks = plan.state.questions
    questions = {index: Packed.of(entry, str(marks[entry.id])) for index, entry in backlog.questions.items()}
    return Work(
        setup,
        questions,
        backlog.units,
        rules,
        record.journal,
        plan.state,
        record.ledger,
        baselines,
        record.tally.dollars,
    )


def _briefing(plan: Plan, backlog: Backlog) -> "Briefing":
    from karenina.engine.lane import Briefing

    def lean(model: ModelConfig) -> ModelConfig:
        return model.model_copy(update={"manual_traces": None})

    # Lanes get their replayed and manual answers one at a time, from the journal.
    config = plan.setup.config
    unneeded = dict.fromkeys(["replay_store", "skip_triples", "db_config"])
    config = config.model_copy(update=unneeded | {"answering_models": list(map(lean, config.answering_models))})
    keys = {seat.number: find_key(seat.model) for seat in plan.setup.seats}
    return Briefing(
        replace(plan.setup, config=config, search_key=os.environ.get("TAVILY_API_KEY")), keys, sorted(+backlog.calls)
    )
