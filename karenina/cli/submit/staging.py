"""What leaves this machine with a job, and whether what the job writes will outlive it."""

import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from karenina.cli.submit.command import Command
from karenina.cli.terminal import warn
from karenina.exceptions import InputError
from karenina.schemas.config.masking import MASK, masked_by_sight, masked_command, without_masks
from karenina.schemas.config.models import MAY_HOLD_SECRETS, ModelConfig
from karenina.schemas.config.withholding import places_of_stand_ins
from karenina.schemas.problems import parse
from karenina.storage import files
from karenina.storage.presets import find_preset

# The parameters that name files, in any command. A run needs one of RESULTS.
INPUTS = ("benchmark_path", "preset", "replay", "manual_traces", "prior", "deep_judgment_rubric_config")
INPUT_FOLDERS = ("workspace_root",)
RESULTS = ("output", "resume", "run_root")
OUTPUTS = (*RESULTS, "workspace_output_dir")

# In a preset: prose, and tables whose keys the user names, where "get_token" is no secret.
_PROSE = ("description", "system_prompt", "mcp_tool_description_overrides")
_NAMED_BY_USER = ("mcp_urls_dict",)
_KEYS_ADVICE = "Set keys in the environment of the cluster's head node, and name an endpoint's in endpoint_api_key_env."
_IF_NO_KEY = 'If it is no key, list its name in the model\'s "safe_to_store".'
_LASTING = "Give a URL, such as s3://bucket/run.json, or an absolute path on a disk that outlives the cluster."


def staged(command: Command, folder: Path) -> Command:
    """Copy the local inputs into the folder. Returns the command as it must be run from there."""
    if not any(name in command.parameters for name in RESULTS):
        raise InputError(f"{' '.join(command.names)} is not a run, so it cannot be submitted. Use it on this machine.")
    if "--interactive" in command.switches:
        raise InputError(
            "a job has nobody to answer --interactive. Save a preset here first, with "
            "karenina verify BENCHMARK --interactive --dry-run, and submit that with --preset."
        )
    if "ray_address" in command.values:
        raise InputError("a job runs on the cluster that it is sent to. Remove --ray-address.")
    values = dict(command.values)
    for name, typed in command.values.items():
        if any(masked_command([command.label(name), value])[1] != value for value in typed):
            raise InputError(f"{command.label(name)} holds a secret, which the job's log would show. {_KEYS_ADVICE}")
        if name in (*INPUTS, *INPUT_FOLDERS):
            values[name] = [_stage(name, value, folder, Path(name, str(index))) for index, value in enumerate(typed)]
    return replace(command, values=values)


def check_outputs(command: Command) -> None:
    if not any(name in command.values for name in RESULTS):
        raise InputError(f"without --output, the results would vanish with the job. {_LASTING}")
    outputs = [(f"{command.label(name)} {value}", value) for name in OUTPUTS for value in command.values.get(name, ())]
    for typed, value in outputs:
        is_path = files.local_path(value) is not None
        if value.startswith("memory://") or (is_path and not value.removeprefix("file://").startswith("/")):
            raise InputError(f"{typed}: would vanish with the job, whose folder is deleted when it ends. {_LASTING}")
        if is_path:
            warn(f"{typed} is a path on the head node. It must be on a disk that outlives that node.")
    is_optional = "progressive_save" in command.parameters and not {"resume", "run_root"} & set(command.values)
    if is_optional and "--progressive-save" not in command.switches:
        warn("without --progressive-save, a job that is restarted after it has finished pays again.")
    if "--overwrite" in command.switches or "run_root" in command.values:
        warn("with --overwrite or --run-root, a job that is restarted starts afresh, and pays again.")


def _stage(name: str, location: str, folder: Path, place: Path) -> str:
    if name == "preset" and files.local_path(location):
        location = find_preset(location)
    source = files.local_path(location)
    if source is None:
        return location
    if _is_dotenv(source):
        raise InputError(f"{location}: a .env file is never sent to a cluster. {_KEYS_ADVICE}")
    if name == "preset" and (found := list(_secrets(files.read_json(source), "", ""))):
        raise InputError(f"{location}: holds a key, in {', '.join(found)}. Remove it. {_KEYS_ADVICE} {_IF_NO_KEY}")
    target = folder / "inputs" / place / ("folder" if name in INPUT_FOLDERS else source.name)
    target.parent.mkdir(parents=True)
    with files.explained(location, "read"):
        if name in INPUT_FOLDERS:
            shutil.copytree(source, target, ignore=lambda at, names: [n for n in names if _is_dotenv(Path(at, n))])
        else:
            # Not copyfile, which refuses the pipe of `<(command)`.
            with source.open("rb") as original, target.open("wb") as copy:
                shutil.copyfileobj(original, copy)
    return target.relative_to(folder).as_posix()


def _is_dotenv(path: Path) -> bool:
    return any(name == ".env" or name.startswith(".env.") for name in (path.name, path.resolve().name))


def _secrets(value: object, name: str, where: str) -> Iterator[str]:
    """The places in a preset that hold a secret. A mask is none."""
    if name in _PROSE or not value or value == MASK or isinstance(value, int | float):
        return
    is_secret_name = masked_by_sight("", name) == MASK
    if isinstance(value, dict) and not is_secret_name:
        for key, inner in value.items():
            yield from _secrets(inner, "" if name in _NAMED_BY_USER else key, f"{where}.{key}".lstrip("."))
    elif isinstance(value, list) and name.endswith("_models"):
        for index, inner in enumerate(value):
            place = f"{where}[{index}]"
            yield from list(_secrets(inner, "", place)) or _possible_secrets(inner, place)
    elif masked_by_sight(kept := without_masks(value), name) != kept:
        yield where


def _possible_secrets(settings: object, where: str) -> Iterator[str]:
    """The places in a model's settings that a state would withhold too."""
    # Flags may complete an entry that is not valid by itself, so only the settings that can hold a key are read.
    if isinstance(settings, dict):
        with suppress(InputError):
            own = {name: value for name, value in settings.items() if name in (*MAY_HOLD_SECRETS, "safe_to_store")}
            model = parse(ModelConfig, {"id": "any", "model_name": "any", "interface": "claude_tool"} | own, where)
            yield from places_of_stand_ins(model.to_stored(), where)
