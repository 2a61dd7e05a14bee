import os

import pytest

from karenina.schemas import RegexRubricTrait, Rubric
from tests.support.embeddings import HUB_ID, MODEL, asked, embedder_folder, finding, stages, vehicles  # noqa: F401
from tests.support.model_server import drip, status, text
from tests.support.runs import config, karenina, model, preset, rows, verify_arguments

pytestmark = pytest.mark.usefixtures("folder")

BOTH = {"abstention_enabled": True, "sufficiency_enabled": True}
EVERY_CALL = ["answer", "abstention", "sufficiency", "parse"]


def run(server, script, benchmark=None, **settings):
    server.script = script
    [row] = (benchmark or vehicles()).run_verification(config(server, engine="inline", **settings)).results
    return row


def check(row, name):
    parts = ("check_performed", "detected", "override_applied")
    return tuple(getattr(row.template, f"{name}_{part}") for part in parts)


def failure(row):
    found = row.metadata.failure
    return found and (found.category, found.group, found.stage)


@pytest.mark.parametrize(
    ("thing", "expected"), [("car", None), ("bus", ("content", "content", "verify_template"))], ids=["right", "wrong"]
)
def test_an_answer_that_passes_both_checks_gets_its_templates_verdict(server, thing, expected):
    row = run(server, finding(thing), **BOTH)
    assert (failure(row), row.template.verify_result, stages(server)) == (expected, not expected, EVERY_CALL)
    assert (check(row, "abstention"), check(row, "sufficiency")) == ((True, False, False), (True, True, False))


def test_an_abstention_fails_unread(server):
    row = run(server, finding("car", abstains=True), **BOTH)
    assert (failure(row), row.template.verify_result) == (("abstention", "abstained", "abstention_check"), False)
    assert (check(row, "abstention"), row.template.abstention_reasoning) == ((True, True, True), "On abstention.")
    assert (stages(server), row.template.template_verification_performed) == (EVERY_CALL[:2], False)


def test_an_insufficient_answer_fails_unread(server):
    row = run(server, finding("car", sufficient=False), **BOTH)
    assert (failure(row), row.template.verify_result) == (("sufficiency", "abstained", "sufficiency_check"), False)
    assert (check(row, "sufficiency"), stages(server)) == ((True, False, True), EVERY_CALL[:3])


@pytest.mark.parametrize(
    ("mode", "abstains", "verdict"),
    [("template_and_rubric", True, False), ("rubric_only", True, False), ("rubric_only", False, None)],
)
def test_rubrics_are_scored_after_a_guard(server, mode, abstains, verdict):
    benchmark = vehicles()
    benchmark.set_global_rubric(Rubric(regex_traits=[RegexRubricTrait(name="drives", pattern="drive")]))
    row = run(server, finding("car", abstains=abstains), benchmark, evaluation_mode=mode, **BOTH)
    assert (row.template.verify_result, row.rubric.regex_trait_scores) == (verdict, {"drives": True})
    assert stages(server) == EVERY_CALL[:2]


@pytest.mark.parametrize("reply", [status(400), text("Hard to say.")], ids=["refused", "unreadable"])
def test_a_check_that_fails_is_not_performed(server, reply):
    row = run(server, finding("car", abstention=reply, sufficiency=reply), **BOTH)
    assert (row.template.verify_result, failure(row)) == (True, None)
    assert check(row, "abstention") == check(row, "sufficiency") == (False, None, False)
    assert len([warning for warning in row.metadata.warnings if "_check failed" in warning]) == 2


@pytest.mark.parametrize(
    ("replies", "expected"),
    [
        ({"abstention": status(503)}, ("server_error", "retry", "AbstentionCheck")),
        ({"parse": status(503)}, ("server_error", "retry", "ParseTemplate")),
        ({"parse": text("Hard to say.")}, ("parsing", "system", "parse_template")),
    ],
)
def test_errors_have_their_own_categories(server, replies, expected):
    row = run(server, finding("car", **replies), **BOTH)
    assert (failure(row), row.template.verify_result) == (expected, None)


def test_an_empty_answer_is_not_checked(server):
    row = run(server, finding("car", answer=text("")), **BOTH)
    assert (set(stages(server)), row.template.abstention_check_performed) == ({"answer"}, False)
    assert row.metadata.failure


@pytest.mark.parametrize(("allowed", "verdict", "category"), [(True, True, None), (False, None, "timeout")])
def test_a_partial_answer_skips_the_checks(server, allowed, verdict, category):
    settings = {"request_timeout": 0.5, "reply_timeout": 1, "allow_partial_trace_scoring": allowed}
    row = run(server, finding("car", answer=drip("It is a car. ", 1000)), **settings, **BOTH)
    assert (row.template.verify_result, failure(row) and failure(row)[0]) == (verdict, category)
    assert not {"abstention", "sufficiency"} & set(stages(server))


def test_each_check_gets_its_own_instructions_at_temperature_zero(server):
    prompts = {"abstention_detection": "Mind refusals.", "sufficiency_detection": "Mind gaps."}
    judge = model(server, "judge", temperature=0.7, system_prompt="Be a mechanic.")
    run(server, finding("car"), judges=[judge], prompt_config=prompts, **BOTH)
    for stage, own, temperature in [
        ("abstention", ["Mind refusals."], 0),
        ("sufficiency", ["Mind gaps."], 0),
        ("parse", [], 0.7),
    ]:
        request = asked(server, stage)
        system, material = (message["content"] for message in request.body["messages"])
        assert ([words for words in prompts.values() if words in system], request.body["temperature"]) == (
            own,
            temperature,
        )
        assert "Be a mechanic." in system
        assert "It is what you drive." in material
    assert "The vehicle" in asked(server, "sufficiency").prompt
    assert '"car"' not in asked(server, "sufficiency").prompt


ALL_ON = BOTH | {"embedding_check_enabled": True}
STRICT = {"EMBEDDING_CHECK": "true", "EMBEDDING_CHECK_THRESHOLD": "0.99", "EMBEDDING_CHECK_MODEL": HUB_ID}
FLAGS = f"--abstention --sufficiency --embedding-check --embedding-threshold 0.9 --embedding-model {MODEL}"


@pytest.mark.usefixtures("embedder")
@pytest.mark.parametrize(
    ("saved", "variables", "flags", "calls", "used"),
    [
        (ALL_ON, {}, "--no-sufficiency --no-embedding-check", ["answer", "abstention", "parse"], None),
        (BOTH, STRICT, "--no-abstention", ["answer", "sufficiency", "parse"], HUB_ID),
        (dict.fromkeys(ALL_ON, False), STRICT, FLAGS, [*EVERY_CALL, "equivalence"], MODEL),
    ],
    ids=["flags turn off", "variables fill in", "flags turn on"],
)
def test_flags_outrank_the_preset_and_the_environment(server, saved, variables, flags, calls, used):
    server.script = finding("automobile")
    vehicles().save("sums.jsonld")
    preset(server, **saved)
    karenina(*verify_arguments("--engine", "inline", *flags.split()), env=os.environ | variables)
    found = rows()[0]["template"]
    assert (stages(server), found["embedding_model_used"]) == (calls, used)
    assert found["verify_result"] is ("equivalence" in calls)
