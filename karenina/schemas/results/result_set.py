"""The rows of a run, with ways to narrow and group them."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar, overload

from pydantic import ConfigDict, Field, model_validator

from karenina.exceptions import InputError
from karenina.schemas.json_model import JsonModel
from karenina.schemas.verification.result import VerificationResult

if TYPE_CHECKING:
    from karenina.analysis.frames import JudgmentResults, RubricResults, TemplateResults
    from karenina.analysis.report import Report
    from karenina.schemas.replay import ReplayStore

K = TypeVar("K", bound=Hashable)

_MODEL_LABELS: dict[str, Callable[[VerificationResult], str]] = {
    "answering": lambda row: row.metadata.answering_model,
    "parsing": lambda row: row.metadata.parsing_model,
    "both": lambda row: f"{row.metadata.answering_model} / {row.metadata.parsing_model}",
}


class VerificationResultSet(JsonModel):
    """A sequence of rows. It validates from a JSON export of any shape, whose `metadata` it keeps."""

    model_config = ConfigDict(defer_build=True)

    results: list[VerificationResult]
    errors: list[tuple[str, Any]] | None = None
    """Question ids, each with the exception that left it without a row."""
    metadata: dict[str, Any] = Field(default_factory=dict)
    scenario_results: list[Any] | None = None
    """Scenario runs of biocypher/karenina, kept as they were read."""

    @model_validator(mode="before")
    @classmethod
    def _from_any_shape(cls, data: Any) -> Any:
        match data:
            case list():
                return {"results": data}
            case {"runs": dict(runs)} if "results" not in data and all(isinstance(run, list) for run in runs.values()):
                return {**data, "results": [row for run in runs.values() for row in run]}
        return data

    def __len__(self) -> int:
        return len(self.results)

    def __iter__(self) -> Iterator[VerificationResult]:  # type: ignore[override]
        return iter(self.results)

    @overload
    def __getitem__(self, index: int) -> VerificationResult: ...
    @overload
    def __getitem__(self, index: slice) -> list[VerificationResult]: ...
    def __getitem__(self, index: int | slice) -> VerificationResult | list[VerificationResult]:
        return self.results[index]

    def __repr__(self) -> str:
        # pydantic's own would print every trace into a notebook.
        return f"<VerificationResultSet: {len(self)} rows, {len(self.get_question_ids())} questions>"

    __str__ = __repr__

    def filter(
        self,
        question_ids: Collection[str] | None = None,
        answering_models: Collection[str] | None = None,
        parsing_models: Collection[str] | None = None,
        replicates: Collection[int | None] | None = None,
        completed_only: bool = False,
        has_template: bool = False,
        has_rubric: bool = False,
        has_judgment: bool = False,
    ) -> Self:
        """The rows that meet every condition given.

        Models are display strings, and an empty list is no condition. `completed_only` keeps the rows without a
        failure, so it drops wrong answers. `has_*` keep the rows on which that evaluation was performed.
        """
        questions, answerers, judges, numbers = map(
            _as_set, (question_ids, answering_models, parsing_models, replicates)
        )
        conditions: list[tuple[object, Callable[[VerificationResult], object]]] = [
            (questions, lambda row: row.metadata.question_id in questions),
            (answerers, lambda row: row.metadata.answering_model in answerers),
            (judges, lambda row: row.metadata.parsing_model in judges),
            (numbers, lambda row: row.metadata.replicate in numbers),
            (completed_only, lambda row: row.metadata.failure is None),
            (has_template, lambda row: row.template and row.template.template_verification_performed),
            (has_rubric, lambda row: row.rubric and row.rubric.rubric_evaluation_performed),
            (has_judgment, lambda row: row.deep_judgment and row.deep_judgment.deep_judgment_performed),
        ]
        wanted = [holds for given, holds in conditions if given]
        return type(self)(results=[row for row in self.results if all(holds(row) for holds in wanted)])

    def group_by_question(self) -> dict[str, Self]:
        return self._group(lambda row: row.metadata.question_id)

    def group_by_replicate(self) -> dict[int | None, Self]:
        """Sets by replicate. A run with one replicate has the single key None."""
        return self._group(lambda row: row.metadata.replicate)

    def group_by_model(self, by: Literal["answering", "parsing", "both"] = "answering") -> dict[str, Self]:
        """Sets by display string; `both` gives keys like "answerer / judge"."""
        if by not in _MODEL_LABELS:
            raise InputError(f'by must be "answering", "parsing" or "both", not {by!r}')
        return self._group(_MODEL_LABELS[by])

    def _group(self, key: Callable[[VerificationResult], K]) -> dict[K, Self]:
        groups: dict[K, list[VerificationResult]] = defaultdict(list)
        for row in self.results:
            groups[key(row)].append(row)
        return {name: type(self)(results=rows) for name, rows in groups.items()}

    def get_question_ids(self) -> list[str]:
        return sorted({row.metadata.question_id for row in self.results})

    def get_model_names(self) -> list[str]:
        """The answerers' display strings, sorted."""
        return sorted({row.metadata.answering_model for row in self.results})

    def get_summary(self) -> dict[str, Any]:
        """Counts, tokens and pass rates, overall and for each answerer and judge."""
        from karenina.analysis.summary import summarise

        return summarise(self)

    def get_template_results(self) -> "TemplateResults":
        """The verdicts, as a table with a line for each template field."""
        from karenina.analysis.frames import TemplateResults

        return TemplateResults(self.results)

    def get_rubrics_results(self, include_deep_judgment: bool = False) -> "RubricResults":
        """The rubrics' scores, as a table with a line for each trait."""
        from karenina.analysis.frames import RubricResults

        return RubricResults(self.results, include_deep_judgment)

    def get_judgment_results(self) -> "JudgmentResults":
        """The evidence of deep judgment, as a table with a line for each excerpt."""
        from karenina.analysis.frames import JudgmentResults

        return JudgmentResults(self.results)

    def report(self) -> "Report":
        """Pass rates with their intervals, the comparisons of answerers, and the agreement of judges."""
        from karenina.analysis.report import build_report
        from karenina.analysis.sources import source_of

        return build_report([source_of(self.results)])

    def to_replay_store(self, **options: Any) -> "ReplayStore":
        """Capture the answers for replay. The options are those of `capture_from_result_set`."""
        from karenina.replay.capture import capture_from_result_set

        return capture_from_result_set(self, **options)


def _as_set(values: Collection[object] | None) -> set[object]:
    # One id in place of a list would otherwise be read as its characters, and match nothing.
    return {values} if isinstance(values, str) else set(values or ())
