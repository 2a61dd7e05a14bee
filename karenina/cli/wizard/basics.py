"""The first steps: which questions, how often, and what is checked."""

from dataclasses import replace

from karenina.cli.prompts import LONGEST_SHOWN, ask, heading
from karenina.cli.selection import positions
from karenina.cli.terminal import note
from karenina.cli.wizard.form import Form
from karenina.display import counted, opening
from karenina.exceptions import InputError
from karenina.schemas import VerificationConfig

_MOST_LISTED = 20


def ask_questions(form: Form) -> None:
    offered = form.offered
    heading(f"{form.checkpoint.name}: {counted(len(offered), 'finished question')}")
    for position, entry in enumerate(offered[:_MOST_LISTED]):
        note(f"{position:>4}  {opening(entry.text, LONGEST_SHOWN)}")
    if len(offered) > _MOST_LISTED:
        note(f"      and so on, up to {len(offered) - 1}")

    def read(text: str) -> str | None:
        is_all = text.lower() == "all"
        form.chosen = offered if is_all else [offered[position] for position in typed_positions(text, len(offered))]
        return None if is_all else text

    selection = form.options.selection
    questions = ask("Questions (all, or such as 0,2,5-7)", selection.questions or "all", read)
    form.options = replace(form.options, selection=replace(selection, questions=questions))
    form.edit("replicate_count", "Replicates of each answer")


def typed_positions(text: str, count: int) -> list[int]:
    try:
        return positions(text, count)
    except InputError as error:
        raise InputError(error.message.removeprefix("--questions: ")) from None


def ask_features(form: Form) -> None:
    def has_work(config: VerificationConfig) -> None:
        if config.evaluation_mode == "rubric_only" and not form.trait_names():
            raise InputError("these questions have no rubric to score")

    heading("Grading")
    form.edit("evaluation_mode", "Evaluation mode", has_work)
    form.edit("abstention_enabled", "Abstention check: fail answers that decline to answer?")
    if form.config.evaluation_mode == "rubric_only":
        return
    form.edit("sufficiency_enabled", "Sufficiency check: fail answers that lack a field?")
    form.edit("embedding_check_enabled", "Embedding check: look again at wrong answers that are close in meaning?")
    if form.config.embedding_check_enabled:
        form.edit("embedding_check_model", "Embedding model")
        form.edit("embedding_check_threshold", "Similarity threshold (0 to 1)")
    form.edit("deep_judgment_mode", "Deep judgment of templates")
