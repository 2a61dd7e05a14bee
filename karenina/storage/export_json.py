"""The head that every export has, and the JSON export."""

import json
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import IO, TYPE_CHECKING, Any, TypeAlias

from pydantic import BaseModel

import karenina
from karenina.encoding import to_standard_json
from karenina.schemas.results.failure import Outcome
from karenina.schemas.run import EarlyStop
from karenina.schemas.scenario.state import conversations_in
from karenina.schemas.validation import parse
from karenina.schemas.verification.model_identity import ModelIdentity
from karenina.schemas.verification.result_components import VerificationResult
from karenina.storage.rows import RowSummary, read_summary

if TYPE_CHECKING:
    from karenina.schemas.config import ModelConfig
    from karenina.schemas.entities.rubric import Rubric
    from karenina.schemas.verification.config import VerificationConfig


class Untried(BaseModel):
    """How many of two models' triples have no row in an incomplete export."""

    answering: ModelIdentity
    parsing: ModelIdentity
    count: int


@dataclass(frozen=True)
class ExportInfo:
    """What an export says about the run that it comes from."""

    config: "VerificationConfig"
    global_rubric: "Rubric | None"
    job_id: str
    start_time: float
    """Seconds since the epoch, like `end_time`."""
    end_time: float
    total: int
    """The rows in the export."""
    successful: int
    """Those without a failure."""
    is_complete: bool
    run_fingerprint: str
    """Tells this run from any other that might be written to the same place."""
    fingerprints: dict[str, str]
    untried: Sequence[Untried] = ()
    benchmark_name: str | None = None
    early_stop: EarlyStop | None = None


def export_timestamp() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%d %H:%M:%S UTC")


# An export's head: all that it says besides its rows. Every format is written from one.
FORMAT_VERSION = "2.2"

Head: TypeAlias = dict[str, Any]


STOPPED_EARLY, SCENARIO_RESULTS = "stopped_early", "scenario_results"


def early_stop_in(metadata: Mapping[str, Any], source: str) -> EarlyStop | None:
    return parse(EarlyStop, found, f"{source}, {STOPPED_EARLY}") if (found := metadata.get(STOPPED_EARLY)) else None


def head_of_run(info: ExportInfo) -> Head:
    metadata = {
        "job_id": info.job_id,
        "verification_config": {
            "answering_models": [_describe(model) for model in info.config.answering_models],
            "parsing_models": [_describe(model) for model in info.config.parsing_models],
        },
        "job_summary": {
            **_counts(info.total, info.successful),
            "start_time": info.start_time,
            "end_time": info.end_time,
            "total_duration": info.end_time - info.start_time,
            "is_complete": info.is_complete,
        },
        **({"benchmark_name": info.benchmark_name} if info.benchmark_name else {}),
        **({STOPPED_EARLY: info.early_stop.model_dump()} if info.early_stop else {}),
        "run_fingerprint": info.run_fingerprint,
        "fingerprints": info.fingerprints,
        **({"untried": [item.model_dump() for item in info.untried]} if info.untried else {}),
    }
    return _head(metadata, info.global_rubric)


def head_of_rows(outcomes: Iterable[Outcome], global_rubric: "Rubric | None" = None) -> Head:
    """The head for rows that come without their run. They can show that it is incomplete, but never complete."""
    found = list(outcomes)
    is_complete = False if Outcome.PENDING in found else None
    successful = found.count(Outcome.PASSED) + found.count(Outcome.RUBRIC_ONLY)
    summary = {**_counts(len(found), successful), "is_complete": is_complete}
    return _head({"job_id": str(uuid.uuid4()), "job_summary": summary}, global_rubric)


def _head(metadata: dict[str, Any], rubric: "Rubric | None") -> Head:
    return {
        "format_version": FORMAT_VERSION,
        "metadata": {"export_timestamp": export_timestamp(), "karenina_version": karenina.__version__, **metadata},
        "shared_data": {"rubric_definition": rubric.model_dump() if rubric is not None else None},
    }


def _counts(total: int, successful: int) -> dict[str, int]:
    return {"total_questions": total, "successful_count": successful, "failed_count": total - successful}


def _describe(model: "ModelConfig") -> dict[str, Any]:
    return {
        "provider": model.model_provider,
        "name": model.model_name,
        "temperature": model.temperature,
        "interface": model.interface,
    }


def metadata_in(head: object) -> dict[str, Any]:
    match head:
        case {"metadata": dict(metadata)}:
            return metadata
    return {}


def says_complete(head: Head) -> bool:
    match head:
        case {"metadata": {"run_fingerprint": _, "job_summary": {"is_complete": True}}}:
            return True
    return False


def says_incomplete(head: Head) -> bool:
    match head:
        case {"metadata": {"job_summary": {"is_complete": False}}}:
            return True
    return False


def global_trait_names(head: Head) -> list[str] | None:
    """The names of the global rubric's traits, or None if the head describes no rubric."""
    match head:
        case {"shared_data": {"rubric_definition": dict(rubric)}}:
            traits = (trait for kind in rubric.values() if isinstance(kind, list) for trait in kind)
            return [str(trait.get("name")) for trait in traits if isinstance(trait, dict)]
    return None


# Results as JSON. A run's export has a head line and then one row a line, so it can be streamed and diffed.
CLOSE_RESULTS = b"\n]}"
_OPEN_RESULTS = b',"results":['
_MAX_HEAD_BYTES = 64 * 1024**2


def write(file: IO[bytes], lines: Callable[[], Iterable[bytes]], head: Head) -> None:
    first = read_summary(next(iter(lines()), b""), RowSummary)
    has_turns = bool(first and first.turn)
    head = {key: value for key, value in head.items() if not (has_turns and key == SCENARIO_RESULTS)}
    file.write(to_standard_json(head).removesuffix(b"}") + _OPEN_RESULTS)
    _write_items(file, lines())
    if has_turns:
        file.write(f'\n],"{SCENARIO_RESULTS}":['.encode())
        rows = map(VerificationResult.model_validate_json, lines())
        _write_items(file, (to_standard_json(conversation.to_dict()) for conversation in conversations_in(rows)))
    file.write(CLOSE_RESULTS + b"\n")


def _write_items(file: IO[bytes], lines: Iterable[bytes]) -> None:
    for index, line in enumerate(lines):
        file.write(b",\n" if index else b"\n")
        file.write(line.rstrip())


def read_head(file: IO[bytes]) -> Head | None:
    """All that precedes the rows, leaving the file at the first of them. None if it is laid out some other way."""
    line = file.readline(_MAX_HEAD_BYTES).rstrip()
    return _object(line + b"]}") if line.endswith(_OPEN_RESULTS) else None


def read_tail(file: IO[bytes]) -> Head | None:
    """All that follows the rows, from a file that is among them. None if it is laid out some other way."""
    return tail_from(next((line for line in file if not line.startswith(b"{")), b""), file)


def tail_from(closing: bytes, file: IO[bytes]) -> Head | None:
    """The same, given the line after the last row."""
    return _object(b'{"results":[' + closing + file.read()) if closing.startswith(b"]") else None


def _object(data: bytes) -> Head | None:
    try:
        found: Head = json.loads(data)
    except (ValueError, RecursionError):
        return None
    return found


def api_json(rows: Iterable[VerificationResult]) -> str:
    """The rows as a bare array, each numbered from 1 in `row_index`."""
    numbered = [{**row.model_dump(), "row_index": index} for index, row in enumerate(rows, 1)]
    return to_standard_json(numbered, indent=2).decode()
