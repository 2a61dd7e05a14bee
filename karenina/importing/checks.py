"""How one answer is checked, and the template that says so."""

from dataclasses import dataclass

from karenina.matching.kinds import Truth
from karenina.schemas.primitives import AnswerMatch

_AS_WRITTEN = "The final answer alone, in the response's own words."
_YES_OR_NO = "True if the response answers yes or true, and false if it answers no or false."
_ONE_OPTION = "The option that the response chooses. Null if it chooses several, or none."
_OPTIONS = "All the options that the response chooses."


@dataclass(frozen=True, slots=True)
class Check:
    """`reading` tells the user what passes. `doubt` says what to look at, if the reading was a close call."""

    truth: Truth
    match: AnswerMatch
    reading: str
    doubt: str | None = None

    def source(self) -> str:
        """The template. A cell's text goes into it only by `repr`, and the judge is never told the answer."""
        annotation, description = "str", _AS_WRITTEN
        if isinstance(self.truth, bool):
            annotation, description = "bool", _YES_OR_NO
        elif self.match.options:
            annotation, description = f"Literal[{', '.join(map(repr, self.match.options))}]", _ONE_OPTION
            if isinstance(self.truth, list):
                annotation, description = f"list[{annotation}]", _OPTIONS
        given = self.match.model_dump(exclude_defaults=True, mode="json")
        return (
            "class Answer(BaseAnswer):\n"
            f"    answer: {annotation} = VerifiedField(\n"
            f"        description={description!r},\n"
            f"        ground_truth={self.truth!r},\n"
            f"        verify_with=AnswerMatch({', '.join(f'{name}={value!r}' for name, value in given.items())}),\n"
            "    )\n"
        )
