"""A state or a log that was edited or damaged is named or set aside, before any call is made."""

import base64
import json
import zlib
from pathlib import Path

import pytest

from karenina.exceptions import InputError
from karenina.run.job import Prior
from karenina.run.resume import SavedLines, set_aside_damage
from karenina.schemas import VerificationConfig, VerificationResult
from karenina.schemas.run import MAX_TRIPLES, Answer, Grid
from karenina.storage.index import JournalReader
from karenina.storage.journal import Journal, state_for_tasks
from karenina.storage.logs import with_checksum
from karenina.storage.saved_run import load_saved_run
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
    monkeypatch.setattr("karenina.schemas.run.MAX_TRIPLES", 1000)
    path = Path("out.json.state")
    path.write_bytes(edited(path.read_bytes(), **changes))
    with pytest.raises(InputError, match=rf"out\.json\.state.*{cause}"):
        load_saved_run(path)


def test_a_grid_past_the_limit_is_refused_before_it_is_made():
    with pytest.raises(InputError, match=f"{MAX_TRIPLES:,} triples"):
        Grid(["q1"], ["small"], ["strict"], 10**30)


def after_damage(state, *, has_workspaces=False):
    """How many lines are damaged, and the answers and rows that still count."""
    lines = SavedLines(Journal("out.json"), state.grid(), set())
    damaged = set_aside_damage(lines, has_workspaces=has_workspaces)
    record = JournalReader(lines.journal, lines.grid, lines.aside)
    record.catch_up()
    return damaged, len(list(record.index.answers.items())), len(list(record.index.rows.items()))


@pytest.mark.parametrize(
    ("log", "line"),
    [
        ("answers", edited(ANSWER, trace={})),
        ("answers", edited(ANSWER, trace="The sum is 6.")),
        ("answers", edited(ANSWER, usage={"total_tokens": "many"})),
        ("results", edited(ROW.to_line(), used_full_trace=None)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_line_without_a_checksum_is_set_aside(state, log, line):
    Path(f"out.json.{log}.jsonl").write_bytes(b" \n" + line)
    assert after_damage(state) == (1, 0, 0)


@pytest.mark.parametrize(("answer", "has_workspaces", "rows"), [("5", False, 1), ("", False, 0), ("5", True, 0)])
def test_a_row_goes_with_its_damaged_answer_unless_it_can_give_it_back(state, answer, has_workspaces, rows):
    Path("out.json.answers.jsonl").write_bytes(with_checksum(ANSWER).replace(b"is 5", b"is 6"))
    Path("out.json.results.jsonl").write_bytes(with_checksum(make_row(answer=answer).to_line()))
    assert after_damage(state, has_workspaces=has_workspaces) == (1, 0, rows)


def test_a_reader_that_knows_no_checksum_reads_the_same():
    assert VerificationResult.model_validate_json(with_checksum(ROW.to_line())) == ROW
    assert Answer.from_line(with_checksum(ANSWER)) == Answer.from_line(ANSWER)


@pytest.mark.parametrize(
    "line",
    [
        edited(ROW.to_line(), used_full_trace=None),
        ROW.to_line()[:50] + b"\n",
        with_checksum(ROW.to_line()).replace(b"true", b"false"),
    ],
    ids=range(3),
)
def test_a_damaged_line_of_the_prior_is_named(state, line):
    Path("out.json.prior.jsonl").write_bytes(b" \n" + line)
    with pytest.raises(InputError, match=r"out\.json\.prior\.jsonl, line 2: is damaged"):
        JournalReader(Journal("out.json"), state.grid()).catch_up()


def test_an_unreadable_line_is_skipped_like_a_torn_one(state):
    Path("out.json.answers.jsonl").write_bytes(DEEP + edited(ANSWER, digest=10**30) + ANSWER)
    Path("out.json.results.jsonl").write_bytes(DEEP + make_row().to_line())
    tally = load_saved_run("out.json.state").read().tally
    assert (tally.answers_bought, tally.done) == (1, 1)


@pytest.mark.parametrize(
    "line", [DEEP, b"{\n", make_row(usage_metadata={"parsing": {"input_tokens": "x"}}).to_line()], ids=range(3)
)
def test_a_damaged_prior_row_is_named(line):
    prior = Prior("template", lambda: map(VerificationResult.model_validate_json, [ROW.to_line(), line]), "june.json")
    with pytest.raises(InputError, match=r"june\.json, row 2"):
        _ = prior.summaries


def test_a_lone_surrogate_in_a_key_survives_the_journal():
    fields = {"a\ud800": {"b\udfff": "\ufffd"}}
    row, answer = make_row(parsed_llm_response=fields), Answer(trace="x", bought=False, parsed_fields=fields)
    assert VerificationResult.model_validate_json(row.to_line()) == row
    assert Answer.from_line(answer.to_line(("q1", "small", None))) == answer
