"""`karenina submit`: a run, made fit for a cluster and sent to it through the Ray Jobs API."""

import asyncio
import logging
import re
import shlex
import shutil
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partialmethod
from pathlib import Path
from typing import Any, NamedTuple, Self

import typer.main

import karenina
from karenina import files
from karenina.cli.terminal import note, say, warn
from karenina.engine.start_ray import muted, replacing, with_variables
from karenina.evaluating import Lineup, prompt_file
from karenina.exceptions import InputError, KareninaError, install_hint
from karenina.importing.columns import file_columns
from karenina.importing.inputs import attachments_in
from karenina.importing.options import Options
from karenina.importing.tables import is_table, read_table
from karenina.schemas.config.functions import find_function
from karenina.schemas.config.models import MAY_HOLD_SECRETS, ModelConfig
from karenina.schemas.config.secrets import (
    MASK,
    masked,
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


_TIMEOUTS = (10, 120)  # To connect, and to reply. Ray's client has none.
_PROBE_SECONDS = 120
_POLL_SECONDS = 0.1
_NOT_FOUND, _TERMINATED = 127, 143
_RAY_CHATTER = re.compile(r"Running entrypoint for job |\S+ \S+\s+INFO \w+\.py:\d+ -- ")


class JobExit(NamedTuple):
    code: int
    remark: str = ""
    """What happened, where the job's own log cannot say."""


@contextmanager
def connected(address: str) -> Iterator["Jobs"]:
    url = address.strip().rstrip("/")
    url = url if "://" in url else f"http://{url}"
    if not url.startswith(("http://", "https://")) or masked(url) != url:
        raise InputError(f"--address {masked(url)}: give the dashboard's plain URL, such as http://head:8265")
    try:
        import requests
        from ray.job_submission import JobSubmissionClient
    except ImportError as error:
        raise KareninaError(f"submit needs the cluster extra ({error}). {install_hint('cluster')}") from None

    class Client(JobSubmissionClient):
        _do_request = partialmethod(JobSubmissionClient._do_request, timeout=_TIMEOUTS)

    # Ray prefers the first two to the address that it is given, and leaves out files that a .gitignore lists.
    switches = {"RAY_ADDRESS": "", "RAY_API_SERVER_ADDRESS": "", "RAY_RUNTIME_ENV_IGNORE_GITIGNORE": "1"}
    silenced = replacing(logging.getLogger("ray"), handlers=[logging.NullHandler()])
    with with_variables(switches), silenced:
        advice = (
            "Give the dashboard's address (usually port 8265, not 6379). "
            f"The head has one only with the cluster extra. {install_hint('cluster')}."
        )
        with _explained(url, "no Ray dashboard answers at", advice):
            # Ray's client asks for a token before it connects, which would hide a dead address.
            requests.get(f"{url}/api/version", timeout=_TIMEOUTS[0])
            with muted():
                client = Client(url)
        yield Jobs(client, url)


@contextmanager
def _explained(url: str, failure: str, advice: str = "") -> Iterator[None]:
    from aiohttp import ClientError
    from ray.exceptions import AuthenticationError

    try:
        yield
    except AuthenticationError:
        raise KareninaError(
            f"the token for the cluster at {url} is missing or wrong. Set RAY_AUTH_TOKEN or RAY_AUTH_TOKEN_PATH to its "
            "token, or set RAY_AUTH_MODE=disabled if it has none."
        ) from None
    except BrokenPipeError:  # Our own output was closed, as by `| head`.
        raise
    # A server that is not Ray's shows as a reply that Ray's client cannot read.
    except (OSError, RuntimeError, ValueError, LookupError, TypeError, ClientError) as error:
        raise KareninaError(f"{failure} {url}. {advice or _brief(str(error))}") from None


def _brief(text: str) -> str:
    """The last line, since Ray passes on whole tracebacks."""
    return text.strip().rpartition("\n")[2][:300]


class Jobs:
    """The Ray Jobs API, with one plain message for each way in which it fails."""

    def __init__(self, client: Any, url: str) -> None:
        self._client, self._url = client, url

    def check_versions(self) -> None:
        """A job of its own asks, so that a mismatch shows before any upload, and with --no-wait too."""
        import ray

        with _explained(self._url, "no Ray dashboard answers at"):
            theirs = self._client._do_request("GET", "/api/version").json()["ray_version"]
        if theirs.split(".")[:2] != ray.__version__.split(".")[:2]:
            raise KareninaError(
                f"the cluster at {self._url} runs Ray {theirs}, and this machine has {ray.__version__}. "
                "Install the same version on both."
            )
        with _explained(self._url, "cannot run a job on the cluster at"):
            probe = self._client.submit_job(entrypoint="karenina --version")
            code = self._exit_of(probe).code
            said = self._client.get_job_logs(probe)
            self._client.delete_job(probe)
        version = re.search(r"^karenina (\S+)$", said, re.MULTILINE)
        if code == _NOT_FOUND:
            found = "has no karenina command on its head node's PATH"
        elif code or not version:
            found = f"cannot run karenina ({_brief(said)})"
        elif version[1] != karenina.__version__:
            found = f"has karenina {version[1]}"
        else:
            return
        raise KareninaError(
            f"the cluster at {self._url} {found}. Install karenina {karenina.__version__}, as here, on every node."
        )

    def start(self, job: str, entrypoint: str, folder: Path) -> None:
        inputs = {"working_dir": str(folder)} if any(folder.iterdir()) else {}
        with _explained(self._url, f"cannot send job {job} to the cluster at"):
            self._client.submit_job(submission_id=job, entrypoint=entrypoint, runtime_env=inputs)

    def follow(self, job: str, show: Callable[[str], None]) -> JobExit:
        async def tail() -> None:
            rest = ""
            async for text in self._client.tail_job_logs(job):
                *lines, rest = (rest + text).split("\n")
                for line in lines:
                    if not _RAY_CHATTER.match(line):
                        show(line)
            if rest:
                show(rest)

        with _explained(self._url, "lost touch with the cluster at"):
            asyncio.run(tail())
            return self._exit_of(job, seconds=_TIMEOUTS[0])

    def hints(self, job: str) -> str:
        which = shlex.join(["--address", self._url, job])
        return f"To follow it: ray job logs --follow {which}\nTo stop it: ray job stop {which}"

    def _exit_of(self, job: str, seconds: float = _PROBE_SECONDS) -> JobExit:
        deadline = time.monotonic() + seconds
        while not (info := self._client.get_job_info(job)).status.is_terminal():
            if time.monotonic() > deadline:
                raise TimeoutError(f"The job is still {info.status.value.lower()}.")
            time.sleep(_POLL_SECONDS)
        code = info.driver_exit_code
        if info.status == "STOPPED":
            return JobExit(_TERMINATED, "was stopped.")
        if info.status == "SUCCEEDED":
            return JobExit(0)
        if not code:
            return JobExit(1, f"failed: {_brief(info.message or 'Ray gave no reason.')}")
        return JobExit(code) if code > 0 else JobExit(128 - code, f"was killed by signal {-code}.")


_INTERRUPTED = 130


def submit(app: typer.Typer, address: str, arguments: list[str], *, wait: bool) -> int:
    """Send a command to a cluster. Returns the job's exit code, or 0 once it is sent if there is no waiting."""
    command = Command.parse(app, arguments)
    job = f"karenina-{uuid.uuid4().hex[:10]}"
    fate = "Nothing was started."
    try:
        with tempfile.TemporaryDirectory() as folder:
            command = staged(command, Path(folder))
            check_outputs(command)
            with connected(address) as jobs:
                jobs.check_versions()
                fate = f"Job {job} may have started.\n{jobs.hints(job)}"
                jobs.start(job, f"exec {shlex.join(['karenina', *command.words()])}", Path(folder))
                if not wait:
                    say(job)
                    note(jobs.hints(job))
                    return 0
                fate = f"Job {job} goes on, and so do its model calls.\n{jobs.hints(job)}"
                return _follow(jobs, job)
    except KeyboardInterrupt:
        note(f"Interrupted. {fate}")
        return _INTERRUPTED


def _follow(jobs: Jobs, job: str) -> int:
    note(f"Sent job {job}. Ctrl+C stops following it, and leaves it running.")
    try:
        ending = jobs.follow(job, say)
    except KareninaError as error:
        raise KareninaError(f"{error.message}\nJob {job} may still be running.\n{jobs.hints(job)}") from None
    if ending.remark:
        note(f"Job {job} {ending.remark}")
    return ending.code
