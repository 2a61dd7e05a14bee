import logging
import os
import sqlite3
import sys
import traceback
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import Engine, event

from karenina.benchmark import CompositeSink, DBSink, ProgressiveFileSink, ResultSink, VerificationConfig
from karenina.exceptions import InputError, KareninaError, MissingFileError, StorageError, VerificationBatchError
from karenina.storage import DBConfig
from tests.support.model_server import status
from tests.support.result_rows import make_row
from tests.support.runs import config, preset, sums, wait_for

pytestmark = pytest.mark.usefixtures("folder")


def sql(query, path="r.db"):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(query).fetchall()


def outcomes(path="r.db"):
    return sql("select question_id, outcome, passed from karenina_results order by 1", path)


def test_a_run_is_typed_and_reads_back_whole(server):
    benchmark = sums(2)
    sink = DBSink("sqlite:///r.db", "arithmetic", "june", "job-7", benchmark.get_finished_templates())
    results = benchmark.run_verification(config(server, replicate_count=2), sink=sink)
    assert isinstance(sink, ResultSink)
    assert DBSink("r.db").get_result_set().results == results.results
    assert sql(
        "select benchmark_name, run_name, run_id, answerer, replicate, passed, score, input_tokens + output_tokens,"
        " json_extract(result, '$.template.parsed_llm_response.total'), template_code like '%ground_truth=2%'"
        " from karenina_results join karenina_templates using (benchmark_name, question_id, template_id)"
        " where question_id = 'q1' order by replicate"
    ) == [("arithmetic", "june", "job-7", "openai_endpoint:adder", n, 1, 1.0, 300, 2, 1) for n in (1, 2)]


def test_a_resumed_run_brings_what_the_database_missed(server):
    benchmark, settings = sums(3), config(server, max_requeue_count=1)
    script, server.script = server.script, lambda call: status(500) if "2 plus 1" in call.prompt else None
    saver = ProgressiveFileSink("out.json", settings, None)
    benchmark.run_verification(settings, sink=CompositeSink([saver, DBSink("r.db")]))
    assert outcomes() == [("q0", "passed", 1), ("q1", "passed", 1), ("q2", "pending", None)]
    sql("delete from karenina_results where question_id = 'q1'")
    server.script, calls, whole = script, server.calls(), [(f"q{n}", "passed", 1) for n in range(3)]
    benchmark.resume_verification("out.json.state", sink=DBSink("r.db"))
    assert outcomes() == whole
    # The run is complete now, and only its export is left.
    benchmark.resume_verification("out.json.state", sink=DBSink("late.db"))
    settings.db_config = DBConfig(storage_url=Path("later.db"))
    benchmark.run_verification(settings, sink=ProgressiveFileSink("out.json", settings, None))
    assert (outcomes("late.db"), outcomes("later.db"), server.calls() - calls) == (whole, whole, 2)


def test_db_config_saves_runs_and_extensions_unless_it_is_switched_off(server, monkeypatch):
    benchmark = sums(1)
    prior = benchmark.run_verification(config(server), run_name="june")
    benchmark.extend_template(prior, config(server, judges=["judge", "judge2"], db_config=DBConfig()))
    assert len(DBSink(benchmark_name="sums", run_name="june").get_result_set()) == 2
    assert Path("dbs/karenina.db").exists()
    server.script = lambda _: status(401)
    with pytest.raises(VerificationBatchError):
        benchmark.run_verification(config(server, db_config=DBConfig()))
    monkeypatch.setenv("AUTOSAVE_DATABASE", "false")
    with pytest.raises(VerificationBatchError):
        benchmark.run_verification(config(server, db_config={"storage_url": "off.db"}))
    assert not Path("off.db").exists()
    with pytest.raises(InputError, match=r"preset\.json, db_config: cannot be set in a file"):
        VerificationConfig.from_preset(preset(server, db_config={"storage_url": "r.db"}))


def test_an_unusable_database_is_reported_before_any_call(server):
    Path("notes.db").write_text("not a database, but long enough to be read as one" * 9)
    DBSink("r.db", "sums").store([])
    for url, message in [("notes.db", "not a database"), ("sqlite:///file:r.db?mode=ro&uri=true", "readonly")]:
        with pytest.raises(StorageError, match=message):
            sums(1).run_verification(config(server), sink=DBSink(url))
    sql("update karenina_schema set version = 99")
    with pytest.raises(InputError, match="version 99"):
        sums(1).run_verification(config(server, db_config={"storage_url": "r.db"}))
    with pytest.raises(MissingFileError):
        DBSink("absent.db").get_result_set()
    assert (server.calls(), os.listdir(os.environ["TMPDIR"]), sorted(os.listdir())) == (0, [], ["notes.db", "r.db"])


@pytest.mark.parametrize(
    "url",
    [
        "nosuch+my_driver://me:hunter2@127.0.0.1/db",
        "nosuch://me:a/b?hunter2@127.0.0.1/db",
        "nosuch://me:a@hunter2@127.0.0.1/db",
        "nosuch://127.0.0.1/db?odbc_connect=PWD%3Da@hunter2",
        "nosuch:/me:hunter2@127.0.0.1/db",
        "host=127.0.0.1 password=hunter2",
    ],
)
def test_a_password_is_never_shown(url):
    with pytest.raises(KareninaError) as caught:
        DBSink(url)
    said = "".join(traceback.format_exception(caught.value))
    if "://" in url:
        said += f"{DBConfig(storage_url=url)!r} {DBConfig(storage_url=url)} {DBConfig(storage_url=url).model_dump()}"
    assert "hunter2" not in said


def test_an_outage_is_logged_and_its_rows_arrive_later(monkeypatch, caplog):
    monkeypatch.setattr("karenina.benchmark.verification.sinks._FLUSH_SECONDS", 0.01)
    monkeypatch.setattr("karenina.benchmark.verification.sinks._LAST_PAUSES", (0, 0))
    sink = DBSink("sqlite:///r.db?timeout=0", "sums", "june")
    sink.on_start([], None)
    with closing(sqlite3.connect("r.db")) as other:
        other.execute("begin exclusive")
        sink.on_result(make_row("q1"))
        wait_for(lambda: "locked. The run goes on" in caplog.text)
        other.rollback()
        wait_for(outcomes)
        other.execute("begin exclusive")
        sink.on_result(make_row("q2"))
        sink.on_finalize(all_complete=True)
    assert (caplog.records[-1].levelno, "lacks 1 of the run's rows" in caplog.text) == (logging.ERROR, True)


def test_rows_are_batched_and_a_final_one_outlasts_a_pending_one():
    sink, commits = DBSink("sqlite:///:memory:", "sums", "june"), []
    rows = [make_row(f"q{n:04}\0\ud83d", answer="'); drop table\0\ud83d") for n in range(1000)]
    sink.on_start([], None)
    event.listen(Engine, "commit", count := commits.append)
    for row in [*rows, make_row(rows[0].metadata.question_id, failure="timeout")]:
        sink.on_result(row)
    sink.on_finalize(all_complete=True)
    event.remove(Engine, "commit", count)
    sink.store([make_row(rows[1].metadata.question_id, failure="timeout")])
    assert 0 < len(commits) < 100
    assert sink.get_result_set().results == rows
    sink.run_name = "july"
    with pytest.raises(InputError, match=r'matches 0 runs.*"sums / june"'):
        sink.get_result_set()


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "sqlalchemy", None)
    with pytest.raises(InputError, match=r"needs sqlalchemy.*\[db\]"):
        DBSink()
