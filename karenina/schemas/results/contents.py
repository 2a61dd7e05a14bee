"""What a row's maps of fields and scores say, apart from the bookkeeping that is kept in them."""

from collections.abc import Iterable, Mapping
from typing import Any


def fields_read(parsed: Mapping[str, Any] | None) -> dict[str, Any]:
    """What was read in the answer. An imported row keeps the judge's comparison beside it, which is no field."""
    fields = dict(parsed or {})
    match fields:
        case {"compared": {"with": _, "same": bool()}}:
            del fields["compared"]
    return fields


def traits_without_scores(applying: Iterable[str] | None, scores: Iterable[str]) -> list[str]:
    """The traits that applied to a row and gave nothing. A trait's parts are named `trait.part`."""
    given = {name for score in scores for name in (score, score.rpartition(".")[0], score.partition(".")[0])}
    return [name for name in applying or () if name not in given]
