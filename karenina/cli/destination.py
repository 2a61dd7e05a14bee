"""Where a run from the command line writes."""

import posixpath
import re
import sys
import time
from collections.abc import Iterable
from dataclasses import replace

import typer

from karenina.cli.options import Saving
from karenina.driver.capture import capture_folder
from karenina.driver.job import Job
from karenina.exceptions import InputError
from karenina.storage import files


def saved_as(job: Job, saving: Saving, inputs: Iterable[str | None], *, dry_run: bool) -> Job:
    """The job with its output. `inputs` are the files that it reads, which the output must not replace."""
    if dry_run and not saving.output:
        return job
    if saving.run_label and not saving.run_root:
        raise InputError("--run-label names a folder in --run-root. Add that, or name the run with --run-name.")
    output = _in_new_folder(saving.run_root, saving) if saving.run_root else saving.output or _unnamed(job, saving)
    if any(files.is_same(output, location) for location in inputs if location):
        raise InputError(f"{output}: is also an input of this run. Choose another output.")
    is_progressive = saving.progressive_save or saving.run_root
    return replace(job, output=output, journal=output if is_progressive else None, overwrite=saving.overwrite)


def _in_new_folder(root: str, saving: Saving) -> str:
    if saving.output:
        raise InputError("--run-root chooses the output, so it cannot be combined with --output")
    label = re.sub(r"[^\w.-]+", "-", saving.run_label or "run")
    folder = posixpath.join(root, f"{time.strftime('%Y%m%d_%H%M%S')}_{label}")
    files.make_folder(folder)
    return posixpath.join(folder, "results.json")


def _unnamed(job: Job, saving: Saving) -> str:
    if saving.progressive_save:
        raise InputError("--progressive-save needs --output, beside which it saves")
    if sys.stdin.isatty():
        return str(typer.prompt("Output file (.json or .csv)", default="verification_results.json", err=True))
    capture_folder(job)
    return f"verification_results_{time.strftime('%Y%m%d_%H%M%S')}.json"
