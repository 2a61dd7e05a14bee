"""The options of an import. It imports no pydantic, so --help can use it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Literal, NamedTuple, get_args, get_origin

from karenina.exceptions import InputError
from karenina.matching import Kind
from karenina.matching.numbers import DateOrder, Mark

ChoiceBy = Literal["label", "text", "from-0", "from-1"]
TextBy = Literal["words", "meaning"]


class Answerers(NamedTuple):
    """What a run's answerers take from a table: the columns that they name, and those that hold their answers."""

    named: Sequence[str] = ()
    responses: Sequence[str] = ()
    prompt: str | None = None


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
    conversation_column: str | None = None
    image_column: Sequence[str] = ()
    tests_column: str | None = None
    criteria: Sequence[str] = ()
    skip_incomplete: bool = False
    type: Kind | None = None
    tolerance: float | str | None = None
    decimal: Mark | None = None
    date_order: DateOrder | None = None
    choice_by: ChoiceBy | None = None
    text_by: TextBy | None = None
    answerers: Answerers | None = field(default=None, repr=False)
    """Who will answer, if the table is run at once."""

    def __post_init__(self) -> None:
        for name in ("image_column", "criteria"):
            if isinstance(value := getattr(self, name), str):
                object.__setattr__(self, name, [value])
        if not all(text.strip() for text in self.criteria):
            raise InputError('--criteria is blank. Say what a good answer does, such as "Is polite".')
        for item in fields(self):
            value, kinds = getattr(self, item.name), get_args(item.type)
            if value is not None and kinds and get_origin(kinds[0]) is Literal and value not in get_args(kinds[0]):
                raise InputError(f"{item.name} cannot be {value!r}. Use {', '.join(get_args(kinds[0]))}.")
