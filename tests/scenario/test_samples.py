"""The scenarios that biocypher/karenina saved and ran."""

import json
from pathlib import Path

import pytest

from karenina import Benchmark
from karenina.analysis import load_report
from karenina.benchmark import ResultsIOManager
from karenina.replay import ReplayStore
from karenina.scenario import ScenarioDefinition
from karenina.schemas import VerificationConfig
from tests.support.runs import export, karenina
from tests.support.scenarios import characters, holding

each = pytest.mark.parametrize("name", ["linear", "branching", "looping"])


@pytest.fixture
def sample(samples, server, folder, name):
    stem = samples / "scenarios" / name
    Path("preset.json").write_text(Path(f"{stem}.preset.json").read_text().replace("http://127.0.0.1:8765", server.url))
    server.script = characters
    return stem


def check(results, server, sample):
    expected = json.loads(Path(f"{sample}.expected.json").read_text())
    found = {run.answering.model_name: run for run in results.scenario_results}
    assert len(found) == len(results.scenario_results) == len(expected["runs"])
    for want in expected["runs"]:
        run, state = found[want["answerer"]], found[want["answerer"]].final_state
        for name in ("scenario_id", "replicate", "status", "path", "turn_count", "outcome_results"):
            assert getattr(run, name) == want[name]
        assert list(map(type, run.outcome_results.values())) == list(map(type, want["outcome_results"].values()))
        assert [turn.verify_result for turn in run.history] == want["verdicts"]
        assert [turn.parsed_fields for turn in run.history] == [{"total": read["total"]} for read in want["parsed"]]
        assert [row.metadata.question_id for row in run.turn_results] == [read["id"] for read in want["parsed"]]
        assert (state.accumulated, state.node_visits) == (want["accumulated"], want["node_visits"])
    asked = [{"model": r.model, "messages": r.body["messages"]} for r in server.requests if r.model != "judge"]
    assert sorted(json.dumps(r, sort_keys=True) for r in asked) == sorted(
        json.dumps(r, sort_keys=True) for r in expected["answerer_requests"]
    )
    assert server.calls("judge") == expected["judge_calls"]


@each
def test_from_python(sample, server):
    results = Benchmark.load(f"{sample}.jsonld").run_verification(VerificationConfig.from_preset("./preset.json"))
    check(results, server, sample)


@each
def test_from_the_command_line(sample, server):
    karenina("verify", f"{sample}.jsonld", "--preset", "preset.json", "--output", "out.json")
    results = ResultsIOManager.load_result_set_from_json("out.json")
    check(results, server, sample)
    assert export()["scenario_results"] == [run.to_dict() for run in results.scenario_results]
    ours, theirs = load_report("out.json"), load_report(f"{sample}.export.json")
    for report in (ours, theirs):
        report.scores.sort(key=lambda score: score.answerer)
    assert [(s.answerer, s.passed, s.scored) for s in ours.scores] == [
        (s.answerer, s.passed, s.scored) for s in theirs.scores
    ]
    assert sorted((p.answerer, p.path) for p in ours.paths) == sorted((p.answerer, p.path) for p in theirs.paths)


@each
def test_their_exports_load(sample):
    results = ResultsIOManager.load_result_set_from_json(f"{sample}.export.json")
    expected = json.loads(Path(f"{sample}.expected.json").read_text())["runs"]
    found = [
        (run.answering.model_name, run.path, [t.verify_result for t in run.history]) for run in results.scenario_results
    ]
    assert sorted(found) == sorted((run["answerer"], run["path"], run["verdicts"]) for run in expected)
    assert "does not say how its conversations ended" in karenina("report", f"{sample}.export.json").said
    assert karenina("show", f"{sample}.export.json").said.count("Turn 1") == len(expected)


@each
def test_we_save_them_as_they_were_saved(sample):
    (scenario,) = Benchmark.load(f"{sample}.jsonld").get_scenarios()
    assert isinstance(scenario, ScenarioDefinition)
    holding(scenario, path="ours.jsonld")
    ours, theirs = export("ours.jsonld"), export(f"{sample}.jsonld")
    for node in (*ours["hasPart"][0]["nodes"].values(), *theirs["hasPart"][0]["nodes"].values()):
        del node["question"]["hasPart"]["name"]
    assert (ours["hasPart"], ours["additionalProperty"]) == (theirs["hasPart"], theirs["additionalProperty"])


@pytest.mark.parametrize("name", ["looping"])
def test_their_replay_store_answers_for_every_answerer(sample, server):
    config = VerificationConfig.from_preset("./preset.json")
    config.replay_store = ReplayStore.load(f"{sample}.replay.json")
    results = Benchmark.load(f"{sample}.jsonld").run_verification(config)
    assert (server.calls(), sorted(run.turn_count for run in results.scenario_results)) == (0, [1, 3, 4])
