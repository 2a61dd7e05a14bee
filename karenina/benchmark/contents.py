"""What a benchmark holds: its details and its questions, loaded, saved and looked up."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any, Self, overload

from karenina.benchmark.entries import as_dict
from karenina.exceptions import InputError
from karenina.schemas.checkpoint import DEFAULT_CREATOR, DEFAULT_VERSION, Checkpoint, Entry, IdMaker
from karenina.schemas.entities.question import now
from karenina.storage.checkpoint import load_checkpoint, save_checkpoint
from karenina.storage.files import Location, absolute, local_path


class _Detail:
    """A text attribute of the benchmark that lives in its checkpoint."""

    def __init__(self, *, required: bool = False) -> None:
        self._required = required

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, benchmark: "BenchmarkContents | None", owner: type) -> str:
        if benchmark is None:
            return self  # type: ignore[return-value]
        value = getattr(benchmark._checkpoint, self._name) or ""
        # A file's creator may be a whole Person.
        return str(value.get("name", "") if isinstance(value, dict) else value)

    def __set__(self, benchmark: "BenchmarkContents", value: str | None) -> None:
        if not isinstance(value, str | None):
            raise InputError(f"a benchmark's {self._name} must be text, not {value!r:.60}")
        if self._required and not value:
            raise InputError(f"a benchmark's {self._name} cannot be empty")
        setattr(benchmark._checkpoint, self._name, value)


class BenchmarkContents:
    """Questions in order, each with a template, and the rubrics that score their answers."""

    name = _Detail(required=True)
    description = _Detail()
    version = _Detail()
    creator = _Detail()
    id = _Detail()

    def __init__(
        self,
        name: str,
        description: str = "",
        version: str = DEFAULT_VERSION,
        creator: str = DEFAULT_CREATOR,
        workspace_root: Location | None = None,
    ) -> None:
        self._checkpoint = Checkpoint(name=name)
        self._ids = IdMaker()
        self._order: list[str] = []
        self._location: str | None = None
        self.name, self.description, self.version, self.creator = name, description, version, creator
        self.set_workspace_root(workspace_root)

    @classmethod
    def create(
        cls,
        name: str,
        description: str = "",
        version: str = DEFAULT_VERSION,
        creator: str = DEFAULT_CREATOR,
        workspace_root: Location | None = None,
    ) -> Self:
        return cls(name, description, version, creator, workspace_root)

    @classmethod
    def load(cls, path: Location, workspace_root: Location | None = None) -> Self:
        """Read a checkpoint from a path or URL, running none of its code."""
        checkpoint = load_checkpoint(path)
        benchmark = cls(checkpoint.name, workspace_root=workspace_root)
        benchmark._checkpoint, benchmark._location = checkpoint, absolute(path)
        return benchmark

    def save(self, path: Location, save_deep_judgment_config: bool = False) -> str:
        """Write a checkpoint and return where: any suffix but `.json` becomes `.jsonld`. Results are not saved."""
        location = save_checkpoint(self._checkpoint, path, save_deep_judgment_config)
        self._location = absolute(location)
        return location

    def clone(self) -> Self:
        """A copy that shares nothing with this benchmark. It has no stored results, and no file until it is saved."""
        twin = type(self)(self.name, workspace_root=self.workspace_root)
        twin._checkpoint = deepcopy(self._checkpoint)
        return twin

    @property
    def workspace_root(self) -> Path | str | None:
        """The folder or URL that the questions' workspace paths are relative to. It is not saved."""
        return self._workspace_root

    def set_workspace_root(self, path: Location | None) -> None:
        self._workspace_root = None if path is None else local_path(path) or str(path)

    def get_question(self, question_id: str) -> dict[str, Any]:
        return as_dict(self._entry(question_id))

    def get_question_ids(self) -> list[str]:
        return list(self._checkpoint.entries)

    def get_all_questions(self, ids_only: bool = False) -> list[str] | list[dict[str, Any]]:
        return self.get_question_ids() if ids_only else list(self)

    def __len__(self) -> int:
        return len(self._checkpoint.entries)

    def __contains__(self, question_id: object) -> bool:
        return question_id in self._checkpoint.entries

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return map(self.get_question, self.get_question_ids())

    @overload
    def __getitem__(self, key: str | int) -> dict[str, Any]: ...
    @overload
    def __getitem__(self, key: slice) -> list[dict[str, Any]]: ...
    def __getitem__(self, key: str | int | slice) -> dict[str, Any] | list[dict[str, Any]]:
        """A question by id or by position, or a slice of them."""
        if isinstance(key, str):
            return self.get_question(key)
        if len(self._order) != len(self):
            self._order = self.get_question_ids()
        if isinstance(key, slice):
            return [self.get_question(question_id) for question_id in self._order[key]]
        return self.get_question(self._order[key])

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r} {self.version}: {self.finished_count} of {len(self)} finished>"

    @property
    def question_count(self) -> int:
        return len(self)

    @property
    def finished_count(self) -> int:
        return sum(entry.finished for entry in self._checkpoint.entries.values())

    @property
    def is_empty(self) -> bool:
        return not (self._checkpoint.entries or self._checkpoint.scenarios)

    @property
    def is_complete(self) -> bool:
        """Whether there are questions and all of them are finished."""
        return 0 < len(self) == self.finished_count

    def get_progress(self) -> float:
        """The percentage of questions that are finished."""
        return 100 * self.finished_count / len(self) if len(self) else 0.0

    def _entry(self, question_id: str) -> Entry:
        if question_id not in self:
            raise InputError(f"question not found: {question_id!r}. get_question_ids() lists those of {self.name!r}.")
        return self._checkpoint.entries[question_id]

    def _change(self, entry: Entry, **changes: Any) -> None:
        self._checkpoint.entries[entry.id] = replace(entry, date_modified=now(), **changes)

    def _add(self, entry: Entry) -> None:
        self._checkpoint.entries[entry.id] = entry
        self._order.append(entry.id)

    def _remove(self, question_id: str) -> None:
        del self._checkpoint.entries[question_id]
        # Listed again when a position is next asked for. Searching it here would make many removals quadratic.
        self._order.clear()
