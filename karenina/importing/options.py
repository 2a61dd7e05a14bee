"""The options of an import. It imports no pydantic, so --help can use it."""

from dataclasses import dataclass, fields
from typing import Literal, get_args, get_origin

from karenina.exceptions import InputError
from karenina.matching import Kind
from karenina.matching.numbers import DateOrder, Mark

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
