"""The block that `--mode advanced` adds before the models."""

import os
from typing import get_args

from karenina.adapters.search import KEY_VARIABLE, check_search
from karenina.cli.editing import changed, edit
from karenina.cli.prompts import ask, choose, confirm, heading, one_of, required, show_numbered
from karenina.cli.settings.config import load_trait_settings
from karenina.cli.terminal import note
from karenina.cli.wizard.basics import typed_positions
from karenina.cli.wizard.form import Form
from karenina.display import counted
from karenina.schemas import VerificationConfig
from karenina.schemas.config import FewShotConfig
from karenina.schemas.verification import DeepJudgmentRubricCustomConfig


def ask_advanced(form: Form) -> None:
    heading("Advanced configuration")
    has_traits = form.config.rubric_enabled and form.trait_names()
    if has_traits:
        _ask_traits(form)
    if form.config.deep_judgment_mode != "disabled" and form.config.evaluation_mode != "rubric_only":
        _ask_deep_templates(form)
    if has_traits:
        _ask_deep_rubrics(form)
    _ask_few_shot(form)
    form.edit("async_enabled", "Async execution: run several units at once?")
    if form.config.async_enabled:
        form.edit("async_max_workers", "Workers (a number, or auto)")


def _ask_traits(form: Form) -> None:
    known, now = form.trait_names(), form.config.rubric_trait_names or []

    def read(text: str) -> list[str] | None:
        if text.lower() == "all":
            return None
        # A name may itself hold a comma.
        parts = now if text == ", ".join(now) else filter(None, map(str.strip, text.split(",")))
        return list(dict.fromkeys(one_of(known, part) for part in parts)) or None

    show_numbered(known)
    names = ask("Rubric traits to score (all, or names or numbers with commas)", ", ".join(now) or "all", read)
    form.config = changed(form.config, rubric_trait_names=names)


def _ask_deep_templates(form: Form) -> None:
    if form.config.deep_judgment_mode == "reasoning_only":
        note("Deep judgment in the mode reasoning_only takes no excerpts, so it has nothing to tune.")
        return
    form.edit("deep_judgment_max_excerpts_per_attribute", "Max excerpts for each field")
    form.edit("deep_judgment_fuzzy_match_threshold", "Fuzzy match threshold (0 to 1)")
    form.edit("deep_judgment_excerpt_retry_attempts", "Retry attempts at quoting")
    _ask_search(form, "deep_judgment_search_enabled", "deep_judgment_search_tool")


def _ask_deep_rubrics(form: Form) -> None:
    modes = get_args(VerificationConfig.model_fields["deep_judgment_rubric_mode"].annotation)
    mode = choose("Deep judgment of rubrics", modes, form.config.deep_judgment_rubric_mode, str)
    custom = form.config.deep_judgment_rubric_config

    def read(path: str) -> DeepJudgmentRubricCustomConfig:
        return custom if custom and not path else load_trait_settings(required(path))

    if mode == "custom":
        custom = ask("JSON file of settings by trait", "", read, hint="those already given" if custom else "")
    form.config = changed(form.config, deep_judgment_rubric_mode=mode, deep_judgment_rubric_config=custom)
    if mode == "enable_all":
        form.edit("deep_judgment_rubric_global_excerpts", "Quote excerpts for every trait?")
    if mode == "disabled" or (mode == "enable_all" and not form.config.deep_judgment_rubric_global_excerpts):
        return
    form.edit("deep_judgment_rubric_max_excerpts_default", "Max excerpts for each trait")
    form.edit("deep_judgment_rubric_fuzzy_match_threshold_default", "Fuzzy match threshold for traits (0 to 1)")
    form.edit("deep_judgment_rubric_excerpt_retry_attempts_default", "Retry attempts at quoting for traits")
    if mode == "enable_all":
        _ask_search(form, "deep_judgment_rubric_search", "deep_judgment_rubric_search_tool")
    else:
        form.edit("deep_judgment_rubric_search_tool", "Search tool, for traits that search")


def _ask_search(form: Form, switch: str, tool: str) -> None:
    def can_search(config: VerificationConfig) -> None:
        if getattr(config, switch):
            check_search(getattr(config, tool), need_key=False)

    form.edit(switch, "Check the excerpts against a web search?", can_search)
    if not getattr(form.config, switch):
        return
    form.edit(tool, "Search tool", can_search)
    if form.needs_keys and not os.environ.get(KEY_VARIABLE, "").strip():
        # No setting holds this key, and the run looks for it here.
        os.environ[KEY_VARIABLE] = ask(f"Search key (hidden; {KEY_VARIABLE} is not set)", "", required, hidden=True)


def _ask_few_shot(form: Form) -> None:
    shots = form.config.few_shot_config
    is_on = shots is not None and shots.source != "disabled"
    if not confirm("Few-shot prompting: show the answerers worked examples?", is_on):
        form.config = changed(form.config, few_shot_config=None) if is_on else form.config
        return
    shots = shots if shots and is_on else changed(shots or FewShotConfig(), source="both")
    with_pool = sum(bool(entry.few_shot_examples) for entry in form.chosen)
    note(f"  {with_pool:,} of {counted(len(form.chosen), 'question')} have a pool of examples. Global ones go to all.")
    shots = edit(shots, "source", "Source of examples")
    if shots.source in ("question_pool", "both"):
        shots = edit(shots, "pool_mode", "Examples from each pool")
        if shots.pool_mode == "k-shot":
            shots = edit(shots, "pool_k", "How many (k)")
        if shots.pool_mode == "custom":
            shots = _ask_selected(form, shots)
    while shots.source in ("global", "both") and confirm(
        f"Add a global example to the {len(shots.global_examples)} so far?", False
    ):
        example = {"question": ask("Its question", "", required), "answer": ask("Its answer", "", required)}
        shots = changed(shots, global_examples=[*shots.global_examples, example])
    form.config = changed(form.config, few_shot_config=shots)


def _ask_selected(form: Form, shots: FewShotConfig) -> FewShotConfig:
    """One choice of positions, for the pools that the preset makes none for."""
    open_ids = [e.id for e in form.chosen if e.few_shot_examples and e.id not in shots.question_configs]
    if not open_ids:
        return shots
    largest = max(len(entry.few_shot_examples or ()) for entry in form.chosen)
    selected = ask("Positions in each pool (such as 0,2)", "0", lambda text: typed_positions(text, largest))
    added = {name: {"selected_examples": selected} for name in open_ids}
    return changed(shots, question_configs=added | shots.question_configs)
