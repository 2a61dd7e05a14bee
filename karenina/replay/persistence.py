"""A replay store's JSON file."""

from pydantic import BaseModel, ConfigDict

from karenina.exceptions import InputError, ReplayPersistenceError
from karenina.schemas.json_model import to_standard_json
from karenina.schemas.problems import parse
from karenina.schemas.replay import ReplayEntry, ReplayKey, ReplayMissPolicy, ReplayStore
from karenina.storage.files import Location, read_json, write_bytes

VERSION = 1


class _Item(BaseModel):
    model_config = ConfigDict(defer_build=True)

    key: ReplayKey
    entry: ReplayEntry


class _File(BaseModel):
    model_config = ConfigDict(defer_build=True)

    miss_policy: ReplayMissPolicy = "fall_through"
    entries: list[_Item]


def dump(store: ReplayStore, path: Location) -> None:
    """Write the store, replacing any file at `path` in one step."""
    entries = [{"key": key.model_dump(), "entry": entry.model_dump()} for key, entry in store.entries]
    document = {"version": VERSION, "miss_policy": store.miss_policy, "entries": entries}
    write_bytes(path, to_standard_json(document, indent=2) + b"\n")


def load(path: Location, *, miss_policy: ReplayMissPolicy | None = None) -> ReplayStore:
    """Read a store. `miss_policy`, if given, replaces the file's. Of two entries with one key, the last is kept."""
    try:
        file = _read(path)
    except InputError as error:
        raise ReplayPersistenceError(error.message) from None
    return ReplayStore(miss_policy or file.miss_policy, ((item.key, item.entry) for item in file.entries))


def _read(path: Location) -> _File:
    match read_json(path):
        case {"version": version, "entries": _} as document if version in (VERSION, str(VERSION)):
            return parse(_File, document, str(path))
        case {"version": version, "entries": _}:
            raise InputError(f'{path}: "version" is {version!r:.40}, but only version {VERSION} can be read')
        case {"results": _} | {"runs": _} | [{"metadata": _}, *_]:
            raise InputError(
                f"{path}: holds results, not a replay store. "
                "Make a store from them with VerificationResultSet.to_replay_store().save(path)."
            )
        case _:
            raise InputError(f'{path}: not a replay store, which looks like {{"version": {VERSION}, "entries": [...]}}')
