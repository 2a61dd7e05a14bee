"""Finding and counting a benchmark's questions. Results are dicts as `get_question` gives them, in order."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

from karenina.benchmark import entries
from karenina.benchmark.contents import BenchmarkContents
from karenina.benchmark.entries import as_dict, as_whole_dict
from karenina.exceptions import InputError
from karenina.schemas.checkpoint import Entry
from karenina.schemas.text import to_json

_FIELDS = tuple(as_whole_dict(Entry(id="", text="", raw_answer="", template="")))


class Queries(BenchmarkContents):
    """A field is a key of a question's dict, `finished`, or a path into one, such as `custom_metadata.topic`."""

    def get_finished_questions(self, ids_only: bool = False) -> list[str] | list[dict[str, Any]]:
        return self._listed(lambda entry: entry.finished, ids_only)

    def get_unfinished_questions(self, ids_only: bool = False) -> list[str] | list[dict[str, Any]]:
        return self._listed(lambda entry: not entry.finished, ids_only)

    def filter_questions(
        self,
        finished: bool | None = None,
        has_template: bool | None = None,
        has_rubric: bool | None = None,
        author: str | None = None,
        custom_filter: Callable[[dict[str, Any]], object] | None = None,
    ) -> list[dict[str, Any]]:
        """The questions that meet every condition given. `has_rubric` is about their own, and `author` is a name."""

        def fits(entry: Entry) -> bool:
            return (
                finished in (None, entry.finished)
                and (has_template is None or has_template == entries.has_template(entry))
                and has_rubric in (None, entries.has_rubric(entry))
                and author in (None, (entry.author or {}).get("name"))
                and (custom_filter is None or bool(custom_filter(as_whole_dict(entry))))
            )

        return self._where(fits)

    def filter_by_metadata(
        self, field_path: str, value: Any, match_mode: Literal["exact", "in", "contains", "regex"] = "exact"
    ) -> list[dict[str, Any]]:
        """The questions whose field matches. One that is a list, as `keywords` is, matches if an item does."""
        _check_field(field_path)
        matches = _matcher(value, match_mode)

        def fits(entry: Entry) -> bool:
            found = _field(as_whole_dict(entry), field_path)
            return matches(found) or (isinstance(found, list) and any(map(matches, found)))

        return self._where(fits)

    def filter_by_custom_metadata(self, match_all: bool = True, **criteria: Any) -> list[dict[str, Any]]:
        """The questions whose `custom_metadata` has all these values, or any of them."""
        enough = all if match_all else any
        return self._where(
            lambda entry: enough(item in (entry.custom_metadata or {}).items() for item in criteria.items())
        )

    def search_questions(
        self,
        query: str | Sequence[str],
        match_all: bool = True,
        fields: Sequence[str] | None = None,
        case_sensitive: bool = False,
        regex: bool = False,
    ) -> list[dict[str, Any]]:
        """The questions whose text, or whose `fields`, hold a phrase, or all or any of several."""
        flags, enough = re.NOFLAG if case_sensitive else re.IGNORECASE, all if match_all else any
        patterns = [_pattern(term if regex else re.escape(term), flags) for term in _several(query)]
        paths = list(map(_check_field, _several(fields or "question")))

        def fits(entry: Entry) -> bool:
            question = as_whole_dict(entry)
            texts = [text for path in paths for text in _texts(_field(question, path))]
            return enough(any(map(pattern.search, texts)) for pattern in patterns)

        return self._where(fits)

    def count_by_field(self, field_path: str, questions: Iterable[Mapping[str, Any]] | None = None) -> dict[Any, int]:
        """How many questions have each value, commonest first. A list counts for each item, and no value as None."""
        _check_field(field_path)
        ids = self.get_question_ids() if questions is None else [question["id"] for question in questions]
        counts = Counter[Any]()
        for question_id in ids:
            found = _field(as_whole_dict(self._entry(question_id)), field_path)
            values = (found or [None]) if isinstance(found, list) else [found]
            counts.update(dict.fromkeys(map(_hashable, values), 1))
        return dict(counts.most_common())

    def _where(self, fits: Callable[[Entry], bool]) -> list[dict[str, Any]]:
        return [as_dict(entry) for entry in self._checkpoint.entries.values() if fits(entry)]

    def _listed(self, fits: Callable[[Entry], bool], ids_only: bool) -> list[str] | list[dict[str, Any]]:
        if ids_only:
            return [entry.id for entry in self._checkpoint.entries.values() if fits(entry)]
        return self._where(fits)


def _check_field(path: str) -> str:
    if path.partition(".")[0] not in _FIELDS:
        raise InputError(
            f"a question has no field {path!r}. It has {', '.join(_FIELDS)}. "
            f'One of your own is "custom_metadata.{path}".'
        )
    return path


def _field(value: object, path: str) -> Any:
    if isinstance(value, list):
        return [_field(item, path) for item in value]
    if not isinstance(value, dict):
        return None
    # A key may hold a dot itself, as a spreadsheet's "Ref. no" does.
    first, _, rest = path.partition(".")
    return value[path] if path in value else _field(value.get(first), rest)


def _matcher(wanted: Any, mode: str) -> Callable[[Any], bool]:
    match mode:
        case "exact":
            return lambda found: bool(found == wanted)
        case "in" if isinstance(wanted, list | tuple | set | frozenset):
            return lambda found: found in list(wanted)
        case "contains" | "regex" if isinstance(wanted, str):
            pattern = _pattern(wanted if mode == "regex" else re.escape(wanted))
            return lambda found: any(map(pattern.search, _texts(found)))
    raise InputError(
        f'match_mode should be "exact", "in" with a list, or "contains" or "regex" with text, '
        f"not {mode!r} with {wanted!r:.60}"
    )


def _pattern(source: str, flags: re.RegexFlag = re.NOFLAG) -> re.Pattern[str]:
    try:
        return re.compile(source, flags)
    except re.error as error:
        raise InputError(f"{source!r} is not a regular expression: {error}") from None


def _texts(value: object) -> list[str]:
    if isinstance(value, dict | list):
        return [text for inner in (value.values() if isinstance(value, dict) else value) for text in _texts(inner)]
    return [] if value is None else [str(value)]


def _several(given: str | Sequence[str]) -> Sequence[str]:
    return [given] if isinstance(given, str) else given


def _hashable(value: object) -> object:
    return to_json(value, sort_keys=True).decode() if isinstance(value, dict | list) else value
