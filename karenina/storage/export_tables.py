"""Rows as flat columns, and the CSV export."""

import codecs
import csv
import io
import re
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import IO, TYPE_CHECKING, Any, Literal, NamedTuple, Self, TypeAlias

import karenina
from karenina.encoding import fingerprint, to_standard_json
from karenina.schemas.results.failure import FailureCategory, traits_without_scores
from karenina.schemas.run import ANSWER_STAGE
from karenina.schemas.usage import Spend
from karenina.schemas.verification.result_components import (
    VerificationResult,
    VerificationResultDeepJudgment,
    VerificationResultDeepJudgmentRubric,
    VerificationResultRubric,
    VerificationResultTemplate,
    has_passed,
    stages_of,
)
from karenina.storage.export_json import Head, export_timestamp, global_trait_names, metadata_in, says_incomplete
from karenina.storage.rows import RowSummary, read_summary

if TYPE_CHECKING:
    from karenina.schemas.entities.rubric import Rubric


# Spreadsheets in East Asian locales also start a formula at the full-width forms of these signs.
_FORMULA = re.compile(r"[\t\r]|\s*+[=+\-@\uff1d\uff0b\uff0d\uff20]")
_NUMBER = re.compile(r"[+-]([0-9]++\.?[0-9]*+|\.[0-9]++)([eE][+-]?[0-9]++)?")


def cell(value: object) -> str:
    """Blank if there is nothing, JSON for a structure, and never something that a spreadsheet would run."""
    if value is None:
        return ""
    if isinstance(value, dict | list):
        return as_json(value) if value else ""
    text = str(value)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def as_json(value: object, *, null: str = "") -> str:
    return null if value is None else to_standard_json(value).decode()


def scores_of(row: VerificationResult) -> dict[str, Any]:
    return row.rubric.get_all_trait_scores() if row.rubric else {}


def rows_with_rubrics(lines: Iterable[bytes]) -> Iterator[VerificationResult]:
    """A table's columns depend on which traits have scores, which takes a pass of its own."""
    return (VerificationResult.model_validate_json(line) for line in lines if b"_trait_scores" in line)


@dataclass(frozen=True)
class TraitColumns:
    """A column for each global trait that has a score, then one for all other traits, if any has."""

    global_names: tuple[str, ...]
    has_others: bool

    @classmethod
    def of(cls, rows: Iterable[VerificationResult], global_traits: Collection[str] | None) -> Self:
        """The columns for these rows. Without `global_traits`, the rows say which traits are global."""
        declared, scored = set(global_traits or ()), set[str]()
        for row in rows:
            scored.update(scores_of(row))
            if global_traits is None and row.rubric and row.rubric.trait_provenance:
                declared.update(name for name, origin in row.rubric.trait_provenance.items() if origin == "global")
        # A template trait's scores are named "trait.field".
        global_names = sorted(name for name in scored if name.partition(".")[0] in declared)
        return cls(tuple(global_names), has_others=len(global_names) < len(scored))

    def header(self, taken: Collection[str]) -> list[str]:
        """The columns' names. A trait called "summary", say, must not repeat a fixed column's."""
        names = [f"rubric_{name}" for name in self.global_names]
        names = [f"{name}.score" if name in taken else name for name in names]
        return [*names, "question_specific_rubrics"] if self.has_others else names

    def values(self, row: VerificationResult) -> list[object]:
        scores = scores_of(row)
        found = [scores.pop(name, None) for name in self.global_names]
        values: list[object] = [None if score is None else str(score) for score in found]
        return [*values, as_json(scores)] if self.has_others else values


Kind: TypeAlias = Literal["text", "texts", "bool", "int", "float", "time"]

ROW_COLUMN = "row_json"
MAX_TRAIT_COLUMNS = 500

FIXED: dict[str, Kind] = {
    "result_id": "text",
    "run_name": "text",
    "question_id": "text",
    "answering_model": "text",
    "parsing_model": "text",
    "replicate": "int",
    "outcome": "text",
    "passed": "bool",
    "verify_result": "bool",
    "verify_granular_result": "float",
    "failure_category": "text",
    "failure_group": "text",
    "failure_stage": "text",
    "failure_reason": "text",
    "caveats": "texts",
    "question_text": "text",
    "raw_answer": "text",
    "keywords": "texts",
    "template_id": "text",
    "raw_llm_response": "text",
    "parsed_llm_response": "text",
    "parsed_gt_response": "text",
    "field_results": "text",
    "abstention_detected": "bool",
    "sufficiency_detected": "bool",
    "embedding_similarity_score": "float",
    "timestamp": "time",
    "execution_time": "float",
    "answer_input_tokens": "int",
    "answer_output_tokens": "int",
    "answer_cost_usd": "float",
    "judge_input_tokens": "int",
    "judge_output_tokens": "int",
    "judge_cost_usd": "float",
    "usage_is_estimate": "bool",
}

_OF_TURNS: dict[str, Kind] = {
    "scenario_id": "text",
    "scenario_node": "text",
    "scenario_turn": "int",
    "scenario_status": "text",
    "scenario_outcomes": "text",
}
_OTHER_TRAITS = "other_rubric_scores"
_NO_TEMPLATE = VerificationResultTemplate()
_UNRECOGNISED_CLASS = -1


@dataclass(frozen=True)
class Columns:
    kinds: dict[str, Kind]
    """Every column, in order."""
    traits: dict[str, str]
    """The column of each score that has one."""

    @classmethod
    def of(cls, rows: Iterable[VerificationResult], *, has_turns: bool = False) -> Self:
        """The columns that these rows' scores need. If there are too many, the rarest scores share one."""
        counts, seen = Counter[str](), defaultdict[str, set[Kind]](set)
        applying = set[str]()
        for row in rows:
            applying.update((row.rubric and row.rubric.trait_provenance) or ())
            for name, score in _scores(row.rubric).items():
                counts[name] += 1
                seen[name].add(_kind(score))
        # A trait that never got a score has a column of nulls, so that it does not seem never to have been asked for.
        for name in traits_without_scores(sorted(applying), counts):
            counts[name], seen[name] = 0, {"float"}
        traits = _column_names(sorted(name for name, _ in counts.most_common(MAX_TRAIT_COLUMNS)))
        kinds = (
            FIXED | (_OF_TURNS if has_turns else {}) | {column: _common(seen[name]) for name, column in traits.items()}
        )
        last = [_OTHER_TRAITS, ROW_COLUMN] if len(traits) < len(counts) else [ROW_COLUMN]
        return cls(kinds | dict.fromkeys(last, "text"), traits)

    def values(self, line: bytes) -> dict[str, Any]:
        """A row's values by column. One that is left out is null."""
        row = VerificationResult.model_validate_json(line)
        scores = _scores(row.rubric)
        own = {self.traits[name]: score for name, score in scores.items() if name in self.traits}
        others = {name: score for name, score in scores.items() if name not in self.traits}
        whole = line.rstrip().decode("utf-8", "surrogatepass")
        found = _fixed(row) | _turn_fields(row) | own | {_OTHER_TRAITS: others or None, ROW_COLUMN: whole}
        return {name: _as(self.kinds[name], value) for name, value in found.items() if value is not None}


def _turn_fields(row: VerificationResult) -> dict[str, Any]:
    """Only a conversation's last turn has its status and outcomes."""
    ending = row.turn and row.turn.ending
    ended = {"scenario_status": ending.status, "scenario_outcomes": ending.outcomes} if ending else {}
    return {name: getattr(row.metadata, name, None) for name in _OF_TURNS if row.metadata.scenario_id} | ended


def are_turns(lines: Iterable[bytes]) -> bool:
    first = read_summary(next(iter(lines), b""), RowSummary)
    return bool(first and first.metadata.scenario_id)


def _fixed(row: VerificationResult) -> dict[str, Any]:
    about, failure, stages = row.metadata, row.metadata.failure, stages_of(row)
    fields = vars(about) | vars(row.template or _NO_TEMPLATE)
    found = {name: fields.get(name) for name in FIXED} | {
        "answering_model": about.answering_model,
        "parsing_model": about.parsing_model,
        "outcome": row.outcome,
        "passed": has_passed(row),
        "keywords": about.keywords or [],
    }
    if failure:
        found |= {f"failure_{name}": getattr(failure, name) for name in ("category", "group", "stage", "reason")}
    found["usage_is_estimate"] = bool(Spend.of(*stages.values()).estimated)
    answer = [stages.pop(ANSWER_STAGE)] if ANSWER_STAGE in stages else []
    for role, spent in (("answer", answer), ("judge", list(stages.values()))):
        if spent:
            found |= {name: value for name, value in Spend.of(*spent).columns(f"{role}_").items() if name in FIXED}
    if row.cost:
        found |= {"answer_cost_usd": row.cost.answer_usd, "judge_cost_usd": row.cost.judge_usd}
    return found


def _scores(rubric: VerificationResultRubric | None) -> dict[str, Any]:
    """One value a name: a metric is `trait.metric`, and a class has both its number and a `trait.label`."""
    if rubric is None:
        return {}
    scores = rubric.get_all_trait_scores()
    for trait, metrics in (rubric.metric_trait_scores or {}).items():
        del scores[trait]
        scores |= {f"{trait}.{name}": score for name, score in metrics.items()}
    for trait, label in (rubric.llm_trait_labels or {}).items():
        if scores.get(trait) == _UNRECOGNISED_CLASS:
            del scores[trait]
        else:
            scores[f"{trait}.label"] = label
    return {name: score for name, score in scores.items() if score is not None}


def _column_names(traits: Iterable[str]) -> dict[str, str]:
    """Names that differ in more than letter case, which SQL ignores."""
    names: dict[str, str] = {}
    taken = Counter[str]()
    for trait in traits:
        name = first = "rubric_" + _utf8(trait).replace(".", "_")
        while taken[name.casefold()]:
            taken[first.casefold()] += 1
            name = f"{first}_{taken[first.casefold()]}"
        taken[name.casefold()] = 1
        names[trait] = name
    return names


def _kind(value: object) -> Kind:
    match value:
        case bool():
            return "bool"
        case int() if abs(value) < 2**63:
            return "int"
        case float():
            return "float"
    return "text"


def _common(kinds: set[Kind]) -> Kind:
    return next(iter(kinds)) if len(kinds) == 1 else "text" if "text" in kinds else "float"


def _as(kind: Kind, value: Any) -> Any:
    """Null for a value that the column cannot hold, since one odd row must not cost a run its export."""
    with suppress(TypeError, ValueError, OverflowError):
        match kind:
            case "text":
                return _utf8(value if isinstance(value, str) else as_json(value))
            case "texts":
                return [_utf8(item) for item in value]
            case "float":
                return float(value)
            case "time":
                return datetime.fromisoformat(value).replace(tzinfo=None)
            case _ if _kind(value) == kind:
                return value
    return None


def _utf8(text: str) -> str:
    """Parquet's text is strict UTF-8, so a lone surrogate becomes its escape, which JSON reads back."""
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode()


# Results as CSV. The columns, and their order, are those of biocypher/karenina.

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
    _write_table(
        file, _layout(_RUN_LAYOUT, are_turns(lines())), traits, ((row, _run_fields(row) | about_run) for row in rows)
    )


def api_csv(rows: Iterable[VerificationResult], global_rubric: "Rubric | None" = None) -> str:
    """The rows in the shorter layout of `Benchmark.export_verification_results`."""
    rows = list(rows)
    file = io.BytesIO()
    records = ((row, _api_fields(row) | {"row_index": index}) for index, row in enumerate(rows, 1))
    traits = TraitColumns.of(rows, global_rubric.get_trait_names() if global_rubric is not None else ())
    _write_table(file, _layout(_API_LAYOUT, any(row.metadata.scenario_id for row in rows)), traits, records)
    return file.getvalue().decode()


def _layout(usual: tuple[str, str], has_turns: bool) -> tuple[str, str]:
    return usual[0], " ".join([usual[1], *(_OF_TURNS if has_turns else ())])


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
    return (
        fields
        | _turn_fields(row)
        | {name: as_json(fields[name], null=no_verdict) for name in ("verify_result", "verify_granular_result")}
    )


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
    """What a CSV export says of its run, or None for any other file."""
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
