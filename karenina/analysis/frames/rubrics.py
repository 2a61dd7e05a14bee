"""Rubric scores by trait, and their aggregates."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from statistics import fmean, median, mode
from typing import TYPE_CHECKING, Any, NamedTuple

from karenina.analysis.frames.view import Line, View, check_choice
from karenina.schemas.results.contents import traits_without_scores
from karenina.schemas.verification import VerificationResult, VerificationResultRubric

if TYPE_CHECKING:
    import pandas as pd

_METHODS = ("llm", "regex", "callable", "metric", "agentic")
_TRAIT_TYPES = ("all", *_METHODS, "llm_binary", "llm_score", "llm_literal", "llm_template")
_COLUMNS = "trait_name trait_score trait_label metric_name trait_type evaluation_method trait_provenance"
_EVIDENCE = "trait_reasoning trait_excerpts trait_hallucination_risk"
_UNRECOGNISED_CLASS = -1


def _majority(scores: list[Any]) -> Any:
    """True only if more than half are. Of scores that are not booleans, the commonest."""
    return 2 * sum(scores) > len(scores) if all(isinstance(score, bool) for score in scores) else mode(scores)


_STRATEGIES: dict[str, Callable[[list[Any]], Any]] = {
    "mean": fmean,
    "median": median,
    "mode": mode,
    "majority_vote": _majority,
    "first": lambda scores: scores[0],
    "count": lambda scores: dict(Counter(scores)),
}


class Score(NamedTuple):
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

        return self._frame(f"{_COLUMNS} {_EVIDENCE}" if self.include_deep_judgment else _COLUMNS, lines)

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
        """By group and then trait. Only numbers and booleans take part, and a group with none is left out."""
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


def scores_in(row: VerificationResult) -> Iterator[Score]:
    rubric = row.rubric or VerificationResultRubric()
    for method in _METHODS:
        for name, value in (getattr(rubric, f"{method}_trait_scores") or {}).items():
            origin = (rubric.trait_provenance or {}).get(name.partition(".")[0])
            label = (rubric.llm_trait_labels or {}).get(name)
            kind = _llm_type(name, value, label) if method == "llm" else method
            if method == "metric":
                yield from (Score(name, part, None, metric, kind, method, origin) for metric, part in value.items())
            else:
                is_unrecognised = label is not None and value == _UNRECOGNISED_CLASS
                yield Score(name, None if is_unrecognised else value, label, None, kind, method, origin)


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
