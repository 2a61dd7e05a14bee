"""`karenina submit`: a run, sent to a cluster through the Ray Jobs API."""

import shlex
import tempfile
import uuid
from pathlib import Path

from karenina.cli.submit.command import Command
from karenina.cli.submit.jobs import Jobs, connected
from karenina.cli.submit.staging import check_outputs, staged
from karenina.cli.terminal import note, say
from karenina.exceptions import KareninaError

_INTERRUPTED = 130


def submit(address: str, arguments: list[str], *, wait: bool) -> int:
    """Returns the job's exit code, or 0 once it is sent if there is no waiting."""
    command = Command.parse(arguments)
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
