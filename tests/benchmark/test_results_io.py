import json

import pytest

from karenina.benchmark.benchmark import StoredResults
from karenina.benchmark.running import ResultsIOManager
from karenina.exceptions import InputError
from karenina.schemas.results import VerificationResultSet
from tests.support.result_rows import make_row

ROWS = [make_row("q1", answer="é\ud800"), make_row("q2", failure="content")]
BY_ID = {row.metadata.result_id: row for row in ROWS}


@pytest.fixture
def stored():
    stored = StoredResults()
    stored.store_verification_results(VerificationResultSet(results=ROWS), "first")
    return stored


def test_rows_are_found_by_run_and_question(stored):
    assert stored.get_verification_results() == stored.get_verification_results(run_name="first") == BY_ID
    assert list(stored.get_verification_results(["q2"]).values()) == ROWS[1:]
    assert stored.get_verification_results(run_name="other") == stored.get_verification_results([]) == {}
    assert StoredResults().get_verification_results() == {}


def test_runs_that_share_rows_hide_none_of_each_other(stored):
    stored.store_verification_results(ROWS, "second")
    stored.store_verification_results(ROWS, "third")
    assert list(stored.get_verification_results().values()) == ROWS * 3


def test_storing_under_a_name_replaces_that_run(stored):
    stored.store_verification_results({"mine": ROWS[1]}, "first")
    assert stored.get_verification_results() == {"mine": ROWS[1]}
    stored.store_verification_results([], "first")
    assert stored.get_verification_results() == {}


def test_without_a_name_rows_go_to_their_own_run_or_a_new_one():
    stored, named = StoredResults(), make_row("q3", metadata={"run_name": "june"})
    stored.store_verification_results([named, ROWS[0]])
    stored.store_verification_results([ROWS[1]])
    assert list(stored.get_verification_results(run_name="june").values()) == [named]
    assert list(stored.get_verification_results().values()) == [named, *ROWS]


def test_exports_are_those_of_the_manager(stored):
    assert stored.export_verification_results() == ResultsIOManager.export_to_json(BY_ID)
    assert stored.export_verification_results(format="CSV") == ResultsIOManager.export_to_csv(ROWS)
    (row,) = json.loads(stored.export_verification_results(["q2"]))
    assert (row["row_index"], row["metadata"]["question_id"]) == (1, "q2")


def test_the_suffix_picks_the_format_unless_one_is_given(stored, tmp_path):
    stored.export_verification_results_to_file(tmp_path / "out.csv")
    stored.export_verification_results_to_file(tmp_path / "out.txt", format="csv")
    expected = stored.export_verification_results(format="csv").encode()
    assert (tmp_path / "out.csv").read_bytes() == (tmp_path / "out.txt").read_bytes() == expected
    with pytest.raises(InputError, match=r"\.json or \.csv"):
        stored.export_verification_results_to_file(tmp_path / "out.xlsx")


def test_an_unknown_run_or_format_is_refused(stored):
    with pytest.raises(InputError, match=r"no run named 'frist'.*'first'"):
        stored.export_verification_results(run_name="frist")
    with pytest.raises(InputError, match='"json" or "csv"'):
        stored.export_verification_results(format="xml")


def test_a_loaded_file_is_stored_only_under_a_name(stored, tmp_path):
    stored.export_verification_results_to_file(tmp_path / "out.json")
    fresh = StoredResults()
    assert fresh.load_verification_results_from_file(tmp_path / "out.json") == BY_ID
    assert fresh.get_verification_results() == {}
    fresh.load_verification_results_from_file(tmp_path / "out.json", "loaded")
    assert fresh.get_verification_results(run_name="loaded") == BY_ID


@pytest.mark.parametrize(
    ("name", "count"), [("cli_results", 12), ("sink_results", 6), ("api_array", 2), ("api_runs", 2)]
)
def test_every_loader_accepts_every_reference_shape(samples, name, count):
    path = samples / f"{name}.json"
    results = VerificationResultSet.model_validate_json(path.read_text())
    assert len(results) == count
    assert ResultsIOManager.load_result_set_from_json(path) == results
    assert list(ResultsIOManager.iter_from_json(path)) == results.results
    assert list(StoredResults().load_verification_results_from_file(path).values()) == results.results
