"""Finding what a saved run needs in order to go on: its output, its benchmark, and its keys."""

import logging
import posixpath
from dataclasses import dataclass
from typing import Any

from karenina.driver.plan import Plan
from karenina.driver.record import Record
from karenina.exceptions import InputError, MissingFileError
from karenina.schemas.config import ModelConfig
from karenina.schemas.config.masking import MASK
from karenina.schemas.config.options import restored_options
from karenina.schemas.run.setup import Seat, Setup
from karenina.schemas.run.shaping import MODEL_SETTINGS
from karenina.schemas.run.state import RunState
from karenina.schemas.verification.config import VerificationConfig
from karenina.storage import files
from karenina.storage.exports import is_complete_export
from karenina.storage.exports.standing import standing_of
from karenina.storage.journal.journal import STATE_SUFFIX, Journal
from karenina.storage.journal.state_file import config_of

_PACING = {
    "engine",
    "ray_address",
    "async_enabled",
    "async_max_workers",
    "max_concurrent_requests",
    "answerer_concurrency_limits",
    "batch_timeout_seconds",
    "request_timeout",
    "retry_policy",
    "custom_error_patterns",
    "max_requeue_count",
    "reply_timeout",
    "max_cost",
}

_log = logging.getLogger("karenina")


@dataclass(frozen=True)
class SavedRun:
    journal: Journal
    state: RunState

    @property
    def config(self) -> VerificationConfig:
        return config_of(self.state, self.journal.state_location)

    @property
    def output(self) -> str | None:
        return self.journal.base if self.state.beside_output else self.state.output_path

    def plan(self) -> Plan:
        """Enough of the plan to order and export the rows. It has no questions, so it cannot be run."""
        return Plan(Setup(self.config, self.state.run_name or ""), [], self.state.manifest(), self.state)

    def read_record(self) -> Record:
        """What is durable now. It needs no claim, so the run may be live."""
        record = Record(self.journal, self.state.manifest(), self.state.set_aside)
        record.index()
        return record

    def find_benchmark(self) -> str:
        """Beside the state first, in case the two were moved together."""
        folder, path = posixpath.dirname(self.journal.base), self.state.benchmark_path
        if path is None or MASK in path:
            why = "was never saved" if path is None else "has a secret in its URL, which is not stored"
            raise InputError(f"{self.journal.state_location}: its benchmark {why}. Name it before --resume.")
        nearby = self.state.benchmark_nearby or (path if files.local_path(path) else None)
        places = [nearby and posixpath.join(folder, nearby), path, posixpath.join(folder, posixpath.basename(path))]
        if found := next(filter(files.exists, filter(None, places)), None):
            return found
        raise MissingFileError(
            f"{path}: the run's benchmark is not there. Name it: karenina verify BENCHMARK --resume STATE"
        )


def journal_of(state_location: files.Location) -> Journal:
    location = files.absolute(state_location)
    if not location.endswith(STATE_SUFFIX):
        raise InputError(f"{state_location}: not a state file. Its name is the output's, with {STATE_SUFFIX} added.")
    return Journal(location.removesuffix(STATE_SUFFIX))


def is_finished(state_location: files.Location) -> bool:
    """Whether the state is gone because its run is complete. A restarted job may well resume such a run."""
    journal = journal_of(state_location)
    return not files.exists(journal.state_location) and files.exists(journal.base) and is_complete_export(journal.base)


def load_saved_run(state_location: files.Location) -> SavedRun:
    journal = journal_of(state_location)
    if (state := journal.read_state()) is None:
        if next(journal.row_heads(), None):
            raise MissingFileError(f"{state_location}: no such state file.\n{journal.way_to_rows()}")
        if files.exists(journal.base) and standing_of(journal.base).is_cut:
            raise InputError(
                f"{journal.base}: is cut short, and its run has no state to resume from. "
                "Repeat the command that made it, which keeps the whole rows of a JSON file."
            )
        raise MissingFileError(f"{state_location}: no such state file. A run that finishes removes its own.")
    return SavedRun(journal, state)


def with_access_from(config: VerificationConfig, preset: VerificationConfig) -> VerificationConfig:
    """A saved config with a preset's keys, addresses, limits and timeouts, and nothing that shapes a result."""
    offered = {_who(seat): seat.model for seat in Setup(preset, "").seats}
    saved = Setup(config, "")

    def reached(seats: list[Seat]) -> list[ModelConfig]:
        return [_reached_as(seat.model, offered.get(_who(seat), seat.model)) for seat in seats]

    for seat in saved.seats:
        if seat.is_no_judge:
            continue
        if (other := offered.get(_who(seat))) is None:
            _log.warning("the preset has no %s, so that keeps its saved address", seat)
        elif ignored := [name for name in sorted(MODEL_SETTINGS) if getattr(other, name) != getattr(seat.model, name)]:
            _log.warning("%s keeps its saved %s, whatever the preset says", seat, ", ".join(ignored))
    changes: dict[str, Any] = {name: getattr(preset, name) for name in _PACING & preset.model_fields_set}
    models = {"answering_models": reached(saved.answerers), "parsing_models": reached(saved.judges)}
    return config.model_copy(update=changes | models)


def _who(seat: Seat) -> tuple[str, str]:
    return seat.role, seat.identity.canonical_key


def _reached_as(model: ModelConfig, other: ModelConfig) -> ModelConfig:
    shaping = {name: getattr(model, name) for name in MODEL_SETTINGS}
    return other.model_copy(update=shaping | {"extra_kwargs": restored_options(model.extra_kwargs, other.extra_kwargs)})
