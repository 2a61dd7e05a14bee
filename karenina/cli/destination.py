"""Where a run from the command line writes."""

import itertools
import posixpath
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from karenina.cli.options import RunOptions, Saving
from karenina.cli.prompts import ask, confirm
from karenina.driver.capture import capture_folder
from karenina.driver.job import Job
from karenina.driver.opening import preview
from karenina.exceptions import InputError
from karenina.storage import files
from karenina.storage.exports import check_format
from karenina.storage.journal.claim import claimed
from karenina.storage.journal.journal import STATE_SUFFIX
from karenina.storage.presets import find_preset

_DEFAULT_STEM = "verification_results"
_DATED = "%Y%m%d_%H%M%S"


@contextmanager
def destination(job: Job, options: RunOptions, also_read: str | None = None) -> Iterator[Job]:
    """The job with its output, which may be neither one of its inputs nor the file `also_read`."""
    saving = options.saving
    check_saving(saving)
    if options.feedback.dry_run and not saving.output:
        yield job
    elif saving.run_root:
        with _dated_folder(saving.run_root, saving.run_label or "run") as folder:
            yield _at(posixpath.join(folder, "results.json"), job, options, also_read)
    else:
        yield _at(saving.output or _unnamed(job, options), job, options, also_read)


def check_saving(saving: Saving) -> None:
    if saving.run_label and not saving.run_root:
        raise InputError("--run-label names a folder in --run-root. Add that, or name the run with --run-name.")
    if saving.run_root and saving.output:
        raise InputError("--run-root chooses the output, so it cannot be combined with --output")


def ask_output(job: Job, options: RunOptions, also_read: str | None = None) -> str:
    """Ask until the name is one that the run will accept."""
    saving = options.saving

    def usable(output: str) -> str:
        placed = _at(output, job, options, also_read)
        capture_folder(placed)
        with claimed(files.absolute(output)):
            if _is_taken(output):
                preview(placed)
        is_meant = output == saving.output or saving.overwrite or saving.progressive_save
        if not is_meant and files.size(output) and not confirm(f"{output} exists. Replace it?", False):
            raise InputError(f"{output}: is kept. Choose another output.")
        return output

    default = saving.output or next(itertools.filterfalse(_is_taken, _numbered(_DEFAULT_STEM, ".json")))
    return ask("Output file (.json, .csv or .parquet)", default, usable)


def _is_taken(output: str) -> bool:
    return files.exists(output) or files.exists(output + STATE_SUFFIX)


def _at(output: str, job: Job, options: RunOptions, also_read: str | None) -> Job:
    preset = options.models.preset and find_preset(options.models.preset)
    named = [*options.recorded.given().values(), options.deep_rubric.deep_judgment_rubric_config]
    if any(files.is_same(output, read) for read in (job.benchmark_path, preset, *named, also_read) if read):
        raise InputError(f"{output}: is also an input of this run. Choose another output.")
    check_format(output)
    saving = options.saving
    is_progressive = saving.progressive_save or bool(saving.run_root)
    return replace(job, output=output, is_progressive=is_progressive, overwrite=saving.overwrite)


@contextmanager
def _dated_folder(root: str, label: str) -> Iterator[str]:
    """A new folder. If the run puts nothing in it, it is removed, and so is a root that was made for it."""
    name = re.sub(r"[^\w.-]+", "-", f"{time.strftime(_DATED)}_{label}")
    folder = next(itertools.filterfalse(files.exists, _numbered(posixpath.join(root, name))))
    path = files.local_path(folder)
    made = list(itertools.takewhile(lambda each: not files.exists(each), [path, *path.parents])) if path else []
    try:
        files.make_folder(folder)
        yield folder
    finally:
        for each in made:
            with suppress(OSError):
                each.rmdir()


def _numbered(stem: str, suffix: str = "") -> Iterator[str]:
    yield stem + suffix
    yield from (f"{stem}_{number}{suffix}" for number in itertools.count(2))


def _unnamed(job: Job, options: RunOptions) -> str:
    if options.saving.progressive_save:
        raise InputError("--progressive-save needs --output, so that repeating the command finds the run")
    if sys.stdin.isatty():
        return ask_output(job, options)
    capture_folder(job)  # It refuses to capture without a place that the user chose.
    return f"{_DEFAULT_STEM}_{time.strftime(_DATED)}.json"
