"""The primitive that `karenina import` writes."""

from typing import Any

from pydantic import ConfigDict

from karenina.matching.dates import DateOrder
from karenina.matching.expected import Expected
from karenina.matching.kinds import Kind, MatchRules, expected_answer
from karenina.matching.numbers import Mark
from karenina.schemas.primitives.base import VerificationPrimitive


class AnswerMatch(VerificationPrimitive):
    """Passes what gives the same answer as the ground truth, which is written as in a table's cell.

    A template with this as its only field is graded in steps, and asks a judge only what code cannot settle.
    """

    model_config = ConfigDict(extra="forbid")

    kind: Kind | None = None
    tolerance: str | None = None
    decimal: Mark = "point"
    date_order: DateOrder | None = None
    options: tuple[str, ...] = ()
    synonyms: bool = True

    def expected(self, truth: Any, question: str = "") -> Expected:
        """Raises ValueError if the ground truth is not of the given kind."""
        written = truth if isinstance(truth, bool) else list(map(str, truth)) if isinstance(truth, list) else str(truth)
        rules = MatchRules(self.kind, self.tolerance, self.decimal, self.date_order, self.options)
        return expected_answer(written, question, rules)

    def check(self, extracted: Any, expected: Any) -> bool:
        return bool(self.expected(expected).read(as_reply(extracted)).verdict)


def as_reply(value: Any) -> str:
    """A field's value, as a reply would give it."""
    if isinstance(value, list):
        return ("; " if "," in "".join(map(str, value)) else ", ").join(map(as_reply, value))
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "" if value is None else str(value)
