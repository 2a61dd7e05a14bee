"""The judge's prompts and the fingerprints, byte for byte.

Accuracy was measured on these prompts, and stored runs resume by these fingerprints. After a change that is meant,
`pytest tests/released/test_pinned.py --record` records them again.
"""

import json
from pathlib import Path

from karenina.grading import judge, prompts
from karenina.grading.judge import Wording
from karenina.importing import import_table
from karenina.schemas import LLMRubricTrait, MetricRubricTrait, ModelConfig, Rubric, VerificationConfig
from karenina.schemas.setup import Setup
from tests.support.model_server import text
from tests.support.runs import config, sums

PINNED = Path(__file__).with_name("pinned.json")
MODEL = ModelConfig(
    id="m",
    model_name="m",
    interface="langchain_deep_agents",
    model_provider="openai",
    temperature=0.5,
    max_tokens=99,
    system_prompt="Be brief.",
    mcp_urls_dict={"tools": "http://127.0.0.1/mcp"},
    mcp_tool_filter=["add"],
    mcp_tool_description_overrides={"add": "Sums."},
    agent_runtime={"access_mode": "read_only"},
    agent_middleware={"limits": {"model_call_limit": 3}},
    max_context_tokens=999,
    agent_timeout=9,
    request_timeout=9,
    max_concurrency=9,
    extra_kwargs={"seed": 7},
)
CHOICES = {
    "rubric_trait_names": ["clear"],
    "rubric_evaluation_strategy": "sequential",
    "few_shot_config": {"pool_k": 1},
    "prompt_config": {"generation": "a", "parsing": "b", "deep_judgment": "c", "replace": {"comparison": "d"}},
    "embedding_check_model": "other",
    "deep_judgment_mode": "full",
    "deep_judgment_search_tool": "other",
    "deep_judgment_rubric_mode": "custom",
    "deep_judgment_rubric_config": {"global": {"clear": {}}},
    "agentic_parsing_trigger": "dynamic",
    "agentic_judge_context": "trace_only",
    "agentic_rubric_strategy": "shared",
    "workspace_output_mode": "full",
    "replay_parse_on_hydration_mismatch": "strict",
    "task_ordering": "random",
}


def fingerprints():
    """Of a run whose every switch and number differs from its default, in each mode."""
    defaults = dict(VerificationConfig(answering_models=[MODEL]))
    changed = {name: not value for name, value in defaults.items() if isinstance(value, bool)}
    changed |= {
        name: value + 1 if value > 1 else 1 - value for name, value in defaults.items() if type(value) in (int, float)
    }
    changed |= CHOICES | {"answering_models": [MODEL], "parsing_models": [MODEL], "replicate_count": 2}
    changed["async_max_workers"] = 3
    found = {}
    for mode in ("template_only", "template_and_rubric", "rubric_only"):
        setup = Setup(
            VerificationConfig(**changed | {"evaluation_mode": mode, "agentic_parsing": mode != "rubric_only"}), ""
        )
        found[mode] = setup.fingerprints("", setup.answerers[0], setup.judges[0])
    return found


def wordings():
    modules = (prompts, judge)
    values = [value for module in modules for name, value in vars(module).items() if name.isupper()]
    texts = {part for value in values if isinstance(value, Wording) for part in (value.text, value.key)}
    return sorted(texts | {value for value in values if isinstance(value, str)})


def requests(server):
    """What the judge is sent in runs that have every kind of plain call."""

    def script(call):
        if call.model == "adder":
            return text("It lies in Holland, and the sum is 1.")
        return (
            text({"total": [{"text": "the sum is", "confidence": "high"}]})
            if "For each field, quote" in call.prompt
            else None
        )

    server.script, benchmark = script, sums(1)
    metric = MetricRubricTrait(name="cover", metrics=["recall"], tp_instructions=["Gives the sum"])
    benchmark.set_global_rubric(Rubric.from_traits([LLMRubricTrait(name="clear", kind="score"), metric]))
    Path("quiz.csv").write_text("question,answer\nWhere is Delft?,Netherlands\n")
    import_table("quiz.csv").run_verification(config(server))
    for settings in (
        {"evaluation_mode": "template_and_rubric"},
        {"abstention_enabled": True},
        {"sufficiency_enabled": True},
        {"deep_judgment_mode": "full"},
        {"evaluation_mode": "rubric_only", "deep_judgment_rubric_mode": "enable_all"},
    ):
        benchmark.run_verification(config(server, **settings))
    bodies = ({name: call.body.get(name) for name in ("messages", "response_format")} for call in server.requests)
    return [json.loads(body) for body in sorted({json.dumps(body) for body in bodies})]


def test_prompts_and_fingerprints_are_as_pinned(folder, server, request):
    found = {"fingerprints": fingerprints(), "wordings": wordings(), "requests": requests(server)}
    if request.config.getoption("--record"):
        PINNED.write_text(json.dumps(found, indent=1) + "\n")
    assert found == json.loads(PINNED.read_text())
