import csv
import io
import json
import tracemalloc
import uuid
from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from karenina.exceptions import InputError, MissingFileError, StorageError
from karenina.files import write_bytes
from karenina.schemas.config import ModelConfig
from karenina.schemas.entities.rubric import AgenticRubricTrait, RegexRubricTrait, Rubric
from karenina.schemas.verification import VerificationConfig
from karenina.storage.export_json import ExportInfo, api_json
from karenina.storage.export_tables import api_csv
from karenina.storage.exports import check_format, is_complete_export, read_export_metadata, read_rows, write_export
from tests.support.result_rows import make_row

MODEL = ModelConfig(
    id="small",
    model_name="small",
    interface="openai_endpoint",
    endpoint_base_url="http://127.0.0.1:9/v1",
    endpoint_api_key="sk-secret",
)
INFO = ExportInfo(
    config=VerificationConfig(answering_models=[MODEL], parsing_models=[MODEL]),
    global_rubric=None,
    job_id="job-1",
    start_time=100.0,
    end_time=102.5,
    total=3,
    successful=2,
    is_complete=True,
    run_fingerprint="run-a",
    fingerprints={"benchmark": "abc"},
)
ROWS = [make_row("q1"), make_row("q2", answer='a "b",\r\n]}\u2028\ud800'), make_row("q3", failure="content")]


def export(location, rows=ROWS, **changes):
    write_export(location, lambda: (row.to_line() for row in rows), replace(INFO, **changes))
    return location


def table(text):
    return list(csv.DictReader(io.StringIO(text, newline="")))


def run_table(tmp_path, rows, **changes):
    return table(export(tmp_path / "out.csv", rows, **changes).read_bytes().decode())


def rubric_of(*names):
    return Rubric(regex_traits=[RegexRubricTrait(name=name, pattern="x") for name in names])


class TestWriting:
    def test_the_suffix_picks_the_format(self):
        assert [check_format(name) for name in ("a.b.JSON", "s3://bucket/a.Csv")] == ["json", "csv"]
        with pytest.raises(InputError, match=r"out\.jsonl: .*\.json or \.csv"):
            check_format("out.jsonl")

    def test_json_has_a_head_line_then_a_row_a_line(self, tmp_path):
        data = export(tmp_path / "out.json").read_bytes()
        assert [line.rstrip(b",") + b"\n" for line in data.splitlines()[1:-1]] == [row.to_line() for row in ROWS]
        document = json.loads(data.decode())
        model = {"provider": None, "name": "small", "temperature": 0.1, "interface": "openai_endpoint"}
        assert (document["format_version"], document["shared_data"]) == ("2.2", {"rubric_definition": None})
        assert document["metadata"]["verification_config"] == {"answering_models": [model], "parsing_models": [model]}
        assert document["metadata"]["fingerprints"] == {"benchmark": "abc"}
        assert document["metadata"]["job_summary"] == {
            "total_questions": 3,
            "successful_count": 2,
            "failed_count": 1,
            "start_time": 100.0,
            "end_time": 102.5,
            "total_duration": 2.5,
            "is_complete": True,
        }

    def test_the_rubric_is_written_without_keys(self, tmp_path):
        model = ModelConfig(id="c", model_name="c", interface="claude_agent_sdk", extra_kwargs={"api_key": "sk-secret"})
        trait = AgenticRubricTrait(name="runs", description="It runs", kind="boolean", model_override=model)
        text = export(tmp_path / "out.json", global_rubric=Rubric(agentic_traits=[trait])).read_text()
        assert json.loads(text)["shared_data"]["rubric_definition"]["agentic_traits"][0]["name"] == "runs"
        assert "sk-secret" not in text

    def test_no_rows_is_still_an_export(self, tmp_path):
        assert json.loads(export(tmp_path / "out.json", []).read_bytes())["results"] == []
        assert list(read_rows(tmp_path / "out.json")) == []
        assert len(export(tmp_path / "out.csv", []).read_text().split(",")) == 53

    @pytest.mark.parametrize("name", ["out.json", "out.csv"])
    def test_a_failed_write_leaves_the_earlier_export(self, tmp_path, name):
        def lines():
            yield ROWS[0].to_line()
            raise OSError("disk full")

        before = export(tmp_path / name).read_bytes()
        with pytest.raises(StorageError, match="disk full"):
            write_export(tmp_path / name, lines, INFO)
        assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {name: before}

    def test_memory_does_not_grow_with_the_rows(self, tmp_path):
        rows = [make_row(answer="word " * 10_000)] * 300
        tracemalloc.start()
        try:
            export(tmp_path / "out.csv", rows)
            count = sum(1 for _ in read_rows(export(tmp_path / "out.json", rows)))
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        assert count == 300
        assert peak < (tmp_path / "out.json").stat().st_size / 4


@pytest.mark.parametrize("suffix", ["json", "csv"])
class TestCompleteness:
    @pytest.fixture(params=["folder", "url"])
    def location(self, request, tmp_path, suffix):
        return tmp_path / f"out.{suffix}" if request.param == "folder" else f"memory://{uuid.uuid4()}/out.{suffix}"

    def test_only_the_finished_export_of_the_same_run_counts(self, location):
        assert not is_complete_export(location, "run-a")
        assert not is_complete_export(export(location, is_complete=False), "run-a")
        assert is_complete_export(export(location), "run-a")
        assert not is_complete_export(location, "run-b")

    def test_a_long_first_answer_of_many_lines(self, location):
        assert is_complete_export(export(location, [make_row(answer='say "hi,\n' * 30_000)]), "run-a")

    @pytest.mark.parametrize(
        "data", [b"", b'\xff\x00\n"', b"[]", b'nonsense,"results":[\n', b'{"metadata":1,"results":[\n']
    )
    def test_some_other_file_does_not_count(self, location, data):
        write_bytes(location, data)
        assert not is_complete_export(location, "run-a")


class TestReading:
    @pytest.mark.parametrize(
        "rewrite",
        [
            lambda text: text,
            lambda text: "\ufeff" + text.replace("\n", "\r\n"),
            lambda text: text.replace(",\n", ",\n\n", 1),
            lambda text: text.replace('"question_id": "q2"', '\n"question_id": "q2"'),
            lambda text: text.replace("\n]}", '\n],"scenario_results": [\n{"id": "s"}\n]}'),
            lambda text: text.replace("\n]}", "]}"),
            lambda text: json.dumps(json.loads(text), indent=2),
            lambda text: json.dumps(json.loads(text)),
        ],
    )
    def test_any_layout_gives_each_row_once(self, tmp_path, rewrite):
        path = export(tmp_path / "out.json")
        path.write_bytes(rewrite(path.read_bytes().decode()).encode())
        assert list(read_rows(path)) == ROWS
        assert read_export_metadata(path)["run_fingerprint"] == "run-a"

    def test_from_a_url(self):
        assert list(read_rows(export("memory://exports/read.json"))) == ROWS

    def test_the_shapes_without_metadata(self, tmp_path):
        numbered = json.loads(api_json(ROWS))
        assert [row["row_index"] for row in numbered] == [1, 2, 3]
        for shape in (numbered, {"runs": {"a": numbered[:2], "b": numbered[2:]}}):
            (tmp_path / "out.json").write_text(json.dumps(shape))
            assert list(read_rows(tmp_path / "out.json")) == ROWS
            assert read_export_metadata(tmp_path / "out.json") == {}

    @pytest.mark.parametrize("lines_kept", [1, 2, 4])
    def test_a_file_cut_between_rows_is_not_taken_for_a_shorter_run(self, tmp_path, lines_kept):
        path = export(tmp_path / "out.json")
        path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:lines_kept]))
        with pytest.raises(InputError, match=r"out\.json: not valid JSON"):
            list(read_rows(path))

    def test_two_exports_joined_are_not_taken_for_the_first(self, tmp_path):
        path = export(tmp_path / "out.json")
        path.write_bytes(path.read_bytes() * 2)
        with pytest.raises(InputError, match="line 6"):
            list(read_rows(path))

    @given(st.data())
    def test_a_file_cut_anywhere_is_refused(self, tmp_path_factory, data):
        path = export(tmp_path_factory.getbasetemp() / "cut.json")
        whole = path.read_bytes().rstrip()
        path.write_bytes(whole[: data.draw(st.integers(0, len(whole) - 1))])
        with pytest.raises(InputError):
            list(read_rows(path))

    @pytest.mark.parametrize(
        ("text", "message"),
        [
            ('{"dataFeedElement": []}', "not a results file"),
            ('{"runs": {"a": null}}', "not a results file"),
            ("[1]", "row 1: should be an object"),
            ('{"results": [{}]}', 'row 1: the key "metadata" is missing'),
            ('{"format_version": "2.1", "results": []}', '"format_version" is 2.1.*Migrate'),
            ('{"format_version": "2.0","results":[\n]}', '"format_version" is 2.0.*Migrate'),
            (api_json(ROWS).replace('"content"', '"oops"'), "row 3, metadata.failure.category"),
        ],
        ids=range(7),
    )
    def test_a_bad_file_is_named_with_its_fault(self, tmp_path, text, message):
        (tmp_path / "out.json").write_text(text)
        with pytest.raises(InputError, match=rf"out\.json.*{message}"):
            list(read_rows(tmp_path / "out.json"))

    def test_missing_files_and_csv(self, tmp_path):
        with pytest.raises(MissingFileError, match=r"out\.json"):
            list(read_rows(tmp_path / "out.json"))
        with pytest.raises(InputError, match=r"CSV export .* Use JSON"):
            list(read_rows(export(tmp_path / "out.csv")))


class TestCsv:
    def test_false_and_zero_are_not_blank(self, tmp_path):
        rows = [make_row(failure="content", verify_granular_result=0.0), make_row(failure="timeout")]
        columns = ("success", "error", "verify_result", "verify_granular_result")
        assert [[row[name] for name in columns] for row in run_table(tmp_path, rows)] == [
            ["False", "it failed", "false", "0.0"],
            ["False", "it failed", "", ""],
        ]

    def test_the_job_id_is_a_uuid_marked_when_the_run_is_incomplete(self, tmp_path):
        job_id = run_table(tmp_path, ROWS)[0]["job_id"]
        assert uuid.UUID(job_id).version == 4
        assert run_table(tmp_path, ROWS, is_complete=False)[0]["job_id"] == f"{job_id}-incomplete"
        assert run_table(tmp_path, ROWS, job_id="job-2")[0]["job_id"] != job_id

    @pytest.mark.parametrize(
        "text", ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\tx", "\rx", " \n=1", "＝1", "--- AI Message"]
    )
    def test_text_cannot_become_a_formula(self, tmp_path, text):
        rows = [make_row(text, answer=text, rubric={"llm_trait_scores": {"tone.note": text}})]
        rubric = rubric_of("tone")
        for (found,) in (run_table(tmp_path, rows, global_rubric=rubric), table(api_csv(rows, rubric))):
            assert found["question_id"] == found["raw_llm_response"] == found["rubric_tone.note"] == f"'{text}"

    @pytest.mark.parametrize("text", ["-1", "-0.5", "+3", "-1e-07", "a=b", 'a "b",\r\nc', "é\x00"])
    def test_numbers_and_plain_text_are_left_alone(self, tmp_path, text):
        assert run_table(tmp_path, [make_row(answer=text)])[0]["raw_llm_response"] == text

    def test_a_lone_surrogate_is_written_as_its_escape(self, tmp_path):
        rows = [make_row(answer="a\ud800", parsed_llm_response={"x": "é\ud800"})]
        for (found,) in (run_table(tmp_path, rows), table(api_csv(rows))):
            assert found["raw_llm_response"] == r"a\ud800"
            assert json.loads(found["parsed_llm_response"]) == {"x": "é\ud800"}

    def test_scored_global_traits_get_columns_and_the_rest_share_one(self, tmp_path):
        rows = [
            make_row(metadata={"keywords": ["sums"]}),
            make_row(rubric={"llm_trait_scores": {"tone": -1, "own": 4}, "regex_trait_scores": {"cites": False}}),
        ]
        found = run_table(tmp_path, rows, global_rubric=rubric_of("tone", "cites", "never_scored"))
        assert [list(row.items())[11:15] for row in found] == [
            [("keywords", '["sums"]'), ("rubric_cites", ""), ("rubric_tone", ""), ("question_specific_rubrics", "{}")],
            [
                ("keywords", ""),
                ("rubric_cites", "False"),
                ("rubric_tone", "-1"),
                ("question_specific_rubrics", '{"own": 4}'),
            ],
        ]

    def test_the_api_layout_sums_up_the_rubric(self):
        scores = {"summary": True, "short": False, "depth": 3, "style": 2}
        (found,) = table(api_csv([make_row(rubric={"llm_trait_scores": scores})], rubric_of("summary")))
        assert list(found.items())[8:11] == [
            ("rubric_summary.score", "True"),
            ("question_specific_rubrics", '{"short": false, "depth": 3, "style": 2}'),
            ("rubric_summary", "2/4"),
        ]

    def test_the_api_layout_spells_out_failures(self):
        row = make_row(
            failure="abstention", details={"why": "no"}, metadata={"caveats": ["partial_content", "retries_used"]}
        )
        (found,) = table(api_csv([row]))
        columns = ("success", "verify_result", "failure_group", "failure_details_json", "caveats")
        assert [found[name] for name in columns] == [
            "abstained",
            "N/A",
            "abstained",
            '{"why": "no"}',
            "partial_content,retries_used",
        ]

    def test_a_row_with_only_metadata(self, tmp_path):
        (found,) = run_table(tmp_path, [make_row().model_copy(update={"template": None})])
        assert (found["raw_llm_response"], found["template_verification_performed"]) == ("", "False")


class TestReferenceFiles:
    @pytest.mark.parametrize(
        ("name", "outcomes"),
        [
            ("cli_results", {"passed": 8, "wrong": 4}),
            ("sink_results", {"passed": 4, "wrong": 2}),
            ("rubric_results", {"passed": 1, "wrong": 1}),
            ("deep_results", {"passed": 1}),
            ("failed_results", {"pending": 3}),
            ("api_array", {"passed": 1, "wrong": 1}),
            ("api_runs", {"passed": 1, "wrong": 1}),
        ],
    )
    def test_outcomes(self, samples, name, outcomes):
        assert Counter(row.outcome for row in read_rows(samples / f"{name}.json")) == outcomes

    def test_the_json_head_has_the_same_keys_and_rubric(self, samples, tmp_path):
        theirs = json.loads((samples / "cli_results.json").read_bytes())
        rubric = Rubric.model_validate(theirs["shared_data"]["rubric_definition"])
        ours = json.loads(export(tmp_path / "out.json", global_rubric=rubric).read_bytes())
        assert list(ours) == list(theirs)
        assert list(ours["metadata"]) == [*theirs["metadata"], "run_fingerprint", "fingerprints"]
        assert ours["shared_data"] == theirs["shared_data"]

    def test_the_api_csv_is_identical(self, samples):
        assert api_csv(read_rows(samples / "api_array.json")).encode() == (samples / "api_results.csv").read_bytes()

    def test_the_run_csv_has_the_same_header_and_cells(self, samples, tmp_path):
        def steady(row):
            varies = "raw_llm_response replicate execution_time timestamp export_timestamp karenina_version job_id"
            return [(name, None if name in varies.split() else value) for name, value in row.items()]

        theirs = table((samples / "cli_results.csv").read_bytes().decode())
        ours = run_table(tmp_path, list(read_rows(samples / "cli_results.json")), global_rubric=rubric_of("states_sum"))
        for row in theirs:
            if row["success"] == "False":
                row.update(verify_result="false", verify_granular_result="0.0")
        assert {tuple(steady(row)) for row in ours} == {tuple(steady(row)) for row in theirs}


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_a_damaged_row_of_the_journal_is_explained(tmp_path, name):
    line = make_row().to_line().replace(b'"used_full_trace":true', b'"used_full_trace":[]')
    with pytest.raises(InputError, match="a row of its journal is damaged, used_full_trace"):
        write_export(tmp_path / name, lambda: [line], INFO)
