"""Results as JSON. A run's export has a head line and then one row a line, so it can be streamed and diffed."""

import json
from collections.abc import Iterable
from typing import IO, TYPE_CHECKING, Any

import karenina
from karenina.schemas.json_model import to_standard_json
from karenina.schemas.verification.result import VerificationResult
from karenina.storage.exports.info import ExportInfo, export_timestamp

if TYPE_CHECKING:
    from karenina.schemas.config import ModelConfig

FORMAT_VERSION = "2.2"

_OPEN_RESULTS = b',"results":['
_MAX_HEAD_BYTES = 64 * 1024**2


def write(file: IO[bytes], lines: Iterable[bytes], info: ExportInfo) -> None:
    rubric = info.global_rubric.model_dump() if info.global_rubric is not None else None
    head = {"format_version": FORMAT_VERSION, "metadata": _metadata(info), "shared_data": {"rubric_definition": rubric}}
    file.write(to_standard_json(head).removesuffix(b"}") + _OPEN_RESULTS)
    for index, line in enumerate(lines):
        file.write(b",\n" if index else b"\n")
        file.write(line.rstrip())
    file.write(b"\n]}\n")


def _metadata(info: ExportInfo) -> dict[str, Any]:
    return {
        "export_timestamp": export_timestamp(),
        "karenina_version": karenina.__version__,
        "job_id": info.job_id,
        "verification_config": {
            "answering_models": [_describe(model) for model in info.config.answering_models],
            "parsing_models": [_describe(model) for model in info.config.parsing_models],
        },
        "job_summary": {
            "total_questions": info.total,
            "successful_count": info.successful,
            "failed_count": info.total - info.successful,
            "start_time": info.start_time,
            "end_time": info.end_time,
            "total_duration": info.end_time - info.start_time,
            "is_complete": info.is_complete,
        },
        "run_fingerprint": info.run_fingerprint,
        "fingerprints": info.fingerprints,
        **({"untried": [item.model_dump() for item in info.untried]} if info.untried else {}),
    }


def _describe(model: "ModelConfig") -> dict[str, Any]:
    return {
        "provider": model.model_provider,
        "name": model.model_name,
        "temperature": model.temperature,
        "interface": model.interface,
    }


def read_head(file: IO[bytes]) -> dict[str, Any] | None:
    """All that precedes the rows, leaving the file at the first of them. None if it is laid out some other way."""
    line = file.readline(_MAX_HEAD_BYTES).rstrip()
    if not line.endswith(_OPEN_RESULTS):
        return None
    try:
        head: dict[str, Any] = json.loads(line + b"]}")
    except (ValueError, RecursionError):
        return None
    return head


def is_complete(file: IO[bytes], run_fingerprint: str | None) -> bool:
    match read_head(file):
        case {"metadata": {"run_fingerprint": found, "job_summary": {"is_complete": True}}}:
            return run_fingerprint in (None, found)
    return False


def api_json(rows: Iterable[VerificationResult]) -> str:
    """The rows as a bare array, each numbered from 1 in `row_index`."""
    numbered = [{**row.model_dump(), "row_index": index} for index, row in enumerate(rows, 1)]
    return to_standard_json(numbered, indent=2).decode()
