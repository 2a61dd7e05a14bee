"""From rows to conclusions: statistics, data frames and the HTML report."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from karenina.analysis.comparisons import Comparison
    from karenina.analysis.contrasts import Agreement, Dispute, Suspect
    from karenina.analysis.report import Report
    from karenina.analysis.scores import KeywordScore, ModelUsage, Score, Unanswered
    from karenina.analysis.traits import TraitScore
    from karenina.storage.files import Location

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
    from karenina.analysis.sources import source_at

    return build_report([source_at(name) for name in dict.fromkeys(map(str, (location, *more)))])


def __getattr__(name: str) -> Any:
    # Lazy, so that a data frame or a summary does not import all that reading a journal takes.
    if name in __all__:
        for part in ("comparisons", "contrasts", "scores", "traits", "report"):
            if found := getattr(importlib.import_module(f"{__name__}.{part}"), name, None):
                return found
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
