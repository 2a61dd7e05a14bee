import io
import json
import os
import re
import shlex
import sys
from pathlib import Path

import pexpect
import pytest

from karenina.cli.app import app
from karenina.cli.submit import Command, staged
from karenina.encoding import md5_hex
from karenina.exceptions import InputError, KareninaError
from karenina.schemas import LLMRubricTrait, Rubric
from karenina.schemas.verification.config import load_preset
from tests.support.model_server import status
from tests.support.runs import COMMAND, check_whole, export, karenina, model, preset, rows, sums

pytestmark = pytest.mark.usefixtures("folder")

PROMPT = r"(?m)^\r?(?!Error|Warning)([A-Za-z][^\r\n]*): $"


def on_terminal(arguments, *answers, code=0):
    """Each answer waits for a prompt that holds its words. Other prompts get Enter. Returns the screen."""
    waiting, screen = list(answers), io.StringIO()
    options = {"encoding": "utf-8", "timeout": 60, "env": os.environ | {"TERM": "xterm", "NO_COLOR": "1"}}
    with pexpect.spawn(COMMAND[0], shlex.split(arguments), dimensions=(40, 200), **options) as child:
        child.logfile_read, child.delaybeforesend = screen, 0.02
        for _ in range(150):
            if child.expect([PROMPT, pexpect.EOF]):
                break
            entry = waiting.pop(0)[1] if waiting and waiting[0][0] in child.match[1] else ""
            child.send(entry if entry in ("\x03", "\x04") else f"{entry}\n")
    said = re.sub(r"\x1b\[[0-9;?]*[A-Za-z]|\r", "", screen.getvalue())
    assert (waiting, child.exitstatus, "Traceback" in said) == ([], code, False), said
    return said


@pytest.fixture
def here(monkeypatch, capsys):
    """The same in this process, which is cheaper. Returns what was printed."""

    def run(arguments, *answers):
        waiting, said = list(answers), []

        def answer():
            captured = capsys.readouterr()
            said.append(captured.out + captured.err)
            return waiting.pop(0)[1] if waiting and waiting[0][0] in captured.err.splitlines()[-1] else ""

        monkeypatch.setattr("builtins.input", answer)
        monkeypatch.setattr(sys, "stdin", io.StringIO())
        app(shlex.split(arguments), standalone_mode=False)
        text = "".join([*said, *capsys.readouterr()])
        assert waiting == [], text
        return text

    return run


def test_mistakes_are_asked_again_and_the_command_shown_does_the_same(server):
    sums(4, "sums.jsonld")
    Path("old.json").write_text("precious")
    said = on_terminal(
        "verify sums.jsonld --interactive",
        *[("Questions", entry) for entry in ("9", "3-1", "0, 2-3")],
        *[("Replicates", entry) for entry in ("0", "two", "2")],
        *[("Evaluation mode", entry) for entry in ("template", "rubric_only", "1")],
        *[("Abstention", entry) for entry in ("maybe", "n")],
        ("Interface", "openai"),
        ("Model name", "adder"),
        *[("Temperature", entry) for entry in ("nan", "2.5", "0.7")],
        ("System prompt", "Be [bold]brief."),
        *[("Endpoint URL", entry) for entry in ("", "localhost:80", server.url)],
        *[("API key", entry) for entry in ("clé", "first-secret")],
        ("Add another answering", "y"),
        ("Model name", "adder-wrong"),
        *[("Id in", entry) for entry in ("answering-1", "bad")],
        ("Interface", "1"),
        ("Provider", "nobody"),
        ("Provider", "openai"),
        ("API key", ""),
        ("API key", "unused-secret"),
        ("Save these", "n"),
        ("progress bar", "\x03"),
        code=130,
    )
    assert (said.count("Error: "), server.calls(), "secret" in said) == (15, 0, False), said
    said = on_terminal(
        f"verify sums.jsonld --interactive --questions 1-2 --answering-base-url {server.url} --answering-model adder",
        ("Replicates", "2"),
        ("API key", "first-secret"),
        ("Interface", "openai_endpoint"),
        ("Model name", "judge"),
        ("API key", "second-secret"),
        ("Save these", "y"),
        *[("Preset name", entry) for entry in ("", "My Run")],
        *[("Output", entry) for entry in ("a.txt", "nowhere/a.json", "presets/my-run.json", "old.json")],
        ("Output", "my results.json"),
    )
    check_whole(export("my results.json"), 4)
    sent = {(request.model, request.headers["authorization"]) for request in server.requests}
    assert sent == {("adder", "Bearer first-secret"), ("judge", "Bearer second-secret")}
    assert "secret" not in said + "".join(file.read_text() for file in Path().rglob("*.json"))
    assert ("rows/s" in said, Path("old.json").read_text()) == (True, "precious")
    assert "need KARENINA_ENDPOINT_API_KEY and KARENINA_PARSING_1_API_KEY" in said

    Path(".env").write_text("KARENINA_ENDPOINT_API_KEY=first-secret\nKARENINA_PARSING_1_API_KEY=second-secret\n")
    first = server.requests[:]
    karenina(*shlex.split(re.search(r"\n  karenina (.*)", said)[1]))
    asked = [
        {(r.model, r.headers["authorization"], r.body["temperature"]) for r in part}
        for part in (first, server.requests)
    ]
    assert (asked[0], server.calls()) == (asked[1], 2 * len(first))


def test_a_run_that_cannot_start_keeps_the_answers(server):
    sums(2, "sums.jsonld")
    preset(server, [model(server, "adder", input_price=1, output_price=1)], max_cost=5)
    judge = [("Model name [adder]", ""), ("Model name [judge]", "")]
    said = on_terminal(
        "verify sums.jsonld --interactive --preset preset.json",
        ("Replicates of each answer [1]", "3"),
        *judge,
        ("Go through your answers again", "y"),
        ("Replicates of each answer [3]", "\x04"),
        code=1,
    )
    assert "max_cost cannot be kept" in said
    assert 'Error: the input ended at "Replicates of each answer"' in said


def test_a_missing_output_is_asked_for_and_no_bar_means_no_bar(server):
    sums(1, "sums.jsonld")
    preset(server)
    on_terminal("verify sums.jsonld --preset preset.json", ("Output", "out.xml"), ("[verification_results.json]", ""))
    said = on_terminal("verify sums.jsonld --preset preset.json --interactive", ("progress bar", "n"))
    assert "rows/s" not in said
    assert len(rows("verification_results.json")) == len(rows("verification_results_2.json")) == 1


def test_enter_all_the_way_takes_the_defaults(here, server, monkeypatch):
    sums(2, "sums.jsonld")
    with pytest.raises(InputError, match=r'no usable answer to "API key'):
        here("verify sums.jsonld --interactive")
    monkeypatch.setenv("OPENAI_API_KEY", "made-up")
    said = here("verify sums.jsonld --interactive --mode advanced --dry-run")
    assert "answering-1: gpt-6-luna (langchain, openai)\n  Judge       parsing-1: gpt-6-luna" in said
    assert "Features    none" in said
    defaults = {"default_interface": "openai_endpoint", "default_model": "m", "default_endpoint_base_url": server.url}
    Path("defaults.json").write_text(json.dumps(defaults))
    here("verify sums.jsonld --interactive --parsing-model judge")
    check_whole(export("verification_results.json"), 2)
    assert (server.calls("m"), server.calls("judge")) == (2, 2)


def test_answers_beat_flags_which_beat_the_preset(here, server):
    sums(2, "sums.jsonld")
    keyed = model(server, "b", endpoint_api_key="preset-secret", max_tokens=77)
    preset(
        server, ["a", keyed], replicate_count=2, abstention_enabled=True, sufficiency_enabled=True, max_requeue_count=9
    )
    said = here(
        "verify sums.jsonld --interactive --dry-run --preset preset.json --replicate-count 3 --no-abstention",
        ("Replicates of each answer [3]", "4"),
        ("Keep a", "n"),
        ("Endpoint URL", "http://127.0.0.1:9"),
        ("API key (hidden) [none;", ""),
        ("Save these", "y"),
        ("Preset name", "new"),
    )
    config = load_preset("new")
    assert (config.replicate_count, config.abstention_enabled, config.sufficiency_enabled) == (4, False, True)
    assert (config.max_requeue_count, [(m.id, m.max_tokens) for m in config.answering_models]) == (9, [("b", 77)])
    assert "secret" not in said


def test_manual_asks_for_traces(here, server):
    sums(1, "sums.jsonld")
    preset(server)
    Path("other.json").write_text(json.dumps({md5_hex("Why?"): "Because."}))
    Path("traces.json").write_text(json.dumps({md5_hex("What is 0 plus 1?"): "The sum is 1."}))
    said = here(
        "verify sums.jsonld --interactive --preset preset.json",
        ("Interface", "manual"),
        *[("Traces file", name) for name in ("", "absent.json", "other.json", "traces.json")],
        ("Save these", "y"),
        ("Preset name", "m"),
        ("Progressive", "y"),
    )
    assert "--manual-traces traces.json --output verification_results.json --progressive-save" in said
    assert (rows("verification_results.json")[0]["template"]["verify_result"], server.calls()) == (True, 1)


def test_advanced_mode(here, server):
    benchmark = sums(1)
    traits = [LLMRubricTrait(name=name, description=name, kind="boolean") for name in ("clear", "kind")]
    benchmark.set_global_rubric(Rubric(llm_traits=traits))
    benchmark.save("sums.jsonld")
    preset(server)
    Path("deep.json").write_text('{"global": {"kind": {}}}')
    Path("mcp_presets").mkdir()
    Path("mcp_presets/calc.json").write_text('{"url": "http://127.0.0.1:9/mcp?token=secret", "tools": ["add"]}')
    said = here(
        "verify sums.jsonld --interactive --mode advanced --dry-run --preset preset.json",
        ("Evaluation mode", "2"),
        ("Deep judgment of templates", "full"),
        *[("Rubric traits", entry) for entry in ("rude", "2")],
        ("Max excerpts for each field", "5"),
        *[("Fuzzy match threshold (", entry) for entry in ("80", "0.9")],
        ("web search", "y"),
        *[("Search tool", entry) for entry in ("bing", "")],
        ("Deep judgment of rubrics", "custom"),
        *[("JSON file", entry) for entry in ("preset.json", "deep.json")],
        ("Max excerpts for each trait", "4"),
        ("Few-shot", "y"),
        ("each pool", "k-shot"),
        ("How many", "2"),
        ("Add a global", "y"),
        ("Its question", "1 plus 1?"),
        ("Its answer", "2"),
        *[("Workers", entry) for entry in ("many", "auto")],
        ("MCP tools", "y"),
        *[("MCP server's URL", entry) for entry in ("ftp://x", "calc")],
        ("Save these", "y"),
        ("Preset name", "all"),
    )
    config = load_preset("all")
    wanted = {
        "rubric_trait_names": ["kind"],
        "deep_judgment_max_excerpts_per_attribute": 5,
        "deep_judgment_fuzzy_match_threshold": 0.9,
        "deep_judgment_search_enabled": True,
        "deep_judgment_rubric_mode": "custom",
        "deep_judgment_rubric_max_excerpts_default": 4,
        "async_max_workers": "auto",
    }
    assert config.model_dump(include=set(wanted)) == wanted
    shots, answerer = config.few_shot_config, config.answering_models[0]
    assert (shots.pool_mode, shots.pool_k, shots.global_examples) == (
        "k-shot",
        2,
        [{"question": "1 plus 1?", "answer": "2"}],
    )
    assert (answerer.mcp_urls_dict, answerer.mcp_tool_filter) == ({"calc": "http://127.0.0.1:9/mcp"}, ["add"])
    assert (said.count("MCP tools"), "secret" in said) == (1, False)


def test_where_there_is_no_wizard_it_says_so(here, server, folder):
    sums(1, "sums.jsonld")
    preset(server, max_requeue_count=1)
    assert "--mode will have no effect" in here("verify sums.jsonld --preset preset.json --mode advanced --dry-run")
    server.script = lambda request: status(503)
    with pytest.raises(KareninaError, match="nothing was scored"):
        here("verify sums.jsonld --preset preset.json --output out.json --progressive-save")
    server.script = None
    assert "ignores --interactive, --mode" in here("verify --resume out.json.state --interactive --mode basic")
    with pytest.raises(InputError, match="nobody to answer --interactive"):
        staged(Command.parse(app, ["sums.jsonld", "--interactive"]), folder)
