"""Views of a result set as tables. Only making a data frame needs pandas."""

from karenina.analysis.frames.judgments import JudgmentResults
from karenina.analysis.frames.rubrics import RubricResults
from karenina.analysis.frames.templates import TemplateResults

__all__ = ["JudgmentResults", "RubricResults", "TemplateResults"]
