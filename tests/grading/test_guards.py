"""Answers that did not come to a proper end, graded again from the rows that hold them."""

import pytest

from karenina.schemas import RegexRubricTrait, Rubric
from karenina.schemas.recorded import ReplayEntry, ReplayKey, ReplayStore
from tests.support.runs import config, model, sums

ANSWER = "--- AI Message ---\nThe sum is 1."
NO_ANSWER = f"{ANSWER}\n\n--- Tool Message (call_id: 1) ---\nok"
PLACEHOLDER = "--- AI Message ---\nModel call failed after 3 attempts"
LIMIT = {"agent_metrics": {"limit_reached": True}}
MCP = {"mcp_urls_dict": {"tools": "http://127.0.0.1:9/mcp"}}  # Never contacted: the answers are replayed.


def scored():
    benchmark = sums(1)
    benchmark.set_global_rubric(Rubric.from_traits([RegexRubricTrait(name="said", pattern="AI")]))
    return benchmark


def settings_of(server, answerer=None, **settings):
    settings = {"engine": "inline", "evaluation_mode": "template_and_rubric"} | settings
    return config(server, [model(server, "adder", **answerer or {})], **settings)


def replay(server, trace, entry=None, answerer=None, **settings):
    store = ReplayStore("strict", [(ReplayKey(question_id="q0"), ReplayEntry(raw_trace=trace, **entry or {}))])
    return scored().run_verification(settings_of(server, answerer, replay_store=store, **settings))


@pytest.mark.parametrize("mode", ["template_and_rubric", "rubric_only"])
@pytest.mark.parametrize(
    ("trace", "entry", "answerer", "failure", "has_scores"),
    [
        (ANSWER, LIMIT, None, ("recursion_limit", "autofail", "RecursionLimitAutoFail"), True),
        (NO_ANSWER, LIMIT, MCP, ("recursion_limit", "autofail", "RecursionLimitAutoFail"), True),
        (NO_ANSWER, None, MCP, ("trace_validation", "autofail", "TraceValidationAutoFail"), True),
        (PLACEHOLDER, None, None, ("connection", "retry", "PlaceholderRetryAutoFail"), False),
        (PLACEHOLDER, LIMIT, None, ("recursion_limit", "autofail", "RecursionLimitAutoFail"), False),
    ],
)
def test_a_guard_fails_the_answer_without_a_call(server, mode, trace, entry, answerer, failure, has_scores):
    checks = {"abstention_enabled": True, "sufficiency_enabled": True}
    (row,) = replay(server, trace, entry, answerer, evaluation_mode=mode, **checks).results
    found = row.metadata.failure
    assert (found.category, found.group, found.stage) == failure
    assert (row.template.verify_result, row.template.template_verification_performed) == (False, True)
    assert (bool(row.rubric), server.calls()) == (has_scores, 0)


@pytest.mark.parametrize(
    ("entry", "answerer", "settings", "category", "has_scores"),
    [
        (None, None, {}, "parsing", False),
        ({"parsed_answer_fields": {"total": 1}}, MCP, {}, None, True),
        ({"verify_result": True}, MCP, {}, None, True),
        (None, MCP, {"use_full_trace_for_rubric": False}, "trace_validation", False),
    ],
)
def test_only_an_unread_mcp_answer_needs_a_final_message(server, entry, answerer, settings, category, has_scores):
    (row,) = replay(server, NO_ANSWER, entry, answerer, **settings).results
    assert (row.metadata.failure and row.metadata.failure.category, bool(row.rubric)) == (category, has_scores)


@pytest.mark.parametrize(
    ("trace", "is_agent", "settings", "outcome"),
    [
        (ANSWER, True, {}, "passed"),
        (NO_ANSWER, True, {"use_full_trace_for_template": True}, "passed"),
        (NO_ANSWER, True, {}, "unscored"),
        (ANSWER, True, {"allow_partial_trace_scoring": False}, "unscored"),
        (ANSWER, False, {"allow_partial_trace_scoring": False}, "unscored"),
    ],
)
def test_an_answer_that_timed_out_gets_a_verdict_at_most(server, trace, is_agent, settings, outcome):
    prior = replay(server, trace, {"verify_result": False}, MCP, evaluation_mode="template_only")
    part = prior.results[0].template
    part.response_timeout_partial, part.agent_metrics = True, {"iterations": 1} if is_agent else None
    (row,) = scored().regrade(prior, settings_of(server, MCP, abstention_enabled=True, **settings)).results
    assert (row.outcome, row.rubric, row.metadata.caveats) == (outcome, None, ["partial_content"])
    assert row.metadata.failure is None or row.metadata.failure.category == "timeout"
    assert server.calls() == (outcome == "passed")
