"""The options of the commands that run a benchmark. A field named like a setting overrides that setting."""

import inspect
import io
import os
import re
import shlex
from collections.abc import Callable, Collection, Iterator
from dataclasses import Field, dataclass, field, fields, is_dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, get_args

import dotenv
import typer
from dotenv.parser import Binding, parse_stream

from karenina.display import log
from karenina.exceptions import InputError, KareninaError
from karenina.files import explained, replacing
from karenina.importing.options import ChoiceBy, TextBy
from karenina.interfaces import InterfaceName
from karenina.matching import Kind
from karenina.matching.numbers import DateOrder, Mark

DOTENV = Path(".env")
_PRIVATE = 0o600


def load_dotenv(*, warns: bool = True) -> None:
    statements = _statements(DOTENV)
    for broken in (statement.original for statement in statements if statement.error and warns):
        # The line is not quoted, since it may hold a key. The parser's count starts at the blank lines before it.
        line = broken.line + broken.string[: -len(broken.string.lstrip()) or None].count("\n")
        log.warning("%s, line %d: is not NAME=value, and is skipped", DOTENV, line)
    if text := "".join(statement.original.string for statement in statements if not statement.error):
        dotenv.load_dotenv(stream=io.StringIO(text), override=False)


def read_dotenv(path: Path) -> dict[str, str]:
    return {statement.key: statement.value for statement in _statements(path) if statement.key and statement.value}


def assignment(name: str, value: str) -> str:
    if re.fullmatch(r"[\w./:~-]+", value):
        return f"{name}={value}"
    escaped = value.replace("\\", "\\\\").replace("'", "\\'")
    return f"{name}='{escaped}'"


def merge_dotenv(path: Path, text: str, replaces: Collection[str]) -> None:
    """Write the text, for its owner's eyes only. After it comes all that the file held, but for those variables."""
    ours = set(text.splitlines())
    held = (statement.original.string.strip() for statement in _statements(path) if statement.key not in replaces)
    kept = "".join(f"{line}\n" for line in held if line not in ours)
    with explained(path, "write"):
        path.touch(_PRIVATE)
        path.chmod(_PRIVATE)
    with replacing(path) as file:
        os.fchmod(file.fileno(), _PRIVATE)
        file.write((f"{text}\n{kept}" if kept else text).encode())


def _statements(path: Path) -> list[Binding]:
    with explained(path, "read"):
        # Some people give this name to their virtual environment.
        if not path.is_file():
            return []
        try:
            text = path.read_text("utf-8-sig")
        except UnicodeError:
            text = "\0"
    if "\0" in text:
        raise InputError(f"{path}: not UTF-8 text. Save it as UTF-8.")
    return list(parse_stream(io.StringIO(text)))


@dataclass(frozen=True)
class OptionGroup:
    """Options declared in groups, as dataclasses, so that commands share them and take few arguments."""

    title: ClassVar[str]

    def given(self) -> dict[str, Any]:
        """The values that were typed, by field name."""
        return {item.name: getattr(self, item.name) for item in self._typed()}

    def flags(self, *only: str, other_than: tuple[str, ...] = ()) -> list[str]:
        """The flags that were typed: all, or only those of these fields."""
        typed = (item for item in self._typed() if item.name not in other_than)
        return [self._flag(item) for item in typed if not only or item.name in only]

    def words(self, *only: str) -> Iterator[str]:
        """The same flags, each with its value, as on a command line."""
        for name, value in self.given().items():
            if not only or name in only:
                for each in value if isinstance(value, list) else [value]:
                    yield from self.flags(name) if isinstance(each, bool) else [*self.flags(name), str(each)]

    def _typed(self) -> list[Field[Any]]:
        return [item for item in fields(self) if getattr(self, item.name) is not item.default]

    def _flag(self, item: Field[Any]) -> str:
        on, _, off = str(item.metadata["flags"][0]).partition("/")
        return off if getattr(self, item.name) is False else on


def option(flag: str, help: str, default: Any = None, *, short: str | None = None, **details: Any) -> Any:
    """A field of an option group. None stands for "not typed", so that no default of ours overrides a preset."""
    details = {"help": help, "show_default": False, **details}
    return field(default=default, metadata={"flags": [flag, short] if short else [flag], "details": details})


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the options of each parameter that is a Group or a dataclass of them, and hand the command those."""
    own = inspect.signature(command).parameters
    groups = {name: parameter.annotation for name, parameter in own.items() if is_dataclass(parameter.annotation)}

    def regrouped(**values: Any) -> None:
        built = {name: _taken_from(values, group) for name, group in groups.items()}
        command(**built, **values)

    parameters = [parameter for name, parameter in own.items() if name not in groups]
    parameters += [parameter for group in groups.values() for parameter in _parameters(group)]
    vars(regrouped)["__signature__"] = inspect.Signature(parameters)
    regrouped.__name__, regrouped.__doc__, regrouped.__annotations__ = command.__name__, command.__doc__, {}
    return regrouped


def _taken_from(values: dict[str, Any], group: Any) -> Any:
    return group(*(_taken_from(values, f.type) if is_dataclass(f.type) else values.pop(f.name) for f in fields(group)))


def _parameters(group: Any) -> Iterator[inspect.Parameter]:
    for item in fields(group):
        if is_dataclass(item.type):
            yield from _parameters(item.type)
            continue
        details = typer.Option(*item.metadata["flags"], rich_help_panel=group.title, **item.metadata["details"])
        annotation: Any = Annotated[item.type, details]
        yield inspect.Parameter(item.name, inspect.Parameter.KEYWORD_ONLY, default=item.default, annotation=annotation)


def preset_names() -> list[str]:
    from karenina.schemas.verification.config import list_presets, shipped_presets

    try:
        load_dotenv(warns=False)
        # The shell would put a name on the command line unquoted.
        return [name for name in list_presets() | shipped_presets() if shlex.quote(name) == name]
    except KareninaError:
        return []


@dataclass(frozen=True)
class Evaluated(OptionGroup):
    title = "What to evaluate"

    models: list[str] | None = option(
        "--model",
        "What answers: PROVIDER:NAME, NAME@URL for an OpenAI-compatible server, or your function, as app.py:answer. "
        "Several are compared.",
        short="-m",
        metavar="MODEL",
    )
    judges: list[str] | None = option(
        "--judge",
        "A model that reads the answers which code cannot settle, and scores criteria. Repeatable.",
        metavar="MODEL",
    )
    system_prompts: list[str] | None = option(
        "--system-prompt", "The answerers' instructions, or a file of them. Several are compared.", metavar="TEXT"
    )
    prompts: list[str] | None = option(
        "--prompt",
        "What is asked, with {question} and other {columns}, or a file. Several are compared.",
        metavar="TEXT",
    )
    temperatures: list[float] | None = option(
        "--temperature", "From 0 to 2. Default: 0.1. Several are compared.", metavar="NUMBER", min=0.0, max=2.0
    )
    max_tokens: int | None = option(
        "--max-tokens", "The longest answer, reasoning included. Default: 16384.", metavar="N", min=1
    )
    response_columns: list[str] | None = option(
        "--response-column", "A column of answers that you already have, to grade. Repeatable.", metavar="NAME"
    )


@dataclass(frozen=True)
class Criteria(OptionGroup):
    title = Evaluated.title

    criteria: list[str] | None = option(
        "--criteria", 'What a good answer does, such as "Is polite", for a judge to score. Repeatable.', metavar="TEXT"
    )


@dataclass(frozen=True)
class Layout(OptionGroup):
    title = "The table"

    sheet: str | None = option("--sheet", "The sheet, or the list in a JSON file, if several hold questions.")
    encoding: str | None = option("--encoding", "For text that is not UTF-8, such as cp1252 or utf-16.")
    question_column: str | None = option("--question-column", "The column of questions.")
    answer_column: str | None = option("--answer-column", "The column of right answers.")
    id_column: str | None = option("--id-column", "The column of question ids.")
    keywords_column: str | None = option("--keywords-column", "The column of keywords.")
    context_column: str | None = option("--context-column", "A column of text to put before each question.")
    conversation_column: str | None = option(
        "--conversation-column", "Rows that share this are one conversation's turns."
    )
    image_column: list[str] | None = option(
        "--image-column", "A column of images or PDFs to send with each question. Repeatable.", metavar="NAME"
    )
    tests_column: str | None = option("--tests-column", "A column of Python tests for the code in each reply.")
    skip_incomplete: bool = option("--skip-incomplete", "Leave out rows that lack a question or an answer.", False)


@dataclass(frozen=True)
class AnswerOptions(OptionGroup):
    title = "The answers"

    type: Kind | None = option("--type", 'The type of every answer that a "type" column does not give.')
    tolerance: str | None = option("--tolerance", "How far off a number may be: a distance (0.5) or a share (1%).")
    decimal: Mark | None = option("--decimal", "The decimal mark, which settles 1,234 and 1.234.")
    date_order: DateOrder | None = option("--date-order", "Day or month first, which settles 03/04/2025.")
    choice_by: ChoiceBy | None = option("--choice-by", "How answers name an option: its label, text or position.")
    text_by: TextBy | None = option(
        "--text-by", "Whether text passes on the same meaning (the default), or only the same words."
    )


@dataclass(frozen=True)
class Wizard(OptionGroup):
    title = "Wizard"

    interactive: bool = option("--interactive", "Ask for the settings. Flags and a preset give the defaults.", False)
    mode: Literal["basic", "advanced"] | None = option(
        "--mode", "basic (default), or advanced: also traits, deep judgment, examples, workers, MCP.", metavar="MODE"
    )


@dataclass(frozen=True)
class ModelOptions(OptionGroup):
    title = "Models, in full"

    preset: str | None = option(
        "--preset",
        "A file of settings, its name in the presets folder, or one that comes with karenina, such as openai.",
        metavar="PATH",
        autocompletion=preset_names,
    )
    interface: InterfaceName | None = option(
        "--interface",
        f"How the models are reached: {', '.join(get_args(InterfaceName))}.",
        metavar="NAME",
    )
    answering_model: list[str] | None = option(
        "--answering-model", "An answerer. Repeat it to run several.", metavar="NAME"
    )
    answering_provider: list[str] | None = option(
        "--answering-provider", "The LangChain provider: one for all, or one each.", metavar="NAME"
    )
    answering_id: list[str] | None = option(
        "--answering-id", "Each one's id in the results. Default: answering-1, and so on.", metavar="ID"
    )
    answering_base_url: list[str] | None = option(
        "--answering-base-url", "The answerers' server: one for all, or one each.", metavar="URL"
    )
    parsing_model: list[str] | None = option(
        "--parsing-model", "A judge, which reads the answers. Repeat it to run several.", metavar="NAME"
    )
    parsing_provider: list[str] | None = option(
        "--parsing-provider", "The LangChain provider: one for all, or one each.", metavar="NAME"
    )
    parsing_id: list[str] | None = option(
        "--parsing-id", "Each one's id in the results. Default: parsing-1, and so on.", metavar="ID"
    )
    parsing_base_url: list[str] | None = option(
        "--parsing-base-url", "The judges' server: one for all, or one each.", metavar="URL"
    )
    parsing_temperature: float | None = option(
        "--parsing-temperature", "The judges', from 0 to 2. Default: 0.1.", metavar="NUMBER", min=0.0, max=2.0
    )


@dataclass(frozen=True)
class Recorded(OptionGroup):
    title = "Recorded answers"

    replay: str | None = option("--replay", "A replay store, whose answers replace calls.", metavar="PATH")
    manual_traces: str | None = option(
        "--manual-traces", "The answers of --interface manual, by the MD5 of their question.", metavar="PATH"
    )


@dataclass(frozen=True)
class Selection(OptionGroup):
    title = "Questions"

    questions: str | None = option("--questions", "Positions from 0, and ranges: 0,2,5-7.", metavar="LIST")
    question_ids: str | None = option("--question-ids", "Ids, separated by commas.", metavar="LIST")


@dataclass(frozen=True)
class GradingOptions(OptionGroup):
    title = "Grading"

    replicate_count: int | None = option(
        "--replicate-count", "Answers to each question, from each model. Default: 1.", metavar="N", min=1
    )
    evaluation_mode: Literal["template_only", "template_and_rubric", "rubric_only"] | None = option(
        "--evaluation-mode", "template_only (default), template_and_rubric or rubric_only.", metavar="MODE"
    )
    abstention_enabled: bool | None = option("--abstention/--no-abstention", "Fail answers that decline to answer.")
    sufficiency_enabled: bool | None = option("--sufficiency/--no-sufficiency", "Fail answers that lack a field.")
    embedding_check_enabled: bool | None = option(
        "--embedding-check/--no-embedding-check", "Look again at wrong answers that are close in meaning."
    )
    embedding_check_threshold: float | None = option(
        "--embedding-threshold",
        "How close, from 0 to 1. Default: EMBEDDING_CHECK_THRESHOLD, or 0.85.",
        metavar="NUMBER",
        min=0.0,
        max=1.0,
    )
    embedding_check_model: str | None = option(
        "--embedding-model", "What measures it. Default: EMBEDDING_CHECK_MODEL, or all-MiniLM-L6-v2.", metavar="NAME"
    )
    deep_judgment: bool | None = option("--deep-judgment/--no-deep-judgment", "Have the judge quote evidence first.")
    use_full_trace_for_template: bool | None = option(
        "--use-full-trace-for-template/--use-final-message-for-template", "What is parsed. Default: the final message."
    )
    use_full_trace_for_rubric: bool | None = option(
        "--use-full-trace-for-rubric/--use-final-message-for-rubric", "What traits read. Default: the full trace."
    )


@dataclass(frozen=True)
class DeepRubric(OptionGroup):
    title = "Deep judgment of rubrics"

    deep_judgment_rubric_mode: Literal["disabled", "enable_all", "use_checkpoint", "custom"] | None = option(
        "--deep-judgment-rubric-mode", "disabled (default), enable_all, use_checkpoint or custom.", metavar="MODE"
    )
    deep_judgment_rubric_global_excerpts: bool | None = option(
        "--deep-judgment-rubric-excerpts/--no-deep-judgment-rubric-excerpts", "Quote evidence. Default: on."
    )
    deep_judgment_rubric_max_excerpts_default: int | None = option(
        "--deep-judgment-rubric-max-excerpts", "Quotes for each trait. Default: 7.", metavar="N", min=0
    )
    deep_judgment_rubric_fuzzy_match_threshold_default: float | None = option(
        "--deep-judgment-rubric-fuzzy-threshold",
        "How exact a quote must be, from 0 to 1. Default: 0.8.",
        metavar="NUMBER",
        min=0.0,
        max=1.0,
    )
    deep_judgment_rubric_excerpt_retry_attempts_default: int | None = option(
        "--deep-judgment-rubric-retry-attempts", "Further tries at quoting. Default: 2.", metavar="N", min=0
    )
    deep_judgment_rubric_search: bool | None = option(
        "--deep-judgment-rubric-search/--no-deep-judgment-rubric-search", "Check the quotes against a web search."
    )
    deep_judgment_rubric_search_tool: str | None = option(
        "--deep-judgment-rubric-search-tool", "What searches. Default: tavily.", metavar="NAME"
    )
    deep_judgment_rubric_config: str | None = option(
        "--deep-judgment-rubric-config", "Settings by trait, for the mode custom.", metavar="PATH"
    )


@dataclass(frozen=True)
class WorkspaceOptions(OptionGroup):
    title = "Workspaces"

    workspace_root: str | None = option(
        "--workspace-root", "The folder or URL that holds them. Default: the benchmark's folder.", metavar="DIR"
    )
    workspace_output_mode: Literal["none", "full", "produced"] | None = option(
        "--workspace-output-mode",
        "What to capture: none (default), full, or produced for new and changed files.",
        metavar="MODE",
    )
    workspace_output_dir: str | None = option(
        "--workspace-output-dir", "Where. Default: workspaces/ beside a JSON output.", metavar="DIR"
    )
    workspace_output_exclude: list[str] | None = option(
        "--workspace-output-exclude", "Leave out what matches, such as '*.log'. Repeatable.", metavar="PATTERN"
    )


@dataclass(frozen=True)
class Execution(OptionGroup):
    title = "Execution"

    engine: Literal["auto", "ray", "inline"] | None = option(
        "--engine", "ray, inline (this process), or auto: Ray from 1,000 triples, or on a cluster.", metavar="NAME"
    )
    ray_address: str | None = option(
        "--ray-address", "Join a cluster, from one of its nodes. Default: RAY_ADDRESS.", metavar="HOST:PORT"
    )
    async_max_workers: str | None = option(
        "--async-workers",
        "Units in flight at once, or auto to find each model's capacity. Default: KARENINA_ASYNC_MAX_WORKERS, or 2.",
        metavar="N|auto",
    )
    max_cost: float | None = option("--max-cost", "Stop, resumably, once this much is spent.", metavar="DOLLARS")
    allow_outside_files: bool = option(
        "--allow-outside-files", "Let a checkpoint send images and PDFs from outside its folder.", False
    )
    no_async: bool = option("--no-async", "One unit at a time.", False)


@dataclass(frozen=True)
class Thrift(OptionGroup):
    title = "Spending less"

    batch: bool = option("--batch", "Send the calls in batches, at half price. They may take a day.", False)
    no_wait: bool = option("--no-wait", "Send the batches and exit. The same command collects them later.", False)
    cancel_batches: bool = option("--cancel-batches", "End the run's batches, and keep what they have done.", False)
    stop_when_decided: bool = option("--stop-when-decided", "Stop once it is known which answerer is better.", False)
    stop_at_margin: float | None = option(
        "--stop-at-margin", "Stop once each pass rate is known to within this many points.", metavar="POINTS"
    )
    stop_seed: int | None = option("--stop-seed", "Another number gives such a run another random order.", metavar="N")

    def settings(self) -> dict[str, Any]:
        if self.no_wait and self.cancel_batches:
            raise InputError("--cancel-batches waits for what the batches have done, so leave out --no-wait")
        if self.stop_at_margin is not None and not 0 < self.stop_at_margin <= 50:
            raise InputError("--stop-at-margin should be a number of points, above 0 and up to 50, such as 3")
        return {name: value for name, value in self.given().items() if name not in ("no_wait", "cancel_batches")}

    @property
    def mode(self) -> Literal["wait", "no_wait", "cancel"]:
        return "cancel" if self.cancel_batches else "no_wait" if self.no_wait else "wait"


@dataclass(frozen=True)
class Saving(OptionGroup):
    title = "Output"

    output: str | None = option(
        "--output",
        "A .json, .csv or .parquet file. For quiz.csv, the default is quiz-results.json.",
        short="-o",
        metavar="PATH",
    )
    progressive_save: bool = option(
        "--progressive-save", "Export an unfinished run too, and exit 0. Repeating a finished one does nothing.", False
    )
    overwrite: bool = option(
        "--overwrite", "Start afresh, and keep no copy of the export that this run replaces.", False
    )
    rerun_edited: bool = option(
        "--rerun-edited", "Ask your function or endpoint again, and keep the output's other rows.", False
    )
    run_name: str | None = option(
        "--run-name", "The name in each row. Default: cli-verification, or an extended run's own.", metavar="NAME"
    )
    run_root: str | None = option("--run-root", "Save progressively in a new dated folder here.", metavar="DIR")
    run_label: str | None = option("--run-label", "Added to that folder's name.", metavar="TEXT")


@dataclass(frozen=True)
class Resuming(OptionGroup):
    title = "Output"

    resume: str | None = option("--resume", "Go on with a saved run, from its .state file.", metavar="STATE")


@dataclass(frozen=True)
class Feedback(OptionGroup):
    title = "Output"

    verbose: bool = option("--verbose", "Off a terminal, show progress every 5 seconds, and not each minute.", False)
    dry_run: bool = option("--dry-run", "Show the calls, tokens and cost ahead, and call nothing.", False)
    strict: bool = option("--strict", "Exit 1 if any triple is still pending.", False)


@dataclass(frozen=True)
class Choosing(OptionGroup):
    title = "Which answers"

    wrong: bool = option("--wrong", "Those that a judge failed.", False)
    unscored: bool = option("--unscored", "Those without a verdict: unscored, or pending after a try.", False)
    disputed: bool = option("--disputed", "Those on which the judges differ.", False)
    ids: list[str] | None = option("--id", "Those to this question. The id's end will do. Repeatable.", metavar="ID")
    models: list[str] | None = option("--model", "Those of this answerer. Repeatable.", short="-m", metavar="NAME")
    search: str | None = option(
        "--search", 'Those with these words or "phrases" in the question or the answers.', metavar="TEXT"
    )


@dataclass(frozen=True)
class ReportOutput(OptionGroup):
    title = "What to write"

    as_json: bool = option("--json", "Print JSON.", False, short="-j")
    html: str | None = option("--html", "Also write a page that works offline, to a path or URL.", metavar="FILE")
    markdown: str | None = option("--markdown", "Also write a summary for a pull request. - prints it.", metavar="FILE")


@dataclass(frozen=True)
class Gating(OptionGroup):
    title = "The gate, which exits 3 if it fails"

    baseline: str | None = option("--baseline", "Earlier results. A significant fall since them fails.", metavar="FILE")
    max_drop: str | None = option("--max-drop", "Fail on a larger fall than this, and on no other.", metavar="POINTS")
    min_pass_rate: str | None = option("--min-pass-rate", "Fail under this pass rate, such as 90%.", metavar="RATE")


@dataclass(frozen=True)
class LabelSheets(OptionGroup):
    title = "People's labels"

    labels: list[str] | None = option(
        "--labels", "A sheet from karenina review, filled in. Repeatable.", metavar="FILE"
    )
    encoding: str | None = option("--encoding", "For a sheet that was saved as UTF-16: utf-16.")


@dataclass(frozen=True)
class RunOptions:
    """All that verify, extend and regrade share, in the order of --help."""

    evaluated: Evaluated
    criteria: Criteria
    saving: Saving
    feedback: Feedback
    thrift: Thrift
    models: ModelOptions
    layout: Layout
    answers: AnswerOptions
    selection: Selection
    recorded: Recorded
    grading: GradingOptions
    deep_rubric: DeepRubric
    workspaces: WorkspaceOptions
    execution: Execution

    def settings(self) -> list[str]:
        """The flags that an extension of this run has to repeat."""
        groups = (self.evaluated, self.models, *self.of_table)
        return [
            *(w for group in groups for w in group.words()),
            *self.recorded.words("manual_traces"),
            *self.grading.words(),
        ]

    @property
    def of_table(self) -> tuple[OptionGroup, ...]:
        return self.criteria, self.layout, self.answers

    def table_options(self) -> dict[str, Any]:
        return {name: value for group in self.of_table for name, value in group.given().items()}
