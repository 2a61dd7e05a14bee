import pytest

from karenina.exceptions import InputError
from karenina.replay import capture_from_result_set, load
from karenina.schemas.results import VerificationResultSet
from tests.support.result_rows import make_row

SMALL = "openai_endpoint:small"


def capture(*rows, **options):
    return VerificationResultSet(results=list(rows)).to_replay_store(**options)


def questions(store):
    return [key.question_id for key, _ in store.entries]


@pytest.fixture
def full_row():
    return make_row(
        parsed_llm_response={"parts": [2, 3]},
        trace_messages=[{"role": "assistant", "content": "The sum is 5."}],
        agent_metrics={"iterations": 1},
    )


def test_errors_are_left_out_unless_asked_for_and_a_missing_answer_always():
    rows = [make_row(name, failure=name) for name in ("content", "abstention", "parsing", "timeout")]
    rows += [make_row("none", failure="connection", answer=""), make_row("blank", failure="content", answer=" \n")]
    rows += [make_row("bare").model_copy(update={"template": None})]
    assert questions(capture(*rows)) == ["content", "abstention"]
    assert questions(capture(*rows, only_successful=False)) == ["content", "abstention", "parsing", "timeout"]


def test_without_parsed_fields_the_old_verdict_goes_too(full_row):
    entry = capture(full_row, include_parsed=False).find("q1", SMALL, None)
    assert (entry.raw_trace, entry.parsed_answer_fields, entry.verify_result) == ("The sum is 5.", None, None)
    assert entry.agent_metrics == {"iterations": 1}


def test_without_agent_traces(full_row):
    entry = capture(full_row, include_agent_traces=False).find("q1", SMALL, None)
    assert (entry.trace_messages, entry.agent_metrics, entry.verify_result) == (None, None, True)


def test_entries_share_nothing_with_the_rows(full_row):
    capture(full_row).find("q1", SMALL, None).parsed_answer_fields["parts"].clear()
    assert full_row.template.parsed_llm_response == {"parts": [2, 3]}


def test_answerers_are_chosen_by_display_string():
    rows = make_row("q1"), make_row("q2", answerer="small-2")
    assert questions(capture(*rows, answering_model_ids={SMALL})) == ["q1"]
    assert questions(capture(*rows, answering_model_ids=f"{SMALL}-2")) == ["q2"]


@pytest.mark.parametrize(
    ("selector", "expected"),
    [("all", {1: "1 lax", 2: "2 lax", 3: "3 lax"}), ("first", {None: "1 lax"}), ("last", {None: "3 lax"})],
)
def test_replicates_are_selected_and_the_last_judge_wins(selector, expected):
    rows = [make_row(replicate=n, judge=judge, answer=f"{n} {judge}") for n in (2, 3, 1) for judge in ("strict", "lax")]
    store = capture(*rows, replicate_selector=selector)
    assert {key.replicate: entry.raw_trace for key, entry in store.entries} == expected


def test_an_unknown_selector_lists_the_choices():
    with pytest.raises(InputError, match='"all", "first" or "last"'):
        capture(replicate_selector="best")


def test_a_scenarios_visits_are_numbered_in_turn_order():
    about, path = {"scenario_id": "s", "scenario_node": "ask"}, ["ask", "b", "c", "d", "ask"]
    turns = [
        make_row(answer=f"turn {n}", metadata=about | {"scenario_turn": n, "scenario_path": path[: n + 1]})
        for n in (4, 0)
    ]
    store = capture(*turns, make_row(), scenario_ids=["s"])
    assert {key.visit_index: entry.raw_trace for key, entry in store.entries} == {0: "turn 0", 1: "turn 4"}


def test_capturing_the_reference_run_gives_the_reference_store(samples):
    def undated(store):
        return {key: entry.model_dump(exclude={"captured_at"}) for key, entry in store.entries}

    results = VerificationResultSet.model_validate_json((samples / "cli_results.json").read_text())
    store = capture_from_result_set(results.filter(question_ids=["urn:uuid:question-what-is-2-plus-3-f25509dc"]))
    assert undated(store) == undated(load(samples / "captured_replay.json"))
    assert store.miss_policy == "fall_through"
