"""An export's head: all that it says besides its rows. Every format is written from one."""

import uuid
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypeAlias

import karenina
from karenina.schemas.results.outcome import Outcome
from karenina.storage.exports.info import ExportInfo, export_timestamp

if TYPE_CHECKING:
    from karenina.schemas.config import ModelConfig
    from karenina.schemas.entities.rubric import Rubric

FORMAT_VERSION = "2.2"

Head: TypeAlias = dict[str, Any]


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
        "run_fingerprint": info.run_fingerprint,
        "fingerprints": info.fingerprints,
        **({"untried": [item.model_dump() for item in info.untried]} if info.untried else {}),
    }
    return _head(metadata, info.global_rubric)


def head_of_rows(outcomes: Iterable[Outcome], global_rubric: "Rubric | None" = None) -> Head:
    """For rows that come without their run. They can show that it is incomplete, but never that it is complete."""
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
    """None if the head describes no rubric."""
    match head:
        case {"shared_data": {"rubric_definition": dict(rubric)}}:
            traits = (trait for kind in rubric.values() if isinstance(kind, list) for trait in kind)
            return [str(trait.get("name")) for trait in traits if isinstance(trait, dict)]
    return None
