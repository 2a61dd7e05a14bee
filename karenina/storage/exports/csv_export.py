"""Results as CSV. The columns, and their order, are those of biocypher/karenina."""

import codecs
import csv
import io
import re
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO, TYPE_CHECKING, Any, NamedTuple

import karenina
from karenina.schemas.results.failure import FailureCategory
from karenina.schemas.text import fingerprint
from karenina.schemas.verification.result import VerificationResult
from karenina.schemas.verification.result_components import (
    VerificationResultDeepJudgment,
    VerificationResultDeepJudgmentRubric,
    VerificationResultRubric,
    VerificationResultTemplate,
)
from karenina.storage.exports.cells import TraitColumns, as_json, cell, rows_with_rubrics, scores_of
from karenina.storage.exports.head import Head, global_trait_names, metadata_in, says_incomplete
from karenina.storage.exports.info import export_timestamp

if TYPE_CHECKING:
    from karenina.schemas.entities.rubric import Rubric

# Each layout is the columns before the traits' and the columns after them.
_RUN_LAYOUT = (
    """question_id success error question_text raw_llm_response parsed_gt_response parsed_llm_response
    template_verification_performed verify_result verify_granular_result rubric_evaluation_performed keywords""",
    """answering_model parsing_model replicate execution_time timestamp answering_system_prompt parsing_system_prompt
    run_name export_timestamp karenina_version job_id embedding_check_performed embedding_similarity_score
    embedding_override_applied embedding_model_used answering_mcp_servers deep_judgment_mode deep_judgment_performed
    extracted_excerpts attribute_reasoning deep_judgment_stages_completed deep_judgment_model_calls
    deep_judgment_excerpt_retry_count attributes_without_excerpts deep_judgment_search_enabled
    hallucination_risk_assessment deep_judgment_rubric_performed extracted_rubric_excerpts rubric_trait_reasoning
    deep_judgment_rubric_scores standard_rubric_scores trait_metadata traits_without_valid_excerpts
    rubric_hallucination_risk_assessment total_deep_judgment_model_calls total_traits_evaluated total_excerpt_retries
    metric_trait_confusion_lists metric_trait_metrics usage_metadata agent_metrics""",
)
_API_LAYOUT = (
    """row_index question_id question_text raw_llm_response parsed_gt_response parsed_llm_response verify_result
    verify_granular_result""",
    """rubric_summary answering_model parsing_model replicate answering_system_prompt parsing_system_prompt success
    failure_category failure_group failure_stage failure_reason failure_details_json caveats execution_time timestamp
    run_name job_id embedding_check_performed embedding_similarity_score embedding_override_applied
    embedding_model_used""",
)

_DEFAULTS: dict[str, Any] = {
    **VerificationResultTemplate().model_dump(),
    **VerificationResultRubric().model_dump(),
    **VerificationResultDeepJudgment().model_dump(),
    **VerificationResultDeepJudgmentRubric().model_dump(),
}
_PASSING_SCORE = 3
# The id comes after the time of the export and the version, which tells it from a question's id or an answer's text.
_JOB_CELL = re.compile(rb" UTC,[^,]*,([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})(-incomplete)?,")
_HALF_UUID = 18


def write(file: IO[bytes], lines: Callable[[], Iterable[bytes]], head: Head) -> None:
    traits = TraitColumns.of(rows_with_rubrics(lines()), global_trait_names(head))
    about = metadata_in(head)
    job_id = _job_uuid(about.get("run_fingerprint", ""), about.get("job_id", ""))
    about_run = {
        "export_timestamp": export_timestamp(),
        "karenina_version": karenina.__version__,
        "job_id": f"{job_id}-incomplete" if says_incomplete(head) else job_id,
    }
    rows = map(VerificationResult.model_validate_json, lines())
    _write_table(file, _RUN_LAYOUT, traits, ((row, _run_fields(row) | about_run) for row in rows))


def api_csv(rows: Iterable[VerificationResult], global_rubric: "Rubric | None" = None) -> str:
    """The rows in the shorter layout of `Benchmark.export_verification_results`."""
    rows = list(rows)
    file = io.BytesIO()
    records = ((row, _api_fields(row) | {"row_index": index}) for index, row in enumerate(rows, 1))
    traits = TraitColumns.of(rows, global_rubric.get_trait_names() if global_rubric is not None else ())
    _write_table(file, _API_LAYOUT, traits, records)
    return file.getvalue().decode()


def _write_table(
    file: IO[bytes],
    layout: Sequence[str],
    traits: TraitColumns,
    records: Iterable[tuple[VerificationResult, dict[str, Any]]],
) -> None:
    before, after = (names.split() for names in layout)
    writer = csv.writer(codecs.getwriter("utf-8")(file, "backslashreplace"))
    writer.writerow([*before, *traits.header(taken=before + after), *after])
    for row, fields in records:
        values = [*(fields[name] for name in before), *traits.values(row), *(fields[name] for name in after)]
        writer.writerow(map(cell, values))


def _fields(row: VerificationResult, *, no_verdict: str) -> dict[str, Any]:
    """The fields of all the row's parts, by their bare names."""
    fields = _DEFAULTS | {"answering_model": row.metadata.answering_model, "parsing_model": row.metadata.parsing_model}
    for part in (row.metadata, row.template, row.rubric, row.deep_judgment, row.deep_judgment_rubric):
        if part is not None:
            fields.update(vars(part))
    return fields | {
        name: as_json(fields[name], null=no_verdict) for name in ("verify_result", "verify_granular_result")
    }


def _run_fields(row: VerificationResult) -> dict[str, Any]:
    fields, failure = _fields(row, no_verdict=""), row.metadata.failure
    return fields | {
        "success": failure is None,
        "error": failure and failure.reason,
        "metric_trait_metrics": fields["metric_trait_scores"],
    }


def _api_fields(row: VerificationResult) -> dict[str, Any]:
    failure = row.metadata.failure
    return _fields(row, no_verdict="N/A") | {
        "rubric_summary": _rubric_summary(row),
        "success": "abstained" if failure and failure.category == FailureCategory.ABSTENTION else failure is None,
        "failure_category": failure and failure.category,
        "failure_group": failure and failure.group,
        "failure_stage": failure and failure.stage,
        "failure_reason": failure and failure.reason,
        "failure_details_json": failure and failure.details,
        "caveats": ",".join(row.metadata.caveats),
        "job_id": None,
    }


def _rubric_summary(row: VerificationResult) -> str:
    scores = scores_of(row).values()
    passed = sum(score is True or (isinstance(score, int | float) and score >= _PASSING_SCORE) for score in scores)
    return f"{passed}/{len(scores)}" if scores else ""


def _job_uuid(run_fingerprint: str, job_id: str) -> str:
    """A UUID whose first half identifies the run, since no column may be added for its fingerprint."""
    return str(uuid.UUID(fingerprint(run_fingerprint) + fingerprint(job_id), version=4))


class Survey(NamedTuple):
    """What a run's CSV export shows of itself."""

    job_uuid: str
    is_complete: bool
    rows: int
    is_cut: bool

    def is_of_run(self, run_fingerprint: str) -> bool:
        return self.job_uuid[:_HALF_UUID] == _job_uuid(run_fingerprint, "")[:_HALF_UUID]

    def is_of_job(self, job_id: str) -> bool:
        return self.job_uuid[_HALF_UUID:] == _job_uuid("", job_id)[_HALF_UUID:]


def survey(file: IO[bytes]) -> Survey | None:
    """None for any other file."""
    records = _records(file)
    next(records, None)
    last = next(records, b"")
    if (found := _JOB_CELL.search(last)) is None:
        return None
    rows = 1
    for record in records:
        rows, last = rows + 1, record
    return Survey(found[1].decode(), not found[2], rows, is_cut=last.count(b'"') % 2 == 1 or not last.endswith(b"\n"))


def _records(file: IO[bytes]) -> Iterator[bytes]:
    # Not csv.reader, which refuses a long answer unless its limit is raised for the whole process.
    record, quotes = bytearray(), 0
    for line in file:
        record += line
        quotes += line.count(b'"')
        if quotes % 2 == 0:
            yield bytes(record)
            record.clear()
    if record:
        yield bytes(record)
