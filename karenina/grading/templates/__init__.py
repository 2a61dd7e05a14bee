"""Running an answer template: from its source to a schema for the judge, and from the judge's fields to a verdict."""

from karenina.grading.templates.errors import InvalidTemplateError, UnfitFieldsError
from karenina.grading.templates.template import Template, compile_template
from karenina.grading.templates.verdict import RegexOutcome, Verdict

__all__ = ["InvalidTemplateError", "RegexOutcome", "Template", "UnfitFieldsError", "Verdict", "compile_template"]
