"""Where a run from the command line writes."""

import itertools
import posixpath
import re
import sys
import time
from collections.abc import Sequence
from dataclasses import replace

from karenina.cli.options import Saving
from karenina.cli.prompts import ask, confirm
from karenina.driver.capture import capture_folder
from karenina.driver.job import Job
from karenina.driver.opening import preview
from karenina.exceptions import InputError
from karenina.storage import files
from karenina.storage.exports import check_format
from karenina.storage.journal.claim import claimed
from karenina.storage.journal.journal import STATE_SUFFIX

_DEFAULT_STEM = "verification_results"


def saved_as(job: Job, saving: Saving, inputs: Sequence[str | None], *, dry_run: bool) -> Job:
    """The job with its output. `inputs` are the files that it reads, which the output must not replace."""
    if dry_run and not saving.output:
        return job
    check_saving(saving)
    if saving.run_root:
        return _at(_in_new_folder(saving.run_root, saving), job, saving, inputs)
    return _at(saving.output or _unnamed(job, saving, inputs), job, saving, inputs)


def check_saving(saving: Saving) -> None:
    if saving.run_label and not saving.run_root:
        raise InputError("--run-label names a folder in --run-root. Add that, or name the run with --run-name.")
    if saving.run_root and saving.output:
        raise InputError("--run-root chooses the output, so it cannot be combined with --output")


def ask_output(job: Job, saving: Saving, inputs: Sequence[str | None]) -> str:
    """Ask until the name is one that the run will accept."""

    def usable(output: str) -> str:
        check_format(output)
        placed = _at(output, job, saving, inputs)
        capture_folder(placed)
        with claimed(files.absolute(output)):
            if _is_taken(output):
                preview(placed)
        is_meant = output == saving.output or saving.overwrite or saving.progressive_save
        if not is_meant and files.size(output) and not confirm(f"{output} exists. Replace it?", False):
            raise InputError(f"{output}: is kept. Choose another output.")
        return output

    names = (f"{_DEFAULT_STEM}{f'_{number}' if number > 1 else ''}.json" for number in itertools.count(1))
    default = saving.output or next(itertools.filterfalse(_is_taken, names))
    return ask("Output file (.json, .csv or .parquet)", default, usable)


def _is_taken(output: str) -> bool:
    return files.exists(output) or files.exists(output + STATE_SUFFIX)


def _at(output: str, job: Job, saving: Saving, inputs: Sequence[str | None]) -> Job:
    if any(files.is_same(output, location) for location in inputs if location):
        raise InputError(f"{output}: is also an input of this run. Choose another output.")
    is_progressive = saving.progressive_save or saving.run_root
    return replace(job, output=output, journal=output if is_progressive else None, overwrite=saving.overwrite)


def _in_new_folder(root: str, saving: Saving) -> str:
    label = re.sub(r"[^\w.-]+", "-", saving.run_label or "run")
    folder = posixpath.join(root, f"{time.strftime('%Y%m%d_%H%M%S')}_{label}")
    files.make_folder(folder)
    return posixpath.join(folder, "results.json")


def _unnamed(job: Job, saving: Saving, inputs: Sequence[str | None]) -> str:
    if saving.progressive_save:
        raise InputError("--progressive-save needs --output, beside which it saves")
    if sys.stdin.isatty():
        return ask_output(job, saving, inputs)
    capture_folder(job)
    return f"{_DEFAULT_STEM}_{time.strftime('%Y%m%d_%H%M%S')}.json"
