"""Metric traits: the judge sorts points into a confusion matrix, and the metrics follow from its counts."""

from typing import Any

from karenina.grading.case import Case
from karenina.grading.prompts.rubrics import metric_prompt
from karenina.grading.rubrics.judged import STAGE, warn_unscored
from karenina.grading.rubrics.values import object_of
from karenina.schemas.entities.rubric import MetricRubricTrait
from karenina.schemas.verification import VerificationResultRubric

_CELLS = ("tp", "fn", "fp", "tn")


async def score_metric(case: Case, trait: MetricRubricTrait, response: str) -> VerificationResultRubric:
    asked = _CELLS if trait.evaluation_mode == "full_matrix" else _CELLS[:-1]

    def read(reply: dict[str, Any]) -> dict[str, list[str]]:
        return {cell: _phrases(reply, cell, trait) if cell in asked else [] for cell in _CELLS}

    schema = object_of({cell: {"type": "array", "items": {"type": "string"}} for cell in asked})
    lists = await case.judge.try_to_ask(metric_prompt(case, trait, response), schema, read, stage=STAGE)
    if lists is None:
        warn_unscored(case, trait.name)
        return VerificationResultRubric(metric_trait_scores={trait.name: {}})
    metrics = _metrics(*(len(lists[cell]) for cell in _CELLS))
    return VerificationResultRubric(
        metric_trait_scores={trait.name: {name: metrics[name] for name in trait.metrics}},
        metric_trait_confusion_lists={trait.name: lists},
    )


def _phrases(reply: dict[str, Any], cell: str, trait: MetricRubricTrait) -> list[str]:
    phrases = reply.get(cell)
    if not isinstance(phrases, list) or not all(isinstance(phrase, str) for phrase in phrases):
        raise ValueError(f'"{cell}" must be a list of strings, which may be empty')
    if not trait.repeated_extraction:
        return phrases
    distinct: dict[str, str] = {}
    for phrase in filter(str.strip, phrases):
        distinct.setdefault(phrase.strip().lower(), phrase)
    return list(distinct.values())


def _metrics(tp: int, fn: int, fp: int, tn: int) -> dict[str, float]:
    return {
        "precision": _share(tp, tp + fp),
        "recall": _share(tp, tp + fn),
        "f1": _share(2 * tp, 2 * tp + fp + fn),
        "specificity": _share(tn, tn + fp),
        "accuracy": _share(tp + tn, tp + fn + fp + tn),
    }


def _share(part: int, whole: int) -> float:
    return part / whole if whole else 0.0
