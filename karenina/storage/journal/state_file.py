"""Reading and writing a run's state, in our format and in biocypher/karenina's."""

from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel, ConfigDict

from karenina.exceptions import InputError
from karenina.schemas.problems import check_depth, parse
from karenina.schemas.run.manifest import Manifest, TaskKey, parse_task_id
from karenina.schemas.run.setup import Setup
from karenina.schemas.run.state import RunState, Seconds
from karenina.schemas.text import to_json
from karenina.schemas.verification.config import VerificationConfig
from karenina.storage.files import read_json, write_bytes


class _StateOfOriginal(BaseModel):
    model_config = ConfigDict(defer_build=True)

    created_at: str
    last_updated_at: str
    start_time: Seconds | None = None
    benchmark_path: str
    output_path: str
    config: dict[str, Any]
    task_manifest: list[str]


def read_state(location: str) -> RunState:
    data = read_json(location)
    version = data.get("format_version") if isinstance(data, dict) else None
    if version == "2.0":
        return _upgrade(parse(_StateOfOriginal, data, location), location)
    if version != "3.0":
        raise InputError(
            f"{location}: not a state file that this karenina can read (format_version {version!r}, not 2.0 or 3.0). "
            "An unfinished run leaves one named <output>.state."
        )
    state = parse(RunState, data, location)
    grid = len(state.questions) * len(state.answerers) * len(state.judges) * state.replicate_count
    axes = state.answerers, state.judges, state.replicate_count
    if not grid or len(state.planned) != grid or axes != _axes(config_of(state, location)):
        raise InputError(f"{location}: is damaged: its questions and models do not fit its planned triples")
    return state


def write_state(location: str, state: RunState) -> int:
    """Returns the bytes written."""
    data = to_json(state.model_dump()) + b"\n"
    write_bytes(location, data)
    return len(data)


def config_of(state: RunState | _StateOfOriginal, location: str) -> VerificationConfig:
    check_depth(state.config, f"{location}, config")
    return parse(VerificationConfig, state.config, f"{location}, config", context={"stored": True})


def state_for_tasks(tasks: Sequence[TaskKey], config: VerificationConfig, **facts: Any) -> RunState:
    """A state for a run known only by its list of triples, so without fingerprints."""
    manifest = Manifest(list(dict.fromkeys(task[0] for task in tasks)), *_axes(config))
    manifest.keep_only(tasks)
    return RunState(
        run_name=None,
        config=config.to_stored(),
        answerers=manifest.answerers,
        judges=manifest.judges,
        replicate_count=manifest.replicates,
        questions=dict.fromkeys(manifest.questions),
        planned=bytes(manifest.planned),
        total_tasks=len(manifest),
        **facts,
    )


def _axes(config: VerificationConfig) -> tuple[list[str], list[str], int]:
    """The answerers' keys, the judges' keys and the number of replicates."""
    setup = Setup(config, "")
    answerers, judges = ([seat.identity.canonical_key for seat in seats] for seats in (setup.answerers, setup.judges))
    return answerers, judges, config.replicate_count


def _upgrade(old: _StateOfOriginal, location: str) -> RunState:
    config = config_of(old, location)
    try:
        tasks = set(keys := [parse_task_id(text) for text in old.task_manifest])
    except ValueError:
        raise InputError(f"{location}, task_manifest: holds an entry that is not a task key") from None
    facts = old.model_dump(exclude={"config", "task_manifest"}, exclude_none=True)
    try:
        state = state_for_tasks(keys, config, job_id=f"progressive-{int(old.start_time or 0)}", **facts)
    except InputError as error:
        raise InputError(f"{location}: {error}") from None
    if not tasks or state.total_tasks != len(tasks):
        raise InputError(f"{location}, task_manifest: is empty, or names models that its config lacks")
    return state
