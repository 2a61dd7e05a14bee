"""The options of an import, and the checks that a cell or a flag may name."""

from dataclasses import dataclass, fields
from typing import Literal, get_args, get_origin

from karenina.exceptions import InputError
from karenina.matching import Kind, Truth
from karenina.matching.numbers import DateOrder, Mark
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


ChoiceBy = Literal["label", "text", "from-0", "from-1"]
TextBy = Literal["words", "meaning"]


@dataclass(frozen=True, kw_only=True)
class Options:
    """The flags of `karenina import`. None leaves the matter to the table."""

    name: str | None = None
    sheet: str | None = None
    encoding: str = "utf-8-sig"
    question_column: str | None = None
    answer_column: str | None = None
    id_column: str | None = None
    keywords_column: str | None = None
    context_column: str | None = None
    skip_incomplete: bool = False
    type: Kind | None = None
    tolerance: float | str | None = None
    decimal: Mark | None = None
    date_order: DateOrder | None = None
    choice_by: ChoiceBy | None = None
    text_by: TextBy | None = None

    def __post_init__(self) -> None:
        for item in fields(self):
            value, kinds = getattr(self, item.name), get_args(item.type)
            if value is not None and kinds and get_origin(kinds[0]) is Literal and value not in get_args(kinds[0]):
                raise InputError(f"{item.name} cannot be {value!r}. Use {', '.join(get_args(kinds[0]))}.")
