"""Scoring stored rows with a rubric, without their benchmark."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias, TypeVar

from karenina.analysis.rows import answer_text
from karenina.benchmark.task_eval import TaskEval
from karenina.schemas import ModelConfig, Rubric, VerificationConfig, VerificationResult
from karenina.schemas.messages import Message, spoken
from karenina.schemas.results.failure import traits_without_scores
from karenina.schemas.validation import parse

T = TypeVar("T")
OfRow: TypeAlias = Callable[[VerificationResult], T]


class ResultRowKey(NamedTuple):
    """Which triple a row is."""

    question_id: str
    answering_key: str
    parsing_key: str
    replicate: int | None


@dataclass(frozen=True, slots=True)
class PostHocJudgment:
    """The scores of one answer. Its siblings are all the rows that share it, the first of which stands for them."""

    key: ResultRowKey
    sibling_keys: tuple[ResultRowKey, ...]
    representative_result_id: str
    sibling_result_ids: tuple[str, ...]
    scores: dict[str, Any] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)
    error: str | None = None


def _answer(row: VerificationResult) -> str:
    return answer_text(row.template.raw_llm_response) if row.template else ""


def _question(row: VerificationResult) -> str:
    return row.metadata.question_text


def _identity(row: VerificationResult) -> Hashable:
    return row.metadata.run_name, _key(row)._replace(parsing_key=""), *(row.metadata.scenario_path or ())


def _earlier_turns(row: VerificationResult) -> list[dict[str, str]] | None:
    if not (row.turn and row.template):
        return None
    sent = spoken(map(Message.from_dict, row.template.conversation_context))
    return [{"role": message.role, "content": message.text} for message in sent[:-1]]


def evaluate_rubric_on_results(
    results: Iterable[VerificationResult],
    rubric: Rubric,
    parsing_model: ModelConfig,
    *,
    text_selector: OfRow[str | None] | None = None,
    row_context: OfRow[str] | None = None,
    row_filter: OfRow[bool] | None = None,
    rubric_factory: OfRow[Rubric] | None = None,
    sibling_identity: OfRow[Hashable] | None = None,
    collapse_parser_siblings: bool = True,
    max_workers: int = 4,
) -> Iterator[PostHocJudgment]:
    """Score each answer once, however many judges have a row for it. Nothing is saved, and no row is changed.

    The functions take a row. They give the text to score, the question that the judge is shown, whether to score the
    row, its own rubric, and what its siblings share. Rows whose texts differ are never siblings.
    """
    text_of, question_of, identity_of = (
        text_selector or _answer,
        row_context or _question,
        sibling_identity or _identity,
    )
    groups: dict[Hashable, list[VerificationResult]] = {}
    task, steps = TaskEval(), dict[Hashable, str]()
    for number, row in enumerate(filter(row_filter, results)):
        text = text_of(row) or ""
        group = (identity_of(row) if collapse_parser_siblings else number, text)
        if group not in groups and text.strip():
            steps[group] = step = str(number)
            task.log(text, step, "step")
            asked = {"question": question_of(row), "earlier_messages": _earlier_turns(row)}
            task.add_question({"id": step, "raw_answer": row.metadata.raw_answer or "", **asked}, step)
            task.add_rubric(rubric_factory(row) if rubric_factory else rubric, step)
        groups.setdefault(group, []).append(row)
    settings = {"parsing_models": [parsing_model], "parsing_only": True, "async_max_workers": max_workers}
    config = parse(VerificationConfig, settings | {"engine": "inline"}, "evaluate_rubric_on_results")
    scored = task.evaluate(config).per_step if steps else {}
    return (_judgment(rows, scored[steps[group]].rows[0] if group in steps else None) for group, rows in groups.items())


def _key(row: VerificationResult) -> ResultRowKey:
    return ResultRowKey(*row.task_key)


def _judgment(siblings: list[VerificationResult], scored: VerificationResult | None) -> PostHocJudgment:
    keys, ids = tuple(map(_key, siblings)), tuple(row.metadata.result_id for row in siblings)
    judgment = PostHocJudgment(keys[0], keys, ids[0], ids)
    if scored is None:
        return replace(judgment, error="the row has no text to score")
    found, failure = scored.rubric, scored.metadata.failure
    scores = found.get_all_trait_scores() if found else {}
    lacking = [name for name, score in scores.items() if score is None]
    lacking += traits_without_scores(found.trait_provenance if found else None, scores)
    error = failure.reason if failure else f"the judge gave no score for {', '.join(lacking)}" if lacking else None
    return replace(judgment, scores=scores, labels=dict((found and found.llm_trait_labels) or {}), error=error)
