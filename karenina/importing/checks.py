"""How one answer is checked, and the template that says so."""

from dataclasses import dataclass
from decimal import Decimal
from typing import TypeAlias

from karenina.importing.options import Kind

Truth: TypeAlias = bool | int | Decimal | str | list[str] | list[Decimal]


@dataclass(frozen=True, slots=True)
class Check:
    """`annotation` and `primitive` are source, into which a cell's text goes only by `repr`.

    The judge sees `annotation` and `description`, so only the kind `meaning` may have the answer there. `reading` is
    for the user, and so is `doubt`, which says what to look at if the reading was a close call. `is_by_words` marks
    what fails on a synonym, and `--text-by meaning` would replace.
    """

    kind: Kind
    annotation: str
    description: str
    truth: Truth
    primitive: str
    reading: str
    doubt: str | None = None
    is_by_words: bool = False
    preamble: str = ""

    def source(self) -> str:
        return (
            f"{self.preamble}"
            "class Answer(BaseAnswer):\n"
            f"    answer: {self.annotation} = VerifiedField(\n"
            f"        description={self.description!r},\n"
            f"        ground_truth={literal(self.truth)},\n"
            f"        verify_with={self.primitive},\n"
            "    )\n"
        )


def literal(value: Truth) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, Decimal):
        # Templates share a class only if their numbers have no exponent.
        return f"{value:f}" if -12 < value.adjusted() < 15 else repr(float(value))
    return repr(value)
