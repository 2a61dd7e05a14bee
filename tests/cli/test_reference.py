"""The reference of biocypher/karenina's verify, entry by entry: options, defaults, refusals and examples.

Its signals are in tests/faults, its exit codes for pending rows in test_verify.py, and its wizard in test_wizard.py.
"""

import csv
import json
import os
from dataclasses import replace
from pathlib import Path
from typing import get_args

import pytest

from karenina.encoding import md5_hex
from karenina.interfaces import APPS, INTERFACES, InterfaceName
from karenina.schemas import RegexRubricTrait, Rubric, VerificationResultSet
from tests.support.embeddings import embedder_folder  # noqa: F401 - a fixture
from tests.support.model_server import default_reply, status, text
from tests.support.runs import export, preset, rows, sums
from tests.support.workspaces import PRODUCED, agentic_preset, files_in, tasks, working

pytestmark = pytest.mark.usefixtures("project")

QUESTIONS = 11
VERIFY = "verify checkpoint.jsonld"
PRESET = f"{VERIFY} --preset default.json"
HAIKU = "claude-haiku-4-5"
NO_PRESET = (
    f"{VERIFY} --answering-model {HAIKU} --parsing-model {HAIKU} --interface langchain "
    "--answering-provider anthropic --parsing-provider anthropic"
)
DEEP = "--deep-judgment-rubric"
RUBRICS = "--evaluation-mode template_and_rubric"


def claude(name):
    return {"id": name, "model_name": name, "interface": "langchain", "model_provider": "anthropic"}


def by_role(request):
    """The examples give one model both roles, and only a judge is sent a schema."""
    if not request.schema:
        return None
    reply = json.loads(default_reply(replace(request, body=request.body | {"model": "judge"})).text)
    return text(reply | ({"abstention_detected": False} if "abstention_detected" in reply else {}))


@pytest.fixture
def project(folder, server, monkeypatch):
    benchmark = sums(QUESTIONS)
    benchmark.set_global_rubric(Rubric(regex_traits=[RegexRubricTrait(name="sums", description="Sums", pattern="sum")]))
    benchmark.save("checkpoint.jsonld")
    preset(server, [claude("usual")], [claude("judge")], path="default.json")
    Path("traces").mkdir()
    traces = {md5_hex(f"What is {n} plus 1?"): f"The sum is {n + 1}." for n in range(QUESTIONS)}
    Path("traces/my_traces.json").write_text(json.dumps(traces))
    Path("traits.json").write_text('{"global": {"sums": {"enabled": true}}}')
    for provider, path in (("ANTHROPIC", ""), ("OPENAI", "/v1")):
        monkeypatch.setenv(f"{provider}_BASE_URL", server.url + path)
        monkeypatch.setenv(f"{provider}_API_KEY", "dummy")
    server.script = by_role


@pytest.fixture
def settings_of(typed, monkeypatch):
    """The settings with which a command line would run, and with them the first answerer's and the first judge's."""
    jobs = []
    monkeypatch.setattr("karenina.cli.verify.run_in_terminal", lambda job, *_: jobs.append(job))

    def read(line):
        typed(line)
        config = jobs.pop().config
        firsts = {"answering": config.answering_models[0], "parsing": config.parsing_models[0]}
        return dict(config) | {f"{role}.{name}": value for role, model in firsts.items() for name, value in model}

    return read


# What is typed, the setting that it changes, its default, and its value then.
OPTIONS = [
    ("--answering-provider openai", "answering.model_provider", "anthropic", "openai"),
    ("--answering-id mine", "answering.id", "answering-1", "mine"),
    ("--parsing-provider openai", "parsing.model_provider", "anthropic", "openai"),
    ("--parsing-id mine", "parsing.id", "parsing-1", "mine"),
    ("--temperature 0", "answering.temperature", 0.1, 0.0),
    ("--temperature 2.0", "answering.temperature", 0.1, 2.0),
    ("--temperature 2.0", "parsing.temperature", 0.1, 0.1),
    ("--parsing-temperature 2.0", "parsing.temperature", 0.1, 2.0),
    ("--parsing-temperature 2.0", "answering.temperature", 0.1, 0.1),
    *(
        (f"--interface {name}", "answering.interface", "langchain", name)
        for name in INTERFACES
        if name not in ("manual", *APPS)
    ),
    ("--replicate-count 3", "replicate_count", 1, 3),
    (RUBRICS, "evaluation_mode", "template_only", "template_and_rubric"),
    ("--evaluation-mode rubric_only", "evaluation_mode", "template_only", "rubric_only"),
    ("--abstention", "abstention_enabled", False, True),
    ("--sufficiency", "sufficiency_enabled", False, True),
    ("--embedding-check", "embedding_check_enabled", False, True),
    ("--deep-judgment", "deep_judgment_mode", "disabled", "full"),
    (f"{DEEP}-mode enable_all", "deep_judgment_rubric_mode", "disabled", "enable_all"),
    (f"{DEEP}-mode use_checkpoint", "deep_judgment_rubric_mode", "disabled", "use_checkpoint"),
    (f"{DEEP}-mode custom {DEEP}-config traits.json", "deep_judgment_rubric_mode", "disabled", "custom"),
    (f"{DEEP}-excerpts", "deep_judgment_rubric_global_excerpts", True, True),
    ("--no-deep-judgment-rubric-excerpts", "deep_judgment_rubric_global_excerpts", True, False),
    (f"{DEEP}-max-excerpts 3", "deep_judgment_rubric_max_excerpts_default", 7, 3),
    (f"{DEEP}-fuzzy-threshold 0.5", "deep_judgment_rubric_fuzzy_match_threshold_default", 0.8, 0.5),
    (f"{DEEP}-retry-attempts 0", "deep_judgment_rubric_excerpt_retry_attempts_default", 2, 0),
    (f"{DEEP}-search", "deep_judgment_rubric_search", False, True),
    (f"{DEEP}-search-tool other", "deep_judgment_rubric_search_tool", "tavily", "other"),
    ("--embedding-threshold 0.5", "embedding_check_threshold", 0.85, 0.5),
    ("--embedding-model other", "embedding_check_model", "all-MiniLM-L6-v2", "other"),
    ("--use-full-trace-for-template", "use_full_trace_for_template", False, True),
    ("--use-final-message-for-rubric", "use_full_trace_for_rubric", True, False),
    ("--no-async", "async_enabled", True, False),
    ("--async-workers 5", "async_max_workers", 2, 5),
    ("--workspace-output-mode full --output out.json", "workspace_output_mode", "none", "full"),
    ("--workspace-output-mode produced --workspace-output-dir kept", "workspace_output_dir", None, Path("kept")),
    ("--workspace-output-exclude a --workspace-output-exclude b", "workspace_output_exclude_patterns", [], ["a", "b"]),
]


def test_each_option_has_its_default_and_reaches_its_setting(settings_of):
    defaults = settings_of(NO_PRESET)
    for flags, name, default, value in OPTIONS:
        assert (defaults[name], settings_of(f"{NO_PRESET} {flags}")[name]) == (default, value), flags
    assert get_args(InterfaceName) == tuple(INTERFACES)


@pytest.mark.parametrize("role", ["answering", "parsing"])
def test_each_model_that_is_named_runs(settings_of, typed, role):
    def listed(line, *names):
        return [tuple(getattr(model, name) for name in names) for model in settings_of(line)[f"{role}_models"]]

    both = f"{NO_PRESET} --{role}-model other"
    assert listed(both, "id", "model_name") == [(f"{role}-1", HAIKU), (f"{role}-2", "other")]
    each = f"{both} --{role}-provider openai --{role}-id a --{role}-id b"
    each += f" --{role}-base-url http://127.0.0.1:1 --{role}-base-url http://127.0.0.1:2"
    assert listed(each, "id", "model_provider", "endpoint_base_url") == [
        ("a", "anthropic", "http://127.0.0.1:1"),
        ("b", "openai", "http://127.0.0.1:2"),
    ]
    own = "usual" if role == "answering" else "judge"
    assert listed(f"{PRESET} --{role}-model other --{role}-model {own}", "id") == [(f"{role}-1",), (own,)]
    assert f"give --{role}-id once for each" in typed(f"{both} --{role}-id a", code=1).err
    assert "once for all, or once for each" in typed(f"{each} --{role}-provider groq", code=1).err


def test_the_plan_names_the_flag_that_scores_a_rubric(typed, server):
    notice = "rubric will not be scored. To score it, add: --evaluation-mode template_and_rubric"
    preset(server, [claude("usual")], [claude("judge")], path="saved.json", evaluation_mode="template_only")
    for line in (f"{PRESET} --questions 0 -o a.json", f"{PRESET} --dry-run", f"{VERIFY} --preset saved.json --dry-run"):
        assert notice in typed(line).out
    for mode in ("template_only", "template_and_rubric"):
        assert notice not in typed(f"{PRESET} --dry-run --evaluation-mode {mode}").out
    sums(1, "checkpoint.jsonld")
    assert notice not in typed(f"{PRESET} --dry-run").out


def test_a_pair_of_flags_leaves_the_preset_alone_unless_one_is_typed(settings_of, server):
    pairs = [
        ("--no-abstention", "abstention_enabled", True, False),
        ("--no-sufficiency", "sufficiency_enabled", True, False),
        ("--no-embedding-check", "embedding_check_enabled", True, False),
        ("--no-deep-judgment", "deep_judgment_mode", "full", "disabled"),
        ("--use-final-message-for-template", "use_full_trace_for_template", True, False),
        ("--use-full-trace-for-rubric", "use_full_trace_for_rubric", False, True),
        ("--evaluation-mode template_only", "evaluation_mode", "template_and_rubric", "template_only"),
    ]
    held = {name: value for _, name, value, _ in pairs}
    preset(server, path="default.json", **held)
    for flag, name, _, value in pairs:
        found = settings_of(f"{PRESET} {flag}")
        assert {key: found[key] for key in held} == held | {name: value}, flag


def test_a_flag_beats_its_variable_which_beats_the_default(settings_of, monkeypatch):
    for variable, flag, name, (held, given) in [
        ("EMBEDDING_CHECK_THRESHOLD", "--embedding-threshold", "embedding_check_threshold", (0.6, 0.7)),
        ("EMBEDDING_CHECK_MODEL", "--embedding-model", "embedding_check_model", ("held", "given")),
        ("KARENINA_ASYNC_MAX_WORKERS", "--async-workers", "async_max_workers", (6, 7)),
    ]:
        monkeypatch.setenv(variable, str(held))
        assert [settings_of(line)[name] for line in (PRESET, f"{PRESET} {flag} {given}")] == [held, given]


NO_FOLDER = "--workspace-output-dir is required when workspace capture is enabled without JSON output"
REFUSALS = [
    (VERIFY, "required: --interface, --answering-model"),
    (NO_PRESET.replace("--answering-provider anthropic", ""), "required: --answering-provider"),
    (NO_PRESET.replace("--parsing-provider anthropic", ""), "required: --parsing-provider"),
    ("verify empty.jsonld --preset default.json", "no finished templates"),
    ("verify traits.json --preset default.json", "traits.json"),
    (f"{VERIFY} --preset nowhere.json", "nowhere.json"),
    (f"{PRESET} --interactive --mode expert", "'--mode'"),
    (f"{PRESET} --interface other", "'--interface'"),
    (f"{PRESET} --interface taskeval", "only labels the output that TaskEval scores"),
    (f"{PRESET} --temperature -0.1", "'--temperature'"),
    (f"{PRESET} --replicate-count 1.5", "'--replicate-count'"),
    (f"{PRESET} --evaluation-mode other", "'--evaluation-mode'"),
    (f"{PRESET} --question-ids urn:uuid:other", "no finished question has the id"),
    (f"{PRESET} {DEEP}-mode other", f"'{DEEP}-mode'"),
    (f"{PRESET} {DEEP}-mode custom", "deep_judgment_rubric_config"),
    (f"{PRESET} {DEEP}-fuzzy-threshold 1.1", f"'{DEEP}-fuzzy-threshold'"),
    (f"{PRESET} --embedding-threshold 1.1", "'--embedding-threshold'"),
    (f"{PRESET} --async-workers 0", "--async-workers should be a whole number"),
    (f"{PRESET} --workspace-output-mode other", "'--workspace-output-mode'"),
    (f"{PRESET} --workspace-output-mode full", NO_FOLDER),
    (f"{PRESET} --workspace-output-mode full --output results.csv", NO_FOLDER),
    (f"{PRESET} --manual-traces traces/my_traces.json", "add --interface manual"),
    (f"{PRESET} --replay nowhere.json", "nowhere.json"),
    (f"{PRESET} --output results.txt --dry-run", "End the name with"),
    (f"{PRESET} --run-label june --dry-run", "names a folder in --run-root"),
    (f"{PRESET} --run-root runs/june --interface taskeval", "Nothing was run"),
]


def test_bad_arguments_exit_1_and_leave_nothing_behind(typed, server):
    sums(0, "empty.jsonld")
    before = sorted(os.listdir())
    for line, message in REFUSALS:
        out, err = typed(line, code=1)
        assert (out, err[:7], message in err, sorted(os.listdir())) == ("", "Error: ", True, before), (line, err)
    assert server.calls() == 0


ALL_TRAITS = f"{RUBRICS} {DEEP}-mode enable_all"
# Flags that do nothing, the flags typed with them, and the reason given.
IDLE = [
    ("--mode advanced", "", "without --interactive"),
    ("--embedding-threshold 0.5 --embedding-model other", "", "without --embedding-check"),
    (f"--use-final-message-for-rubric {DEEP}-mode enable_all", "", f"without {RUBRICS}"),
    (f"{DEEP}-max-excerpts 1 {DEEP}-retry-attempts 1", RUBRICS, f"without {DEEP}-mode enable_all"),
    (f"{DEEP}-search", f"{RUBRICS} {DEEP}-mode use_checkpoint", f"without {DEEP}-mode enable_all"),
    (f"{DEEP}-config traits.json", ALL_TRAITS, f"without {DEEP}-mode custom"),
    (f"{DEEP}-search-tool tavily", ALL_TRAITS, f"without {DEEP}-search"),
    (f"{DEEP}-fuzzy-threshold 1", f"{ALL_TRAITS} --no-deep-judgment-rubric-excerpts", f"without {DEEP}-excerpts"),
    (
        "--sufficiency --deep-judgment",
        "--evaluation-mode rubric_only",
        "in the mode rubric_only, which checks no template",
    ),
    ("--answering-provider openai", "--interface manual --manual-traces traces/my_traces.json", "on manual answers"),
    ("--workspace-output-dir kept --workspace-output-exclude a", "", "without --workspace-output-mode"),
]


def test_no_option_is_ignored_in_silence(typed):
    for idle, others, reason in IDLE:
        named = ", ".join(word for word in idle.split() if word.startswith("--"))
        assert typed(f"{PRESET} {idle} {others} --dry-run").err == f"Warning: {named} will have no effect {reason}\n"
    assert "--temperature will have no" in typed(f"{PRESET} --interface claude_agent_sdk --temperature 1 --dry-run").err
    assert typed(f"{PRESET} {ALL_TRAITS} {DEEP}-max-excerpts 1 --sufficiency --dry-run").err == ""


def written():
    """The rows of the one export in the folder, whatever its name, by question."""
    [path] = Path().glob("*results*.json")
    return sorted(rows(path), key=lambda row: int(row["metadata"]["question_id"][1:]))


EVERY = range(QUESTIONS)
MANUAL = (
    f"{VERIFY} --interface manual --manual-traces traces/my_traces.json "
    f"--parsing-model {HAIKU} --parsing-provider anthropic"
)


@pytest.mark.parametrize(
    ("line", "questions", "answerer", "judge"),
    [
        (PRESET, EVERY, "usual", "judge"),
        (f"{PRESET} --answering-model {HAIKU}", EVERY, HAIKU, "judge"),
        (NO_PRESET, EVERY, HAIKU, HAIKU),
        (f"{PRESET} --questions 0,1,2", [0, 1, 2], "usual", "judge"),
        (f"{PRESET} --questions 5-10", range(5, 11), "usual", "judge"),
        (f"{PRESET} --question-ids q3,q1", [1, 3], "usual", "judge"),
        (MANUAL, EVERY, "manual", HAIKU),
        (
            f"{PRESET} --answering-model claude-sonnet-4-5 --output results_sonnet.json",
            EVERY,
            "claude-sonnet-4-5",
            "judge",
        ),
        (f"{VERIFY} --interactive", EVERY, "gpt-6-luna", "gpt-6-luna"),
        (f"{VERIFY} --interactive --mode advanced", EVERY, "gpt-6-luna", "gpt-6-luna"),
    ],
)
def test_the_examples_that_choose_models_and_questions(typed, server, line, questions, answerer, judge):
    typed(line, entries="\n" * 50)
    found = [(row["metadata"], row["template"]["verify_result"]) for row in written()]
    assert [(m["question_id"], m["answering"]["model_name"], m["parsing"]["model_name"], ok) for m, ok in found] == [
        (f"q{n}", answerer, judge, True) for n in questions
    ]
    assert server.calls() == len(questions) * (1 if line == MANUAL else 2)


def performed(row):
    stages = {
        "abstention": row["template"]["abstention_check_performed"],
        "sufficiency": row["template"]["sufficiency_check_performed"],
        "deep": (row["deep_judgment"] or {}).get("deep_judgment_performed"),
        "rubric": (row["rubric"] or {}).get("regex_trait_scores"),
    }
    return " ".join(name for name, is_done in stages.items() if is_done)


@pytest.mark.parametrize(
    ("flags", "stages"),
    [
        ("", "abstention"),
        ("--no-abstention", ""),
        ("--abstention --sufficiency --deep-judgment", "abstention sufficiency deep"),
        (RUBRICS, "abstention rubric"),
    ],
)
def test_the_examples_that_choose_stages(typed, server, flags, stages):
    preset(server, path="default.json", abstention_enabled=True)
    typed(f"{PRESET} {flags}")
    assert [performed(row) for row in written()] == [stages] * QUESTIONS


def test_the_example_with_every_feature(typed, server, embedder):
    preset(server, path="default.json")
    features = "--abstention --sufficiency --embedding-check --deep-judgment"
    typed(f"{PRESET} {RUBRICS} {features} --replicate-count 3 --output results.json --verbose")
    assert [performed(row) for row in written()] == ["abstention sufficiency deep rubric"] * 3 * QUESTIONS


def test_the_example_that_writes_csv(typed):
    out, err = typed(f"{PRESET} --output results.csv --verbose")
    with Path("results.csv").open() as file:
        assert sorted(int(row["question_id"][1:]) for row in csv.DictReader(file)) == list(EVERY)
    assert "11/11 (100%)" in err
    assert out.endswith("Saved 11 results to results.csv.\n")


def test_the_example_that_saves_and_resumes(typed, server):
    preset(server, judges=["judge", "judge-2"], path="default.json", max_requeue_count=1)
    server.script = lambda request: (
        status(503) if request.model == "judge-2" and "is 4 plus" in request.prompt else None
    )
    out, _ = typed(f"{PRESET} --output results.json --progressive-save")
    assert out.endswith("To resume: karenina verify --resume results.json.state\n")
    assert Path("results.json.results.jsonl").exists()
    assert "21 of 22 triples" in typed("verify-status results.json.state").out

    server.script, before = None, server.calls()
    out, err = typed("verify --resume results.json.state --no-abstention --replicate-count 2")
    assert err.endswith("ignores --replicate-count, --no-abstention\n")
    assert out.endswith("Next: karenina report results.json --html report.html\n")
    assert [request.model for request in server.requests[before:]] == ["judge-2"]
    assert (len(written()), [path.name for path in Path().glob("results*")]) == (22, ["results.json"])


def test_a_replay_store_is_asked_first_and_its_misses_run_live(typed, server):
    typed(f"{PRESET} --questions 0-8 --output first.json")
    VerificationResultSet.model_validate_json(Path("first.json").read_text()).to_replay_store().save("store.json")
    typed(f"{PRESET} --replay store.json --output second.json")
    first, second = (
        {row["template"]["raw_llm_response"] for row in rows(name)} for name in ("first.json", "second.json")
    )
    assert (first & second, len(second), server.calls("usual")) == (first, QUESTIONS, QUESTIONS)


def test_the_example_that_captures_workspaces(typed, server):
    tasks(1, "checkpoint.jsonld")
    agentic_preset(server, path="agentic.json")
    server.script = working
    capture = "--workspace-output-mode produced --workspace-output-exclude '*.log'"
    typed(f"{VERIFY} --preset agentic.json --output results.json {capture}")
    [row] = export("results.json")["results"]
    folder = f"q0__{row['metadata']['result_id']}"
    assert set(files_in("workspaces")) == {
        "manifest.json",
        "manifest.jsonl",
        *(f"{folder}/{name}" for name in PRODUCED),
    }
