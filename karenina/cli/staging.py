"""Making a command fit to run on a cluster: its input files are copied, and its keys and outputs checked."""

import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import typer.main

from karenina import files
from karenina.cli.terminal import warn
from karenina.evaluating.lineup import Lineup, prompt_file
from karenina.exceptions import InputError
from karenina.importing.columns import file_columns
from karenina.importing.inputs import attachments_in
from karenina.importing.options import Options
from karenina.importing.tables import is_table, read_table
from karenina.schemas.config.functions import find_function
from karenina.schemas.config.models import MAY_HOLD_SECRETS, ModelConfig
from karenina.schemas.config.secrets import (
    MASK,
    masked_by_sight,
    masked_command,
    places_of_stand_ins,
    without_masks,
)
from karenina.schemas.validation import parse
from karenina.schemas.verification.config import find_preset, read_preset_config
from karenina.storage.attachments import checked_bytes, reaches_outside
from karenina.storage.checkpoint import load_checkpoint
from karenina.storage.scenarios import attachments_of


@dataclass(frozen=True)
class Command:
    """The command that a job will run, read by the same parser that will read it on the cluster."""

    names: tuple[str, ...]
    parameters: dict[str, Any]
    """Typer's parameters, by name."""
    values: dict[str, list[str]]
    """What was typed for each of them."""
    switches: tuple[str, ...]

    @classmethod
    def parse(cls, app: typer.Typer, arguments: list[str]) -> Self:
        command: Any = typer.main.get_command(app)
        names: list[str] = []
        rest = list(arguments) if arguments and arguments[0] in command.commands else ["verify", *arguments]
        while choices := getattr(command, "commands", None):
            if not rest or rest[0] not in choices:
                raise InputError(f"{' '.join(names)} needs one of: {', '.join(choices)}")
            names.append(rest.pop(0))
            command = choices[names[-1]]
        # The context checks the values. Only the parser tells those that were typed from the defaults.
        context = command.make_context(" ".join(["karenina", *names]), list(rest))
        typed, _, _ = command.make_parser(context).parse_args(rest)
        parameters = {parameter.name: parameter for parameter in command.params}
        given = {name: [value] if isinstance(value, str) else value for name, value in typed.items()}
        switches = {name: value for name, value in given.items() if isinstance(value, bool)}
        values = {name: list(value) for name, value in given.items() if value and name not in switches}
        flags = [(parameters[name].opts if on else parameters[name].secondary_opts)[0] for name, on in switches.items()]
        return cls(tuple(names), parameters, values, tuple(flags))

    def label(self, name: str) -> str:
        """A parameter as --help shows it."""
        flag: str = self.parameters[name].opts[0]
        return flag if flag.startswith("-") else flag.upper()

    def words(self) -> list[str]:
        """The arguments, in a form in which no value can be taken for a flag."""
        typed = [(self.label(name), value) for name in self.parameters for value in self.values.get(name, ())]
        options = [f"{label}={value}" for label, value in typed if label.startswith("-")]
        positional = [value for label, value in typed if not label.startswith("-")]
        return [*self.names, *options, *self.switches, "--", *positional]


# The parameters that name files, in any command. A run needs one of RESULTS.
INPUTS = ("benchmark_path", "preset", "replay", "manual_traces", "prior", "deep_judgment_rubric_config")
PROMPTS = ("system_prompts", "prompts")
INPUT_FOLDERS = ("workspace_root",)
RESULTS = ("output", "resume", "run_root")
OUTPUTS = (*RESULTS, "workspace_output_dir")

# In a preset: prose, headers, which are checked with their model, and tables whose keys the user names.
_PROSE = ("description", "system_prompt", "prompt_template", "http_headers", "mcp_tool_description_overrides")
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
        elif name in PROMPTS:
            places = ((value, Path(name, str(index))) for index, value in enumerate(typed))
            values[name] = [
                _stage(name, value, folder, place) if prompt_file(value) else value for value, place in places
            ]
    for location in filter(files.local_path, command.values.get("benchmark_path", ())):
        _stage_attachments(command, location, folder / values["benchmark_path"][0])
    for spec in _functions(command):
        _stage_function(spec, folder)
    return replace(command, values=values)


def _functions(command: Command) -> Iterator[str]:
    presets = [read_preset_config(name)[1] for name in command.values.get("preset", ()) if files.local_path(name)]
    listed = Lineup(models=command.values.get("models", ())).with_models(presets[0] if presets else {})
    for model in listed.get("answering_models") or ():
        if isinstance(model, dict) and model.get("interface") == "function":
            yield str(model.get("model_name") or model.get("id"))


def _stage_function(spec: str, folder: Path) -> None:
    """Its files keep their places below the working folder, so that its name and its imports stay the same."""
    function = find_function(spec)
    for path, source in {} if function.is_installed else function.sources.items():
        if spec.startswith(("/", "~")) or not Path(path).is_relative_to(Path.cwd()):
            raise InputError(f"{spec}: to be sent, it must be named by its path from here, and be below this folder")
        target = folder / Path(path).relative_to(Path.cwd())
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(source)


def _stage_attachments(command: Command, location: str, copy: Path) -> None:
    """Put the images and PDFs beside the copy of the benchmark. It is read here too, so its faults show at once."""
    top = files.folder_of(location)
    if is_table(copy):
        named = _attachments_of_table(copy, top, command.values)
    elif b'"attachments"' in copy.read_bytes():
        named = attachments_of(load_checkpoint(location))
    else:
        return
    for name in dict.fromkeys(name for name in named if name.startswith("/")):
        if reaches_outside(name, top) or not Path(name).is_relative_to(top):
            raise InputError(f"{name}: is outside the folder of {location}, so it cannot be sent. Move it there.")
        target = copy.parent / Path(name).relative_to(top)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(checked_bytes(name))


def _attachments_of_table(copy: Path, top: str, typed: dict[str, list[str]]) -> list[str]:
    reading = {name: typed[name][-1] for name in ("sheet", "encoding") if name in typed}
    options = Options(image_column=typed.get("image_column", ()), **reading)  # type: ignore[arg-type]
    table = read_table(copy, options)
    cells = (row.cells.get(name) for name in file_columns(table, options, top) for row in table.rows)
    return [name for cell in cells for name in attachments_in(cell, top)]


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
            usual = {"id": "any", "model_name": "any", "interface": "claude_tool"}
            model = parse(ModelConfig, settings if settings.get("interface") == "http" else usual | own, where)
            yield from places_of_stand_ins(model.to_stored(), where)
