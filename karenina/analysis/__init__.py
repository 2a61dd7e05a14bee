"""From rows to conclusions: statistics, data frames and the HTML report."""

import importlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from karenina.analysis.conclusions import Agreement, Comparison, Dispute, Suspect
    from karenina.analysis.conversations import PathCount
    from karenina.analysis.gate import Change, Gate
    from karenina.analysis.labels import JudgeErrors, Label
    from karenina.analysis.report import Report
    from karenina.analysis.scores import KeywordScore, ModelUsage, Score, TraitComparison, TraitScore, Unanswered
    from karenina.files import Location


__all__ = [
    "Agreement",
    "Change",
    "Comparison",
    "Dispute",
    "Gate",
    "JudgeErrors",
    "KeywordScore",
    "ModelUsage",
    "PathCount",
    "Report",
    "Score",
    "Suspect",
    "TraitComparison",
    "TraitScore",
    "Unanswered",
    "load_report",
]


def load_report(
    location: "Location",
    *more: "Location",
    labels: "Sequence[Label]" = (),
    baseline: "Location | None" = None,
    max_drop: float | None = None,
    min_pass_rate: float | None = None,
) -> "Report":
    """What `karenina report` concludes from exports, or from the state files of runs that are unfinished.

    `labels` are what `karenina.importing.read_labels` gives. The gate's thresholds are fractions.
    """
    from karenina.analysis.report import build_report
    from karenina.analysis.rows import source_at

    sources = [source_at(name) for name in dict.fromkeys(map(str, (location, *more)))]
    before = None if baseline is None else source_at(baseline)
    return build_report(sources, labels=labels, baseline=before, max_drop=max_drop, min_pass_rate=min_pass_rate)


def __getattr__(name: str) -> Any:
    # Lazy, so that a data frame or a summary does not import all that reading a journal takes.
    if name in __all__:
        for part in ("conclusions", "gate", "scores", "report"):
            if found := getattr(importlib.import_module(f"{__name__}.{part}"), name, None):
                return found
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
