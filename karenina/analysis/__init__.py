"""From rows to conclusions: statistics, data frames and the HTML report."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from karenina.analysis.conclusions import Agreement, Comparison, Dispute, Suspect
    from karenina.analysis.report import Report
    from karenina.analysis.scores import KeywordScore, ModelUsage, Score, TraitScore, Unanswered
    from karenina.files import Location


__all__ = [
    "Agreement",
    "Comparison",
    "Dispute",
    "KeywordScore",
    "ModelUsage",
    "Report",
    "Score",
    "Suspect",
    "TraitScore",
    "Unanswered",
    "load_report",
]


def load_report(location: "Location", *more: "Location") -> "Report":
    """What `karenina report` concludes from exports, or from the state files of runs that are unfinished."""
    from karenina.analysis.report import build_report
    from karenina.analysis.rows import source_at

    return build_report([source_at(name) for name in dict.fromkeys(map(str, (location, *more)))])


def __getattr__(name: str) -> Any:
    # Lazy, so that a data frame or a summary does not import all that reading a journal takes.
    if name in __all__:
        for part in ("conclusions", "scores", "report"):
            if found := getattr(importlib.import_module(f"{__name__}.{part}"), name, None):
                return found
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
