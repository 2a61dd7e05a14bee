import json
from datetime import datetime

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from karenina.exceptions import InputError, KareninaError, MissingFileError
from karenina.storage.exports import is_complete_export, read_export_metadata, read_lines, read_rows, write_rows
from tests.support.result_rows import make_row

HEAD = {"metadata": {"run_fingerprint": "run-a", "job_summary": {"is_complete": True}, "note": "\ud800"}}
USAGE = {
    "answer_generation": {"input_tokens": 10, "output_tokens": 20, "cost_usd": 0.5},
    "parsing": {"input_tokens": 1, "output_tokens": 2, "cost_usd": 0.25},
    "rubric_evaluation": {"input_tokens": 3, "output_tokens": 4},
    "total": {"input_tokens": 14, "output_tokens": 26},
}
RUBRIC = {
    "llm_trait_scores": {"clear": True, "depth": 4, "register": 1, "tone.note": "dry"},
    "llm_trait_labels": {"register": "neutral"},
    "callable_trait_scores": {"ratio": 1},
    "metric_trait_scores": {"coverage": {"recall": 0.5}},
}
ROWS = [
    make_row(
        replicate=1,
        answer="é\ud800\x00",
        rubric=RUBRIC,
        metadata={"keywords": ["sums", "\udfff"]},
        usage_metadata=USAGE,
        parsed_llm_response={"total": 5, "unit": "\ud800"},
    ),
    make_row(
        "q2",
        failure="content",
        rubric={
            "llm_trait_scores": {"register": -1},
            "llm_trait_labels": {"register": "no such class"},
            "callable_trait_scores": {"ratio": 0.5},
        },
    ),
    make_row("q3", failure="timeout", metadata={"timestamp": ""}),
]


def export(location, rows=ROWS):
    write_rows(location, "parquet", lambda: (row.to_line() for row in rows), HEAD)
    return location


@pytest.fixture
def path(tmp_path):
    return export(tmp_path / "out.parquet")


def test_duckdb_reads_the_types_and_values(path):
    expected = {
        "outcome": ("VARCHAR", ["passed", "wrong", "pending"]),
        "passed": ("BOOLEAN", [True, False, None]),
        "replicate": ("BIGINT", [1, None, None]),
        "failure_group": ("VARCHAR", [None, "content", "retry"]),
        "timestamp": ("TIMESTAMP", [datetime(2026, 1, 2, 3, 4, 5)] * 2 + [None]),
        "keywords": ("VARCHAR[]", [["sums", r"\udfff"], [], []]),
        "raw_llm_response": ("VARCHAR", ["é\\ud800\x00", "The sum is 5.", "The sum is 5."]),
        "answer_output_tokens": ("BIGINT", [20, None, None]),
        "judge_input_tokens": ("BIGINT", [4, None, None]),
        "answer_cost_usd": ("DOUBLE", [0.5, None, None]),
        "judge_cost_usd": ("DOUBLE", [None, None, None]),
        "rubric_clear": ("BOOLEAN", [True, None, None]),
        "rubric_depth": ("BIGINT", [4, None, None]),
        "rubric_ratio": ("DOUBLE", [1.0, 0.5, None]),
        "rubric_register": ("BIGINT", [1, None, None]),
        "rubric_register_label": ("VARCHAR", ["neutral", None, None]),
        "rubric_tone_note": ("VARCHAR", ["dry", None, None]),
        "rubric_coverage_recall": ("DOUBLE", [0.5, None, None]),
    }
    table = duckdb.connect().read_parquet(str(path))
    columns = zip(table.columns, table.types, zip(*table.fetchall(), strict=True), strict=True)
    assert {name: (str(kind), list(values)) for name, kind, values in columns if name in expected} == expected
    assert table.columns[-1] == "row_json"


def test_pandas_keeps_booleans_and_integers_beside_nulls(path):
    frame = pd.read_parquet(path)
    expected = {"passed": "boolean", "rubric_depth": "Int64", "answer_cost_usd": "float64"}
    assert {name: str(frame[name].dtype) for name in expected} == expected
    assert (frame.passed.mean(), frame.timestamp.dt.year[0], frame.keywords[0][0]) == (0.5, 2026, "sums")
    assert json.loads(frame.parsed_llm_response[0]) == {"total": 5, "unit": "\ud800"}


@pytest.mark.parametrize("rows", [ROWS, []])
def test_nothing_is_lost(tmp_path, rows):
    path = export(tmp_path / "out.PARQUET", rows)
    assert list(read_rows(path)) == rows
    assert list(read_lines(path)) == [row.to_line().rstrip() for row in rows]
    assert read_export_metadata(path) == HEAD["metadata"]
    assert (is_complete_export(path, "run-a"), is_complete_export(path, "run-b")) == (True, False)


def test_on_s3(s3):
    location = export(f"{s3.url}/out.parquet")
    assert list(read_rows(location)) == ROWS
    assert is_complete_export(location, "run-a")


def test_a_filtered_copy_has_rows_but_is_not_the_run(path):
    pq.write_table(pq.read_table(path).slice(0, 1), path)
    assert list(read_rows(path)) == ROWS[:1]
    assert not is_complete_export(path)


def test_batches_are_bounded_by_bytes(tmp_path):
    rows = [make_row(answer="word " * 40_000)] * 100
    about = pq.read_metadata(export(tmp_path / "out.parquet", rows))
    assert [about.row_group(index).num_rows for index in range(about.num_row_groups)] == [84, 16]


def test_odd_scores_cannot_fail_the_export(tmp_path):
    rows = [
        make_row(rubric={"llm_trait_scores": {"a.b": 10**30, "A_b": 1, "a_b": True, "tags": ["x"]}}),
        make_row(rubric={"llm_trait_scores": {"a.b": "many", "a_b": 3}}, verify_granular_result={"x": 1}),
    ]
    table = pq.read_table(export(tmp_path / "out.parquet", rows)).to_pydict()
    assert {name: values for name, values in table.items() if name.startswith("rubric_")} == {
        "rubric_A_b": [1, None],
        "rubric_a_b_2": [str(10**30), "many"],
        "rubric_a_b_3": [1.0, 3.0],
        "rubric_tags": ['["x"]', None],
    }


def test_the_rarest_of_very_many_traits_share_a_column(tmp_path):
    rows = [make_row(rubric={"llm_trait_scores": {f"own{n}": n, "shared": True}}) for n in range(501)]
    table = pq.read_table(export(tmp_path / "out.parquet", rows))
    assert sum(name.startswith("rubric_") for name in table.column_names) == 500
    assert "rubric_shared" in table.column_names
    assert table["other_rubric_scores"].drop_null().to_pylist() == ['{"own499": 499}', '{"own500": 500}']


def test_a_bad_file_is_named_with_its_fault(path):
    whole = path.read_bytes()
    at = pq.read_metadata(path).row_group(0).column(pq.read_metadata(path).num_columns - 1).data_page_offset + 100
    path.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
    with pytest.raises(KareninaError, match=r"out\.parquet.*checksum"):
        list(read_rows(path))
    for data in (b"", b"[]", whole[:-20]):
        path.write_bytes(data)
        assert not is_complete_export(path)
        with pytest.raises(InputError, match=r"out\.parquet: not a whole Parquet file"):
            list(read_rows(path))
    pd.DataFrame({"question": ["Why?"]}).to_parquet(path)
    with pytest.raises(InputError, match="not a results file"):
        list(read_rows(path))
    with pytest.raises(MissingFileError):
        list(read_rows(path.with_name("none.parquet")))


@pytest.mark.parametrize("head", [b'"\x84"', b"9" * 5000, b"[" * 50_000], ids=["bytes", "number", "nesting"])
def test_a_damaged_head_is_named(tmp_path, head):
    table = pa.table({"row_json": [make_row().to_line()]}).replace_schema_metadata({"karenina": head})
    pq.write_table(table, tmp_path / "out.parquet")
    with pytest.raises(InputError, match=r"out\.parquet: not a whole Parquet file"):
        read_export_metadata(tmp_path / "out.parquet")
