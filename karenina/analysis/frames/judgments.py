"""The excerpts and reasoning behind each template field."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from karenina.analysis.frames.templates import field_match
from karenina.analysis.frames.view import Line, View
from karenina.schemas.verification import VerificationResult, VerificationResultTemplate

if TYPE_CHECKING:
    import pandas as pd

_COLUMNS = """attribute_name gt_attribute_value llm_attribute_value attribute_match attribute_reasoning
    attribute_hallucination_risk excerpt_index excerpt_text excerpt_confidence excerpt_similarity_score"""


class JudgmentResults(View):
    """The evidence that deep judgment found for each template field."""

    def to_dataframe(self) -> "pd.DataFrame":
        """A line for each excerpt of each deeply judged field. A field with no excerpt has one line."""
        return self._frame(_COLUMNS, _lines)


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
