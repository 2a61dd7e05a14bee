"""Every stage at once, on Ray."""

import re

import pytest

from karenina.schemas import LLMRubricTrait, RegexRubricTrait, Rubric
from tests.support.embeddings import embedder_folder, stage_of  # noqa: F401
from tests.support.model_server import text
from tests.support.runs import check_whole, export, karenina, preset, rows, sum_template, sums, verify_arguments


def judging(call):
    if call.model != "judge":
        return None
    if "For each field, quote" in call.prompt:
        return text({"total": [{"text": "The sum is", "confidence": "high"}] if "What is 2" not in call.prompt else []})
    if "For each field, explain" in call.prompt:
        return text({"total": f"The sum is {int(re.search(r'What is ([0-9])', call.prompt)[1]) + 1}."})
    if stage_of(call) == "abstention":
        return text({"reasoning": "", "abstention_detected": "What is 3" in call.prompt})
    if stage_of(call) == "sufficiency":
        return text({"reasoning": "", "sufficient": "What is 4" not in call.prompt})
    return None


@pytest.mark.usefixtures("folder", "embedder")
def test_a_run_with_every_feature(server):
    benchmark = sums(5)
    benchmark.update_template("q1", sum_template(3))
    traits = [LLMRubricTrait(name="clear", kind="boolean"), RegexRubricTrait(name="sum", pattern="sum")]
    benchmark.set_global_rubric(Rubric.from_traits(traits))
    benchmark.save("sums.jsonld")
    preset(server)
    server.script = judging
    flags = "--evaluation-mode template_and_rubric --abstention --sufficiency --embedding-check --deep-judgment"
    flags += " --replicate-count 3 --verbose --engine ray --async-workers 4 --embedding-threshold 0.5"
    karenina(*verify_arguments(*flags.split()))

    check_whole(export(), 15)
    abouts = [row["metadata"] for row in rows()]
    assert {(a["question_id"], a["failure"] and a["failure"]["category"], *a["caveats"]) for a in abouts} == {
        ("q0", None),
        ("q1", None, "embedding_override"),
        ("q2", "deep_judgment"),
        ("q3", "abstention"),
        ("q4", "sufficiency"),
    }
    assert all(row["rubric"]["llm_trait_scores"] == {"clear": True} for row in rows())
    assert server.calls("adder") == 15
