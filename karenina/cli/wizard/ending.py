"""The last steps: keeping the settings, and where the results go."""

import shlex
from dataclasses import replace

from karenina.cli.destination import ask_output
from karenina.cli.prompts import NoAnswerError, ask, confirm, heading
from karenina.cli.terminal import complain, err, note, say
from karenina.cli.wizard.form import Form
from karenina.cli.wizard.keys import key_variable
from karenina.exceptions import KareninaError
from karenina.schemas.config.masking import masked
from karenina.storage.presets import new_preset_location, save_preset


def ask_preset(form: Form) -> str | None:
    """The location of the preset, if one was saved."""
    while confirm("Save these settings as a preset?", False):
        try:
            location = _save(form)
        except NoAnswerError:
            raise
        except KareninaError as error:
            complain(error.message)
        else:
            note(f"Saved {location}. It holds no key.")
            return location
    return None


def _save(form: Form) -> str:
    name = ask("Preset name", "", lambda text: new_preset_location(text) and text)
    description = ask("Description (optional)", "", lambda text: new_preset_location(name, text) and text)
    return str(save_preset(form.config, name, description or None)["filepath"])


def ask_saving(form: Form, preset: str | None) -> None:
    saving, feedback = form.options.saving, form.options.feedback
    if feedback.dry_run:
        return
    heading("Output")
    feedback = replace(feedback, verbose=confirm("Show a progress bar?", True))
    # A terminal gets the bar with or without --verbose. This is Rich's switch for what is redrawn.
    err.is_interactive &= feedback.verbose
    if not saving.run_root:
        is_progressive = confirm("Progressive save: export an unfinished run too?", saving.progressive_save)
        saving = replace(saving, progressive_save=is_progressive)
        saving = replace(saving, output=ask_output(form.job(), replace(form.options, saving=saving), also_read=preset))
    form.options = replace(form.options, saving=saving, feedback=feedback)


def show_command(form: Form, preset: str) -> None:
    options = form.options
    beyond_preset = (options.selection, options.recorded, options.saving, options.feedback)
    words = ["karenina", "verify", form.benchmark, "--preset", preset]
    words += [*(word for group in beyond_preset for word in group.words()), *options.workspaces.words("workspace_root")]
    say(f"\nTo do the same without the wizard:\n  {shlex.join(map(masked, words))}")
    models = (*form.config.answering_models, *form.config.parsing_models)
    if variables := dict.fromkeys(key_variable(m) for m in models if m.endpoint_api_key or m.anthropic_api_key):
        say(f"That, or a resume, will need {' and '.join(variables)} in the environment or in .env.")
