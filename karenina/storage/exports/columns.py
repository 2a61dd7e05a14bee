"""A row as flat, typed values: the columns of a Parquet export."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, Self, TypeAlias

from karenina.schemas.results.contents import traits_without_scores
from karenina.schemas.results.usage import Usage, stages_of
from karenina.schemas.results.verdict import has_passed
from karenina.schemas.run.answer import ANSWER_STAGE
from karenina.schemas.verification.result import VerificationResult
from karenina.schemas.verification.result_components import VerificationResultRubric, VerificationResultTemplate
from karenina.storage.exports.cells import as_json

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
    def of(cls, rows: Iterable[VerificationResult]) -> Self:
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
        kinds = FIXED | {column: _common(seen[name]) for name, column in traits.items()}
        last = [_OTHER_TRAITS, ROW_COLUMN] if len(traits) < len(counts) else [ROW_COLUMN]
        return cls(kinds | dict.fromkeys(last, "text"), traits)

    def values(self, line: bytes) -> dict[str, Any]:
        """By column. One that is left out is null."""
        row = VerificationResult.model_validate_json(line)
        scores = _scores(row.rubric)
        own = {self.traits[name]: score for name, score in scores.items() if name in self.traits}
        others = {name: score for name, score in scores.items() if name not in self.traits}
        whole = line.rstrip().decode("utf-8", "surrogatepass")
        found = _fixed(row) | own | {_OTHER_TRAITS: others or None, ROW_COLUMN: whole}
        return {name: _as(self.kinds[name], value) for name, value in found.items() if value is not None}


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
    found["usage_is_estimate"] = Usage.of(stages.values()).is_estimate
    answer = [stages.pop(ANSWER_STAGE)] if ANSWER_STAGE in stages else []
    for role, spent in (("answer", answer), ("judge", list(stages.values()))):
        if spent:
            found |= {f"{role}_{name}": value for name, value in Usage.of(spent)._asdict().items()}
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
