"""The answerers and the judges."""

from dataclasses import replace

from karenina.adapters.readiness import check_ready
from karenina.cli.editing import changed
from karenina.cli.prompts import ask, confirm, heading, required, until_accepted
from karenina.cli.terminal import warn
from karenina.cli.wizard.form import Form
from karenina.cli.wizard.model import Place, ask_model
from karenina.display import counted
from karenina.exceptions import InputError
from karenina.schemas import ModelConfig
from karenina.storage.manual_traces import load_manual_traces

_NOUNS = {"answering": "answering model", "parsing": "parsing model (judge)"}


def ask_models(form: Form) -> None:
    _ask_role(form, "answering", [])
    path = _ask_traces(form) if any(model.interface == "manual" for model in form.config.answering_models) else None
    form.options = replace(form.options, recorded=replace(form.options.recorded, manual_traces=path))
    _ask_role(form, "parsing", form.config.answering_models)


def _ask_role(form: Form, role: str, others: list[ModelConfig]) -> None:
    listed: list[ModelConfig] = getattr(form.config, f"{role}_models")
    taken: list[ModelConfig] = []

    def take(model: ModelConfig) -> None:
        taken.append(_settled(form, model, Place(role, list(taken), [*others, *taken])))

    for number, model in enumerate(listed, 1):
        heading(f"{_NOUNS[role].capitalize()} {number}")
        if len(listed) == 1 or confirm(f"Keep {model.id} ({model.model_name})?", True):
            take(model)
    while not taken or confirm(f"Add another {_NOUNS[role]}?", False):
        heading(f"{_NOUNS[role].capitalize()} {len(taken) + 1}")
        take(changed((taken or listed)[-1], id=Place(role, taken, []).free_id()))
    form.config = changed(form.config, **{f"{role}_models": taken})


def _settled(form: Form, model: ModelConfig, place: Place) -> ModelConfig:
    """A model that cannot run as a whole is gone through again, with its answers as the defaults."""

    def attempt() -> ModelConfig:
        nonlocal model
        model = ask_model(form, model, place)
        check_ready(model, need_key=False, answers=place.role == "answering")
        changed(form.config, **{f"{place.role}_models": [*place.peers, model]})
        return model

    return until_accepted(_NOUNS[place.role], attempt)


def _ask_traces(form: Form) -> str:
    def read(path: str) -> str:
        traces = load_manual_traces(required(path))
        missing = sum(traces.get(entry.text) is None for entry in form.chosen)
        if missing == len(form.chosen):
            raise InputError(f"{path}: answers none of these questions. Its keys are the MD5 of a question's text.")
        if missing:
            warn(f"{path} has no answer to {counted(missing, 'question')}")
        form.config = form.config.with_manual_traces(traces)
        return path

    return ask("Traces file of the manual answers (JSON)", form.options.recorded.manual_traces or "", read)
