"""`karenina verify --interactive`. The answers beat the flags, which beat the preset, which beats the defaults."""

import sys

from karenina.cli.destination import check_saving
from karenina.cli.options import RunOptions
from karenina.cli.prompts import confirm, heading
from karenina.cli.settings.description import describe
from karenina.cli.settings.idle import warn_of_idle_flags
from karenina.cli.terminal import complain, note
from karenina.cli.wizard.advanced import ask_advanced
from karenina.cli.wizard.basics import ask_features, ask_questions
from karenina.cli.wizard.ending import ask_preset, ask_saving, show_command
from karenina.cli.wizard.form import Form, first_form
from karenina.cli.wizard.roles import ask_models
from karenina.driver.job import Job
from karenina.driver.opening import preview
from karenina.driver.readiness import check_readiness
from karenina.exceptions import KareninaError


def interview(benchmark: str, options: RunOptions, *, is_advanced: bool) -> tuple[Job, RunOptions]:
    """The job, and the options as the answers have changed them."""
    check_saving(options.saving)
    form = first_form(benchmark, options, is_advanced=is_advanced)
    note("Enter takes the default in [brackets]. Ctrl+C leaves.")
    _fill(form)
    while sys.stdin.isatty() and not _is_ready(form) and confirm("Go through your answers again?", True):
        _fill(form)
    warn_of_idle_flags(options, form.job())
    heading("Your settings")
    note("\n".join(describe(form.config)))
    preset = ask_preset(form)
    ask_saving(form, preset)
    if preset:
        show_command(form, preset)
    note("")
    return form.job(), form.options


def _fill(form: Form) -> None:
    ask_questions(form)
    ask_features(form)
    if form.is_advanced:
        ask_advanced(form)
    ask_models(form)


def _is_ready(form: Form) -> bool:
    """The run's own checks, made while the answers can still be changed."""
    try:
        if (found := preview(form.job())) and not form.options.feedback.dry_run:
            plan, _, backlog = found
            check_readiness(plan, backlog, need_keys=not form.is_on_cluster)
    except KareninaError as error:
        complain(error.message)
        return False
    return True
