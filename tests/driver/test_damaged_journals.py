"""A state or a log that was edited or damaged is named, before any call is made."""

import base64
import json
import zlib
from pathlib import Path

import pytest

from karenina.driver.prior import Prior
from karenina.driver.record import Record
from karenina.driver.resuming import load_saved_run
from karenina.exceptions import InputError
from karenina.schemas import VerificationConfig, VerificationResult
from karenina.schemas.run.answer import Answer
from karenina.schemas.run.manifest import MAX_TRIPLES, Manifest
from karenina.storage.journal.journal import Journal
from karenina.storage.journal.state_file import state_for_tasks
from tests.support.result_rows import make_row

ROW = make_row(failure="timeout")
ANSWER = Answer(trace="The sum is 5.", bought=True).to_line(("q1", ROW.task_key[1], None))
DEEP = b'{"x":' + b"[" * 50_000 + b"]" * 50_000 + b"}\n"


@pytest.fixture
def state(tmp_path, monkeypatch):
    """That of a run with one triple."""
    monkeypatch.chdir(tmp_path)
    small, strict = (
        {"id": name, "model_name": name, "interface": "openai_endpoint", "endpoint_base_url": "http://127.0.0.1:9"}
        for name in ("small", "strict")
    )
    config = VerificationConfig(answering_models=[small], parsing_models=[strict])
    found = state_for_tasks([ROW.task_key], config, job_id="job", benchmark_path=None, output_path=None)
    Journal("out.json").write_state(found)
    return found


def edited(line, **changes):
    return json.dumps(json.loads(line) | changes).encode() + b"\n"


def packed(flags):
    return base64.b64encode(zlib.compress(flags, 1)).decode()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"completed": packed(b"\1" * 2000)}, "completed: is damaged"),
        ({"planned": packed(b"\2")}, "planned: is damaged"),
        ({"planned": packed(b"\1")[:-4]}, "planned: is damaged"),
        ({"answerers": ["other"]}, "do not fit"),
        ({"start_time": float("nan")}, "start_time"),
    ],
)
def test_a_damaged_state_is_named(state, monkeypatch, changes, cause):
    monkeypatch.setattr("karenina.schemas.run.state.MAX_TRIPLES", 1000)
    path = Path("out.json.state")
    path.write_bytes(edited(path.read_bytes(), **changes))
    with pytest.raises(InputError, match=rf"out\.json\.state.*{cause}"):
        load_saved_run(path)


def test_a_grid_past_the_limit_is_refused_before_it_is_made():
    with pytest.raises(InputError, match=f"{MAX_TRIPLES:,} triples"):
        Manifest(["q1"], ["small"], ["strict"], 10**30)


@pytest.mark.parametrize(
    ("log", "line"),
    [
        ("answers", edited(ANSWER, trace={})),
        ("answers", edited(ANSWER, usage={"total_tokens": "many"})),
        ("results", edited(ROW.to_line(), used_full_trace=None)),
        ("prior", edited(ROW.to_line(), used_full_trace=None)),
        ("prior", ROW.to_line()[:50] + b"\n"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_line_that_a_resume_would_build_on_is_named(state, log, line):
    Path(f"out.json.{log}.jsonl").write_bytes(b" \n" + line)
    with pytest.raises(InputError, match=rf"out\.json\.{log}\.jsonl, line 2: is damaged"):
        Record(Journal("out.json"), state.manifest()).catch_up()


def test_an_unreadable_line_is_skipped_like_a_torn_one(state):
    Path("out.json.answers.jsonl").write_bytes(DEEP + edited(ANSWER, digest=10**30) + ANSWER)
    Path("out.json.results.jsonl").write_bytes(DEEP + make_row().to_line())
    tally = load_saved_run("out.json.state").read_record().tally
    assert (tally.answers_bought, tally.done) == (1, 1)


@pytest.mark.parametrize(
    "line", [DEEP, b"{\n", make_row(usage_metadata={"parsing": {"input_tokens": "x"}}).to_line()], ids=range(3)
)
def test_a_damaged_prior_row_is_named(line):
    prior = Prior("template", lambda: map(VerificationResult.model_validate_json, [ROW.to_line(), line]), "june.json")
    with pytest.raises(InputError, match=r"june\.json, row 2"):
        _ = prior.facts


def test_a_lone_surrogate_in_a_key_survives_the_journal():
    fields = {"a\ud800": {"b\udfff": "\ufffd"}}
    row, answer = make_row(parsed_llm_response=fields), Answer(trace="x", bought=False, parsed_fields=fields)
    assert VerificationResult.model_validate_json(row.to_line()) == row
    assert Answer.from_line(answer.to_line(("q1", "small", None))) == answer
