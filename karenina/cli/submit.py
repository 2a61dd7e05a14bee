"""`karenina submit`: a run, sent to a cluster through the Ray Jobs API."""

import asyncio
import logging
import re
import shlex
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partialmethod
from pathlib import Path
from typing import Any, NamedTuple

import typer.main

import karenina
from karenina.cli.staging import Command, check_outputs, staged
from karenina.cli.terminal import note, say
from karenina.engine.start_ray import replacing, with_variables
from karenina.exceptions import InputError, KareninaError, install_hint
from karenina.schemas.config.secrets import (
    masked,
)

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

        theirs = self._client._server_ray_version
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
