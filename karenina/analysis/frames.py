"""Views of a result set as tables. Only making a data frame needs pandas."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from statistics import fmean, median, mode
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeAlias

from karenina.exceptions import InputError, require
from karenina.schemas.messages import NoFinalMessageError, final_message
from karenina.schemas.results.failure import Outcome, fields_read, traits_without_scores
from karenina.schemas.usage import Spend
from karenina.schemas.verification import VerificationResult, VerificationResultRubric, VerificationResultTemplate
from karenina.schemas.verification.result_components import TRAIT_KINDS, TURN_COLUMNS, has_passed, stages_of

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["JudgmentResults", "RubricResults", "TemplateResults"]


Line: TypeAlias = dict[str, Any]

_FAILURE = ("category", "group", "stage", "reason")
_ABOUT = """question_id template_id question_text keywords replicate answering_model parsing_model
    answering_system_prompt parsing_system_prompt execution_time timestamp run_name"""
_SHARED = ["success", "outcome", *(f"failure_{name}" for name in _FAILURE), "caveats", *_ABOUT.split(), "result_index"]
_GROUPINGS = ("question_id", "answering_model", "parsing_model", "replicate", "run_name")
_DTYPES: dict[frozenset[type], Any] = {
    frozenset({bool}): "boolean",
    frozenset({int}): "Int64",
    frozenset({float}): "float64",
    frozenset({int, float}): "float64",
    frozenset({str}): None,  # Whichever this version of pandas uses for text.
}


class View:
    def __init__(self, results: Sequence[VerificationResult]) -> None:
        self.results = results

    def __len__(self) -> int:
        return len(self.results)

    def __iter__(self) -> Iterator[VerificationResult]:
        return iter(self.results)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {len(self)} rows>"

    def _frame(self, columns: str, lines_of: Callable[[VerificationResult], Iterable[Line]]) -> "pd.DataFrame":
        """The shared columns and then `columns`, which are there even if no line is. What a line lacks is null."""
        lines: list[Line] = []
        for index, row in enumerate(self.results):
            shared = _shared(row) | {"result_index": index}
            lines.extend(shared | line for line in lines_of(row))
        has_turns = any(row.metadata.scenario_id for row in self.results)
        return frame_of([*_SHARED, *TURN_COLUMNS * has_turns, *columns.split()], lines)

    def _groups(self, by: str) -> dict[Any, list[VerificationResult]]:
        check_choice("by", by, _GROUPINGS)
        groups = defaultdict(list)
        for row in self.results:
            groups[getattr(row.metadata, by)].append(row)
        return groups


def frame_of(names: Iterable[str], lines: Sequence[Line]) -> "pd.DataFrame":
    require("dataframes", "a data frame", "pandas")
    import pandas as pd

    return pd.DataFrame({name: _series(name, [line.get(name) for line in lines]) for name in names})


def _sizes(rows: Sequence[VerificationResult]) -> dict[str, Any]:
    return {"num_results": len(rows), "num_questions": len({row.metadata.question_id for row in rows})}


def check_choice(name: str, given: str, choices: Iterable[str]) -> None:
    if given not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}, not {given!r}")


def _shared(row: VerificationResult) -> Line:
    about = row.metadata
    failure = {f"failure_{name}": str(getattr(about.failure, name)) for name in _FAILURE} if about.failure else {}
    return {
        "success": about.failure is None,
        "outcome": row.outcome.value,
        "caveats": ",".join(about.caveats),
        **failure,
        **{name: getattr(about, name) for name in (*_ABOUT.split(), *TURN_COLUMNS)},
    }


def _series(name: str, values: list[Any]) -> "pd.Series[Any]":
    """Left to itself, pandas makes floats of integers beside a null, and refuses a lone surrogate."""
    import pandas as pd

    types = frozenset(type(value) for value in values if value is not None)
    # A field's values stay as they were, whatever the other fields hold.
    if types in _DTYPES and not name.endswith("_value"):
        with suppress(UnicodeEncodeError, OverflowError, TypeError):
            typed: pd.Series[Any] = pd.Series(values, dtype=_DTYPES[types])
            return typed
    return pd.Series(values, dtype=object)


def results_frame(rows: Sequence[VerificationResult]) -> "pd.DataFrame":
    """A line for each row, with a column for each trait after the usual ones."""
    require("dataframes", "a data frame", "pandas")
    import pandas as pd

    lines = list(map(plain_line, rows))
    names = dict.fromkeys([*_PLAIN_COLUMNS.split(), *(name for line in lines for name in line)])
    return pd.DataFrame({name: _series(name, [line.get(name) for line in lines]) for name in names})


_PLAIN_COLUMNS = """question_id question answerer judge replicate answer expected outcome passed reason keywords
    seconds answer_usd judge_usd"""


def plain_line(row: VerificationResult) -> Line:
    about, part = row.metadata, row.template or VerificationResultTemplate()
    try:
        answer: str | None = final_message(part.raw_llm_response, part.trace_messages)
    except NoFinalMessageError:
        answer = None if row.outcome is Outcome.PENDING else ""
    line = {
        "question_id": about.question_id,
        "question": about.question_text,
        "answerer": about.answering.label,
        "judge": about.parsing.label,
        "replicate": about.replicate or 1,
        "answer": answer,
        "expected": about.raw_answer,
        "outcome": row.outcome.value,
        "passed": has_passed(row),
        "reason": about.failure and about.failure.reason,
        "keywords": about.keywords,
        "seconds": about.execution_time,
        **(row.cost.model_dump() if row.cost else {}),
        **{name: getattr(about, name) for name in TURN_COLUMNS if about.scenario_id},
    }
    for score in scores_in(row):
        name = ".".join(filter(None, [score.trait_name, score.metric_name]))
        line[f"trait {name}" if name in _PLAIN_COLUMNS.split() else name] = score.trait_label or score.trait_score
    return line


_JUDGMENT_COLUMNS = """attribute_name gt_attribute_value llm_attribute_value attribute_match attribute_reasoning
    attribute_hallucination_risk excerpt_index excerpt_text excerpt_confidence excerpt_similarity_score"""


class JudgmentResults(View):
    """The evidence that deep judgment found for each template field."""

    def to_dataframe(self) -> "pd.DataFrame":
        """A line for each excerpt of each deeply judged field. A field with no excerpt has one line."""
        return self._frame(_JUDGMENT_COLUMNS, _lines)

    def get_results_with_judgment(self) -> list[VerificationResult]:
        return [row for row in self.results if row.deep_judgment and row.deep_judgment.deep_judgment_performed]


def _lines(row: VerificationResult) -> Iterator[Line]:
    deep, part = row.deep_judgment, row.template or VerificationResultTemplate()
    if deep is None or not deep.deep_judgment_performed:
        return
    excerpts, reasoning = deep.extracted_excerpts or {}, deep.attribute_reasoning or {}
    for name in dict.fromkeys([*excerpts, *reasoning, *(deep.attributes_without_excerpts or ())]):
        attribute = {
            "attribute_name": name,
            "gt_attribute_value": (part.parsed_gt_response or {}).get(name),
            "llm_attribute_value": (part.parsed_llm_response or {}).get(name),
            "attribute_match": field_match(part, name),
            "attribute_reasoning": reasoning.get(name),
            "attribute_hallucination_risk": (deep.hallucination_risk_assessment or {}).get(name),
        }
        if not excerpts.get(name):
            yield attribute
        for index, excerpt in enumerate(excerpts.get(name, ())):
            yield attribute | {f"excerpt_{key}": value for key, value in excerpt.items()} | {"excerpt_index": index}


_TRAIT_TYPES = ("all", *TRAIT_KINDS, "llm_binary", "llm_score", "llm_literal", "llm_template")
_RUBRIC_COLUMNS = "trait_name trait_score trait_label metric_name trait_type evaluation_method trait_provenance"
_EVIDENCE = "trait_reasoning trait_excerpts trait_hallucination_risk"
_UNRECOGNISED_CLASS = -1


def _majority(scores: list[Any]) -> Any:
    """The majority's score: True if more than half are, or the commonest of scores that are not booleans."""
    return 2 * sum(scores) > len(scores) if all(isinstance(score, bool) for score in scores) else mode(scores)


_STRATEGIES: dict[str, Callable[[list[Any]], Any]] = {
    "mean": fmean,
    "median": median,
    "mode": mode,
    "majority_vote": _majority,
    "first": lambda scores: scores[0],
    "count": lambda scores: dict(Counter(scores)),
}


class TraitCell(NamedTuple):
    trait_name: str
    trait_score: Any
    trait_label: str | None
    metric_name: str | None
    trait_type: str
    evaluation_method: str
    trait_provenance: str | None


class RubricResults(View):
    """The rows' trait scores, as a table or aggregated."""

    def __init__(self, results: Sequence[VerificationResult], include_deep_judgment: bool = False) -> None:
        super().__init__(results)
        self.include_deep_judgment = include_deep_judgment

    def to_dataframe(self, trait_type: str = "all") -> "pd.DataFrame":
        """A line for each trait of each row, or for each metric of a metric trait."""
        check_choice("trait_type", trait_type, _TRAIT_TYPES)

        def lines(row: VerificationResult) -> Iterator[Line]:
            scores = list(scores_in(row))
            for score in scores:
                if trait_type in ("all", score.trait_type, score.evaluation_method):
                    yield score._asdict() | _evidence(row, score.trait_name)
            # The row does not say of what type a trait without a score is.
            origins = (row.rubric.trait_provenance if row.rubric and trait_type == "all" else None) or {}
            for name in traits_without_scores(origins, (score.trait_name for score in scores)):
                yield {"trait_name": name, "trait_provenance": origins[name]}

        return self._frame(f"{_RUBRIC_COLUMNS} {_EVIDENCE}" if self.include_deep_judgment else _RUBRIC_COLUMNS, lines)

    def get_trait_summary(self) -> dict[str, Any]:
        """How many rows and questions had their rubric scored, and the names of the traits of each kind."""
        rows = [row for row in self.results if row.rubric and row.rubric.rubric_evaluation_performed]
        cells = [cell for row in rows for cell in scores_in(row)]
        names = {f"{k}_traits": sorted({c.trait_name for c in cells if c.evaluation_method == k}) for k in TRAIT_KINDS}
        return _sizes(rows) | names

    def aggregate_llm_traits(self, strategy: str = "mean", by: str = "question_id") -> dict[Any, dict[str, Any]]:
        return self._aggregate("llm", strategy, by)

    def aggregate_regex_traits(
        self, strategy: str = "majority_vote", by: str = "question_id"
    ) -> dict[Any, dict[str, Any]]:
        return self._aggregate("regex", strategy, by)

    def aggregate_callable_traits(
        self, strategy: str = "majority_vote", by: str = "question_id"
    ) -> dict[Any, dict[str, Any]]:
        return self._aggregate("callable", strategy, by)

    def _aggregate(self, method: str, strategy: str, by: str) -> dict[Any, dict[str, Any]]:
        """The scores by group and trait. Only numbers and booleans take part, and a group with none is left out."""
        check_choice("strategy", strategy, _STRATEGIES)
        found = {}
        for key, rows in self._groups(by).items():
            traits = defaultdict(list)
            for score in (score for row in rows for score in scores_in(row)):
                if score.evaluation_method == method and isinstance(score.trait_score, int | float):
                    traits[score.trait_name].append(score.trait_score)
            if traits:
                found[key] = {name: _STRATEGIES[strategy](scores) for name, scores in traits.items()}
        return found


def scores_in(row: VerificationResult) -> Iterator[TraitCell]:
    rubric = row.rubric or VerificationResultRubric()
    for method in TRAIT_KINDS:
        for name, value in (getattr(rubric, f"{method}_trait_scores") or {}).items():
            origin = (rubric.trait_provenance or {}).get(name.partition(".")[0])
            label = (rubric.llm_trait_labels or {}).get(name)
            kind = _llm_type(name, value, label) if method == "llm" else method
            if method == "metric":
                yield from (TraitCell(name, part, None, metric, kind, method, origin) for metric, part in value.items())
            else:
                is_unrecognised = label is not None and value == _UNRECOGNISED_CLASS
                yield TraitCell(name, None if is_unrecognised else value, label, None, kind, method, origin)


def _llm_type(name: str, score: object, label: str | None) -> str:
    if "." in name:
        return "llm_template"
    return "llm_literal" if label is not None else "llm_binary" if isinstance(score, bool) else "llm_score"


def _evidence(row: VerificationResult, trait: str) -> Line:
    if (deep := row.deep_judgment_rubric) is None:
        return {}
    return {
        "trait_reasoning": (deep.rubric_trait_reasoning or {}).get(trait),
        "trait_excerpts": (deep.extracted_rubric_excerpts or {}).get(trait),
        "trait_hallucination_risk": (deep.rubric_hallucination_risk_assessment or {}).get(trait),
    }


_FIELD = "field_name gt_value llm_value field_match field_score field_type"
_VERDICT = """verify_result verify_granular_result raw_llm_response
    embedding_check_performed embedding_similarity_score embedding_override_applied embedding_model_used
    abstention_check_performed abstention_detected abstention_override_applied abstention_reasoning
    sufficiency_check_performed sufficiency_detected sufficiency_override_applied sufficiency_reasoning
    regex_validations_performed regex_overall_success"""
_REGEX = "pattern_name pattern_regex matched expected_value extracted_value match_count raw_llm_response"
_USAGE = """usage_stage input_tokens output_tokens total_tokens cost_usd is_estimate model_used
    agent_iterations agent_tool_calls agent_tools_used agent_suspect_failed_tool_calls"""


class TemplateResults(View):
    """The rows' verdicts, field by field, with their regex checks and token usage."""

    def to_dataframe(self) -> "pd.DataFrame":
        """A line for each field of each row. A row with no fields, such as one that failed early, has one line."""
        return self._frame(f"{_FIELD} {_VERDICT}", _field_lines)

    def to_regex_dataframe(self) -> "pd.DataFrame":
        """A line for each regex check of a template."""
        return self._frame(_REGEX, _regex_lines)

    def to_usage_dataframe(self, totals_only: bool = False) -> "pd.DataFrame":
        """A line for each stage of each row, or for each row's total. All judges' rows repeat their answer's usage."""
        return self._frame(_USAGE, lambda row: _usage_lines(row, totals_only=totals_only))

    def filter(
        self,
        question_ids: Collection[str] | None = None,
        answering_models: Collection[str] | None = None,
        parsing_models: Collection[str] | None = None,
        replicates: Collection[int] | None = None,
        passed_only: bool = False,
        failed_only: bool = False,
    ) -> Self:
        """A view of the rows that fit. An empty list filters nothing, and a row without a verdict has not failed."""
        wanted = dict(zip(_GROUPINGS, (question_ids, answering_models, parsing_models, replicates), strict=False))

        def fits(row: VerificationResult) -> bool:
            is_listed = all(getattr(row.metadata, name) in among for name, among in wanted.items() if among)
            return is_listed and all(has_passed(row) is v for v in [True] * passed_only + [False] * failed_only)

        return type(self)([row for row in self.results if fits(row)])

    def get_template_summary(self) -> dict[str, Any]:
        """The counts and the pass rate of the rows that have a verdict, and how many had each further check."""
        rows = [row for row in self.results if has_passed(row) is not None]
        passed, parts = sum(map(bool, map(has_passed, rows))), [row.template for row in rows if row.template]
        return _sizes(rows) | {
            "num_passed": passed,
            "num_failed": len(rows) - passed,
            "pass_rate": passed / len(rows) if rows else 0.0,
            "num_with_embedding": sum(part.embedding_check_performed for part in parts),
            "num_with_regex": sum(bool(part.regex_validation_results) for part in parts),
            "num_with_abstention": sum(part.abstention_check_performed for part in parts),
        }

    def aggregate_embedding_scores(self, strategy: str = "mean", by: str = "question_id") -> dict[Any, Any]:
        """Each group's similarity, over the rows that have one."""
        check_choice("strategy", strategy, _STRATEGIES)
        scores = {
            key: [s for row in rows if row.template and (s := row.template.embedding_similarity_score) is not None]
            for key, rows in self._groups(by).items()
        }
        return {key: _STRATEGIES[strategy](found) for key, found in scores.items() if found}

    def aggregate_pass_rate(self, by: str = "question_id") -> dict[Any, float]:
        """The share of each group's scored rows that passed. A group with none is left out."""
        verdicts = {
            key: [verdict for verdict in map(has_passed, rows) if verdict is not None]
            for key, rows in self._groups(by).items()
        }
        return {key: fmean(found) for key, found in verdicts.items() if found}


def field_match(part: VerificationResultTemplate, name: str) -> bool | None:
    """The field's own check. A template with a `verify()` of its own has none, so its values are compared."""
    if part.field_results is not None:
        return part.field_results.get(name)
    expected, read = part.parsed_gt_response or {}, part.parsed_llm_response or {}
    return bool(expected[name] == read[name]) if name in expected and name in read else None


def _field_lines(row: VerificationResult) -> Iterator[Line]:
    part = row.template or VerificationResultTemplate()
    verdict = {name: getattr(part, name) for name in _VERDICT.split()}
    expected, read = part.parsed_gt_response or {}, fields_read(part.parsed_llm_response)
    if not expected and not read:
        yield verdict
    for name in expected | read:
        value = read.get(name) if expected.get(name) is None else expected[name]
        yield verdict | {
            "field_name": name,
            "gt_value": expected.get(name),
            "llm_value": read.get(name),
            "field_match": field_match(part, name),
            "field_score": (part.field_scores or {}).get(name),
            "field_type": None if value is None else type(value).__name__,
        }


def _regex_lines(row: VerificationResult) -> Iterator[Line]:
    part = row.template or VerificationResultTemplate()
    for name, matched in (part.regex_validation_results or {}).items():
        details = (part.regex_validation_details or {}).get(name, {})
        yield {
            "pattern_name": name,
            "pattern_regex": details.get("pattern"),
            "matched": matched,
            "expected_value": details.get("expected"),
            "extracted_value": (part.regex_extraction_results or {}).get(name),
            "match_count": details.get("match_count"),
            "raw_llm_response": part.raw_llm_response,
        }


def _usage_lines(row: VerificationResult, *, totals_only: bool) -> Iterator[Line]:
    stages = stages_of(row)
    metrics = (row.template and row.template.agent_metrics) or {}
    agent = {f"agent_{name}": value for name, value in metrics.items()}
    spends = {name: Spend.of(stage) for name, stage in stages.items()}
    for name, spend in ({"total": sum(spends.values(), Spend())} if totals_only and stages else spends).items():
        stage = stages.get(name, {})
        total = stage.get("total_tokens") or spend.input_tokens + spend.output_tokens
        yield agent | spend.columns() | {"usage_stage": name, "total_tokens": total, "model_used": stage.get("model")}
