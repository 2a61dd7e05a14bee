import csv
import json
import os
import shutil
from pathlib import Path

import pytest

from karenina.analysis.rows import convert, source_at
from karenina.benchmark import ProgressiveFileSink, ResultsIOManager
from karenina.exceptions import InputError
from karenina.storage.export_json import api_json
from karenina.storage.exports import is_complete_export, read_head_metadata, read_rows
from tests.support.model_server import status
from tests.support.result_rows import make_row
from tests.support.runs import config, export, karenina, preset, sums

pytestmark = pytest.mark.usefixtures("folder")


def table(path):
    with Path(path).open(newline="") as file:
        return list(csv.DictReader(file))


def test_a_run_saved_only_as_parquet_can_be_rerun_extended_and_converted(server):
    benchmark, settings = sums(3, "sums.jsonld"), config(server)
    first, again = (
        benchmark.run_verification(settings, sink=ProgressiveFileSink("june.parquet", settings, "sums.jsonld"))
        for _ in range(2)
    )
    assert (again.results, len(server.requests)) == (first.results, 6)
    assert sorted(os.listdir()) == ["june.parquet", "sums.jsonld"]

    preset(server, judges=["judge", "judge-2"])
    karenina("extend", "template", "june.parquet", "sums.jsonld", "--preset", "preset.json", "--output", "july.parquet")
    assert (len(server.requests), is_complete_export("july.parquet")) == (9, True)
    assert karenina("export", "july.parquet", "july.json").said == "Saved 6 results to july.json.\n"
    assert export("july.json")["metadata"] == read_head_metadata("july.parquet")
    assert list(read_rows("july.json"))[:3] == first.results

    benchmark.export_verification_results_to_file("stored.parquet", ["q1"])
    assert ResultsIOManager.load_result_set_from_json("stored.parquet").results == first[1:2]


def test_an_unfinished_run_stays_incomplete(server):
    server.script = lambda request: status(401) if request.model == "locked" else None
    settings = config(server, ["adder", "locked"])
    sums(5, "sums.jsonld").run_verification(settings, sink=ProgressiveFileSink("run.json", settings, "sums.jsonld"))
    assert convert("run.json.state", "now.parquet").is_incomplete
    assert source_at("now.parquet").untried == source_at("run.json.state").untried != []
    assert "now.csv is marked incomplete" in karenina("export", "now.parquet", "now.csv").stderr
    assert {row["job_id"][-11:] for row in table("now.csv")} == {"-incomplete"}
    for results, message in (("run.json.state", "where these results are kept"), ("now.parquet", "unfinished run")):
        with pytest.raises(InputError, match=message):
            convert(results, "run.json", overwrite=True)


def test_no_file_is_replaced_unasked():
    Path("in.json").write_text(api_json([make_row()]))
    Path("link.json").symlink_to("in.json")
    Path("out.csv").write_text("mine")
    for output, message in (("link.json", "where these results are kept"), ("out.xlsx", r"\.parquet, \.json or")):
        with pytest.raises(InputError, match=message):
            convert("in.json", output, overwrite=True)
    with pytest.raises(InputError, match=r"out\.csv: exists.*--overwrite"):
        convert("in.json", "out.csv")
    assert Path("out.csv").read_text() == "mine"
    assert convert("in.json", "out.csv", overwrite=True) == (1, False)
    assert len(table("out.csv")) == 1


@pytest.mark.parametrize(("good", "bad"), [('"content"', '"oops"'), ('"keywords": null', '"keywords": 1')])
def test_a_bad_row_is_named_and_nothing_is_written(good, bad):
    Path("in.json").write_text(api_json([make_row(failure="content")]).replace(good, bad))
    with pytest.raises(InputError, match=r"in\.json, row 1, metadata\."):
        convert("in.json", "out.parquet")
    assert os.listdir() == ["in.json"]


@pytest.mark.parametrize("name", ["cli_results", "rubric_results", "failed_results", "api_array", "api_runs"])
def test_reference_exports_survive_parquet(samples, name):
    source = samples / f"{name}.json"
    convert(str(source), "out.parquet")
    convert("out.parquet", "out.json")
    assert list(read_rows("out.json")) == list(read_rows(source))
    if not name.startswith("api"):
        assert export() == export(source)


def test_reference_traits_scenarios_and_state(samples):
    convert(str(samples / "rubric_results.json"), "traits.csv")
    assert [row["rubric_length"] for row in table("traits.csv")] == ["15", "29"]

    text = (samples / "cli_results.json").read_text().rstrip().removesuffix("}") + ',"scenario_results":[\n{"id":1}]}'
    Path("in.json").write_text(text)
    convert("in.json", "out.json")
    assert export() == json.loads(text)

    shutil.copytree(samples / "interrupted", "run")
    assert convert("run/results.json.state", "run.parquet") == (5, True)
