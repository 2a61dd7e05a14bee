"""Presets: a run's settings in a JSON file, found by location or by name."""

import logging
import os
import posixpath
import re
import uuid
from datetime import UTC, datetime
from typing import Any

from karenina.exceptions import InputError, MissingFileError
from karenina.schemas.config.withholding import places_of_stand_ins
from karenina.schemas.problems import check_depth, parse
from karenina.schemas.text import to_json
from karenina.schemas.verification.config import VerificationConfig
from karenina.storage.files import (
    Location,
    exists,
    explained,
    filesystem,
    is_same,
    local_path,
    make_folder,
    read_json,
    write_bytes,
)

_LONGEST_NAME = 100
_LONGEST_DESCRIPTION = 500
_LONGEST_STEM = 96

_log = logging.getLogger("karenina")


def presets_folder() -> str:
    return os.environ.get("KARENINA_PRESETS_DIR") or "presets"


def list_presets() -> dict[str, str]:
    """The location of each preset in the presets folder, by the name that finds it."""
    folder = presets_folder()
    with explained(folder, "list"):
        if path := local_path(folder):
            found = [file.name for file in path.glob("*.json") if file.is_file()]
        else:
            fs, inner = filesystem(folder)
            found = [posixpath.basename(file) for file in fs.glob(posixpath.join(inner, "*.json"))]
    names = sorted(file.removesuffix(".json") for file in found if not file.startswith("."))
    return {name: posixpath.join(folder, f"{name}.json") for name in names}


def find_preset(name_or_location: Location) -> str:
    """The file itself if there is one, else the preset of that name in the presets folder."""
    name, folder = os.fspath(name_or_location), presets_folder()
    if _is_file(name):
        return name
    if "/" in name:
        raise MissingFileError(f"{name}: no such preset file")
    for file_name in (name, f"{name}.json", f"{_stem(name)}.json"):
        if _is_file(location := posixpath.join(folder, file_name)):
            return location
    known = list_presets()
    fix = f"It has: {', '.join(known)}." if known else "Give the file's path, or set KARENINA_PRESETS_DIR."
    raise MissingFileError(f'{name}: no such preset file, here or in the folder "{folder}". {fix}')


def read_preset_config(name_or_location: Location) -> tuple[str, dict[str, Any]]:
    """A preset's location and its settings, not yet validated, so that flags can be laid over them."""
    location = find_preset(name_or_location)
    preset = read_json(location)
    if isinstance(preset, dict) and (strays := [key for key in preset if key in VerificationConfig.model_fields]):
        raise InputError(f'{location}: settings belong inside "config". Move these there: {", ".join(strays)}.')
    if not isinstance(preset, dict) or not isinstance(preset.get("config"), dict):
        raise InputError(
            f'{location}: not a preset. Expected {{"config": {{"answering_models": [...], "parsing_models": [...]}}}}.'
        )
    check_depth(preset["config"], location)
    return location, preset["config"]


def load_preset(name_or_location: Location) -> VerificationConfig:
    location, config = read_preset_config(name_or_location)
    return parse(VerificationConfig, config, location, context={"stored": True})


def find_to_delete(name_or_location: Location) -> str:
    """Outside the presets folder, only a file that reads as a preset: the name may as well be that of results."""
    location = find_preset(name_or_location)
    if not any(is_same(location, listed) for listed in list_presets().values()):
        read_preset_config(location)
    return location


def new_preset_location(name: str, description: str | None = None, presets_dir: Location | None = None) -> str:
    """Where such a preset would be saved. Raises if it could not be."""
    if not name.strip() or len(name) > _LONGEST_NAME:
        raise InputError(f"a preset's name should have 1 to {_LONGEST_NAME} characters")
    if description and len(description) > _LONGEST_DESCRIPTION:
        raise InputError(f"a preset's description should have at most {_LONGEST_DESCRIPTION} characters")
    location = posixpath.join(presets_dir or presets_folder(), f"{_stem(name) or 'preset'}.json")
    if exists(location):
        raise InputError(f"{location}: this preset already exists. Choose another name, or delete it first.")
    return location


def save_preset(
    config: VerificationConfig, name: str, description: str | None = None, presets_dir: Location | None = None
) -> dict[str, Any]:
    """Write a new preset, never over another. Returns its id, name, description, times and `filepath`."""
    location = new_preset_location(name, description, presets_dir)
    make_folder(presets_dir or presets_folder())
    now = datetime.now(UTC).isoformat()
    about = {"id": str(uuid.uuid4()), "name": name, "description": description}
    times = {"created_at": now, "updated_at": now}
    write_bytes(location, to_json({**about, "config": config.to_stored(), **times}, indent=2) + b"\n")
    for model in (*config.answering_models, *config.parsing_models):
        if places := ", ".join(places_of_stand_ins(model.to_stored())):
            _log.warning(
                '%s lacks %s of "%s", which may hold a key. Write it in before use.', location, places, model.id
            )
    return {**about, **times, "filepath": location}


def _stem(name: str) -> str:
    kept = re.sub(r"[^a-z0-9-]", "", name.lower().replace(" ", "-"))
    return re.sub(r"-+", "-", kept).strip("-")[:_LONGEST_STEM]


def _is_file(location: str) -> bool:
    # A folder of results may well share its name with a preset.
    path = local_path(location)
    return exists(location) and not (path and path.is_dir())
