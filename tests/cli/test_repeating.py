"""The same command, given again: after a stop, a change or damage, it buys only what is missing and loses nothing."""

import json
import os
import pty
import shutil
import signal
import subprocess
import time
from dataclasses import replace
from pathlib import Path

import pytest

from karenina import Benchmark, files
from karenina.storage.exports import is_complete_export, read_rows
from karenina.storage.index import JournalReader
from karenina.storage.journal import Journal
from tests.support.model_server import cut_off, status, text
from tests.support.runs import COMMAND, check_whole, export, model, preset, rows, start, sum_template, sums, wait_for

VERIFY = "verify sums.jsonld --preset preset.json --output out.json"
EXTEND = "extend template out.json sums.jsonld --preset preset.json --output more.json"
INPUTS = ["preset.json", "sums.jsonld"]


@pytest.fixture(autouse=True)
def ready(server, folder):
    sums(4, "sums.jsonld")
    preset(server, max_requeue_count=1)


def outage_of(number):
    return lambda call: status(503) if f"What is {number} plus" in call.prompt else None


def bought(server):
    """The sums that were asked since the last look, and the number of judge calls."""
    calls, server.requests = server.requests, []
    asked = [int(call.prompt.partition("What is ")[2].split()[0]) for call in calls if call.model == "adder"]
    return sorted(asked), len(calls) - len(asked)


def stop_short(server, typed, command=VERIFY, script=lambda _: None):
    """Leave a journal in which only q3 is pending."""
    server.script = lambda call: outage_of(3)(call) or script(call)
    typed(command, code=1)
    server.script = script
    bought(server)


def kept():
    return sorted(Path().glob("out_2*"))


class TestJournal:
    def test_the_same_command_goes_on(self, server, typed):
        stop_short(server, typed)
        assert (Path("out.json.state").exists(), os.listdir(os.environ["TMPDIR"])) == (True, [])
        assert "3 saved, 1 to run" in typed(VERIFY).out
        assert (bought(server), sorted(os.listdir())) == (([3], 1), ["out.json", *INPUTS])

    def test_a_resume_exits_and_exports_as_its_command_did(self, server, typed):
        server.script = outage_of(3)
        typed(VERIFY, code=1)
        typed("verify --resume out.json.state", code=1)
        assert not Path("out.json").exists()
        typed("verify --resume out.json.state --progressive-save")
        assert not export()["metadata"]["job_summary"]["is_complete"]

    def test_a_run_that_bought_nothing_leaves_nothing(self, server, typed):
        server.script = lambda _: status(401)
        assert "--resume" not in typed(VERIFY, code=1).out
        assert sorted(os.listdir()) == INPUTS

    def test_an_empty_journal_does_not_refuse_other_settings(self, server, typed):
        server.script = lambda _: status(401)
        typed(f"{VERIFY} --progressive-save", code=1)
        server.script = None
        typed(f"{VERIFY} --progressive-save --temperature 1")
        check_whole(export(), 4)

    def test_a_temporary_journal_of_1_0_resumes(self, server, typed):
        stop_short(server, typed)
        (temporary := Path(os.environ["TMPDIR"], "karenina-run-1")).mkdir()
        state = json.loads(Path("out.json.state").read_text()) | {"beside_output": False}
        del state["is_progressive"], state["set_aside"]
        Path("out.json.state").write_text(json.dumps(state))
        for path in list(Path().glob("out.json.*")):
            shutil.move(path, temporary)
        typed(f"verify --resume {temporary}/out.json.state")
        check_whole(export(), 4)
        assert (bought(server), temporary.exists()) == (([3], 1), False)


class TestFinishedExports:
    @pytest.mark.parametrize("suffix", ["json", "csv", "parquet"])
    def test_a_smaller_run_keeps_it_under_a_dated_name(self, typed, suffix):
        command = VERIFY.replace("out.json", f"out.{suffix}")
        typed(command)
        whole = Path(f"out.{suffix}").read_bytes()
        said = typed(f"{command} --questions 0")
        assert [path.read_bytes() for path in kept()] == [whole]
        assert kept()[0].name in said.err

    def test_an_unchanged_run_is_made_afresh(self, server, typed):
        typed(VERIFY)
        typed(VERIFY)
        assert (server.calls(), len(kept())) == (16, 1)

    @pytest.mark.parametrize("suffix", ["json", "csv"])
    def test_a_partial_export_keeps_it_once(self, server, typed, suffix):
        command = VERIFY.replace("out.json", f"out.{suffix}") + " --progressive-save"
        typed(command)
        whole = Path(f"out.{suffix}").read_bytes()
        for server.script in (outage_of(3), outage_of(3), None):
            typed(f"{command} --temperature 1")
            assert [path.read_bytes() for path in kept()] == [whole]

    def test_overwrite_replaces_it_only_with_a_complete_run(self, server, typed, place):
        command = VERIFY.replace("out.json", place.output) + " --progressive-save"
        typed(command)
        whole, server.script = place.export(), outage_of(3)
        assert "was not written" in typed(f"{command} --overwrite").out
        assert place.export() == whole
        server.script = None
        typed(f"{command} --overwrite")
        assert place.export() != whole
        assert not [name for name in (place.s3.names() if place.s3 else os.listdir()) if name.startswith("out_")]

    def test_on_s3_it_is_taken_over_and_kept(self, server, typed, remote):
        command = VERIFY.replace("out.json", remote.output)
        typed(command)
        whole, _ = remote.export(), bought(server)
        sums(5, "sums.jsonld")
        typed(command)
        (name,) = set(remote.names()) - {"out.json"}
        assert (files.read_json(f"{remote.s3.url}/{name}"), bought(server)) == (whole, ([4], 1))
        check_whole(remote.export(), 5)


@pytest.fixture(params=["export", "journal"])
def first_run(request, server, typed):
    """Runs the command with a script. Returns the sums that it leaves pending."""

    def run(script=lambda _: None):
        if request.param == "journal":
            stop_short(server, typed, script=script)
            return [3]
        server.script = script
        typed(VERIFY)
        bought(server)
        return []

    return run


def with_limits(server, answerer=100, judge=100):
    models = [model(server, "adder", max_tokens=answerer)], [model(server, "judge", max_tokens=judge)]
    preset(server, *models, max_requeue_count=1)


def cuts_short(call):
    is_cut = call.model == "adder" and call.body["max_tokens"] <= 100
    if is_cut and "What is 1 plus" in call.prompt:
        return cut_off("The sum is")
    return text(None, reasoning="Hmm", finish="length") if is_cut and "What is 2 plus" in call.prompt else None


class TestChanges:
    @pytest.mark.parametrize("flag", ["", "--progressive-save"])
    def test_added_questions_are_all_that_is_bought(self, server, typed, first_run, flag):
        left = first_run()
        sums(6, "sums.jsonld")
        before = sorted(os.listdir())
        assert f"{2 + len(left)} to run" in typed(f"{VERIFY} {flag} --dry-run").out
        assert sorted(os.listdir()) == before
        said = typed(f"{VERIFY} {flag}")
        assert ("Adds 2 questions." in said.out, "--overwrite" in said.out + said.err) == (True, False)
        assert bought(server) == ([*left, 4, 5], 2 + len(left))
        check_whole(export(), 6)

    def test_added_questions_excuse_no_other_change(self, server, typed):
        stop_short(server, typed)
        sums(6, "sums.jsonld")
        said = typed(f"{VERIFY} --temperature 1", code=1).err
        assert ("temperature" in said, "were added" in said, server.calls()) == (True, False, 0)

    @pytest.mark.parametrize(
        ("change", "asked", "judged"),
        [
            ("--temperature 1", [0, 1, 2, 3, 4], 5),
            # This judge finds that every answer abstains, so none is read afterwards.
            ("--abstention", [4], 5),
            ("--replicate-count 2", [0, 1, 2, 3, 4, 4], 6),
            ("template", [4], 2),
        ],
    )
    def test_of_an_export_only_what_a_change_touches_is_done_again(self, server, typed, change, asked, judged):
        typed(VERIFY)
        bought(server)
        benchmark = sums(5)
        if change == "template":
            benchmark.add_answer_template("q0", sum_template(7))
        benchmark.save("sums.jsonld")
        typed(f"{VERIFY} {change.removeprefix('template')}")
        assert bought(server) == (asked, judged)

    def test_raising_the_answerers_limit_asks_only_what_was_cut_off(self, server, typed, first_run):
        with_limits(server)
        left = first_run(cuts_short)
        with_limits(server, answerer=200)
        assert "Does 2 rows again" in typed(VERIFY).out
        assert bought(server) == ([1, 2, *left], 2 + len(left))
        assert [row.outcome for row in read_rows("out.json")] == ["passed"] * 4
        # Rows that were made under either limit are one run's.
        typed(EXTEND)
        typed(EXTEND.replace("extend template", "regrade"))
        assert server.calls() == 0

    @pytest.mark.parametrize(
        ("command", "advice"),
        [
            (
                VERIFY,
                "Raise max_tokens (--max-tokens) and repeat the command to ask again only those that ran out of tokens",
            ),
            (f"{VERIFY} --overwrite", "repeat the command without --overwrite to ask again only those"),
            (VERIFY.replace("out.json", "out.csv"), "that takes a new run, which buys every answer again."),
        ],
    )
    def test_the_summary_says_what_raising_the_limit_would_buy(self, server, typed, command, advice):
        with_limits(server)
        server.script = cuts_short
        assert advice in " ".join(typed(command).out.split())

    def test_what_was_cut_off_stays_set_aside_across_stops(self, server, typed):
        with_limits(server)
        stop_short(server, typed, script=cuts_short)
        with_limits(server, answerer=200)
        stop_short(server, typed, script=outage_of(1))
        assert "2 of 4 triples" in typed("verify-status out.json.state").out
        server.script = None
        typed("verify --resume out.json.state")
        assert bought(server) == ([1, 3], 2)
        assert [row.outcome for row in read_rows("out.json")] == ["passed"] * 4

    @pytest.mark.parametrize(("was", "now", "again"), [(100, 60, []), (100, 40, [0, 1, 2, 3]), (10, 20, [])])
    def test_an_answer_stands_unless_a_lower_limit_would_cut_it(self, server, typed, first_run, was, now, again):
        """The server counts 50 tokens for each, whatever the limit."""
        with_limits(server, answerer=was)
        left = first_run()
        with_limits(server, answerer=now)
        typed(VERIFY)
        assert bought(server)[0] == sorted({*again, *left})

    def test_raising_the_judges_limit_reads_again_only_where_it_was_cut_off(self, server, typed, first_run):
        def cuts_judge(call):
            is_cut = call.model == "judge" and call.body["max_tokens"] <= 100 and "The sum is 2" in call.prompt
            return cut_off('{"tot') if is_cut else None

        with_limits(server)
        left = first_run(cuts_judge)
        with_limits(server, judge=200)
        typed(VERIFY)
        assert bought(server) == (left, 1 + len(left))
        assert [row.outcome for row in read_rows("out.json")] == ["passed"] * 4

    def test_a_crash_while_taking_over_loses_nothing(self, server, typed, first_run, monkeypatch):
        def crash(*_):
            raise SystemExit(9)

        with_limits(server)
        left = first_run(cuts_short)
        with_limits(server, answerer=200)
        sums(5, "sums.jsonld")
        with monkeypatch.context() as patch:
            patch.setattr(Journal, "write_state", crash)
            typed(VERIFY, code=9)
        typed(VERIFY)
        assert bought(server)[0] == [1, 2, *left, 4]
        check_whole(export(), 5)

    def test_extending_buys_the_added_questions(self, server, typed):
        typed(VERIFY)
        for count, new in ((6, [4, 5]), (7, [6])):
            bought(server)
            sums(count, "sums.jsonld")
            typed(EXTEND)
            assert bought(server) == (new, len(new))
            check_whole(export("more.json"), count)

    def test_a_new_judge_gets_the_added_questions_but_not_those_left_out(self, server, typed):
        typed(f"{VERIFY} --questions 0,1")
        bought(server)
        benchmark = Benchmark.load("sums.jsonld")
        benchmark.add_question("What is 9 plus 1?", "10", sum_template(10), question_id="q9")
        entries = benchmark._checkpoint.entries
        entries["q9"] = replace(entries["q9"], date_created="2999-01-01T00:00:00")
        benchmark.save("sums.jsonld")
        preset(server, judges=["judge", "judge-2"])
        typed(EXTEND)
        assert bought(server) == ([9], 4)


def change(path, old, new):
    data = Path(path).read_bytes()
    assert old in data
    Path(path).write_bytes(data.replace(old, new, 1))


def as_of_1_0():
    for path in Path().glob("out.json.*.jsonl"):
        lines = [json.loads(line) for line in path.read_text().splitlines()]
        path.write_text("".join(json.dumps({k: v for k, v in line.items() if k != "crc32"}) + "\n" for line in lines))


class TestDamage:
    def test_no_changed_byte_of_a_row_goes_unnoticed(self, server, typed):
        stop_short(server, typed)
        path, state = Path("out.json.results.jsonl"), Journal("out.json").read_state()
        line = next(line for line in path.read_bytes().splitlines(keepends=True) if b'"failure":null' in line)
        whole = {key: value for key, value in json.loads(line).items() if key != "crc32"}
        for at in [*range(0, len(line), 37), *range(len(line) - 30, len(line))]:
            path.write_bytes(line[:at] + bytes([line[at] ^ 1]) + line[at + 1 :])
            record = JournalReader(Journal("out.json"), state.grid())
            record.catch_up()
            assert [json.loads(row) for row in record.all_lines(range(4))] in ([], [whole])
            record.journal.close()

    @pytest.mark.parametrize(("is_old", "new"), [(False, b"The sum is 7"), (False, b"\xff"), (True, b"\xff")])
    def test_a_damaged_row_is_graded_again(self, server, typed, is_old, new):
        stop_short(server, typed)
        if is_old:
            as_of_1_0()
        change("out.json.results.jsonl", b"The sum is 2", new)
        assert "damaged" in typed(VERIFY).err
        assert bought(server) == ([3], 2)
        assert [row.outcome for row in read_rows("out.json")] == ["passed"] * 4
        assert "crc32" not in Path("out.json").read_text()

    @pytest.mark.parametrize("is_old", [False, True])
    def test_a_damaged_answer_is_had_from_its_row(self, server, typed, is_old):
        preset(server, judges=["judge", "judge-2"], max_requeue_count=1)
        server.script = lambda call: status(401) if call.model == "judge-2" else None
        typed(VERIFY, code=1)
        if is_old:
            as_of_1_0()
        change("out.json.answers.jsonl", b"The sum is 2", b"The sum is 7")
        server.script, _ = None, bought(server)
        typed(VERIFY)
        assert bought(server) == ([], 4)
        assert [row.outcome for row in read_rows("out.json")] == ["passed"] * 8

    def test_the_rows_outlive_a_cut_state(self, server, typed):
        stop_short(server, typed)
        os.truncate("out.json.state", 100)
        for command in (VERIFY, "verify --resume out.json.state", "export out.json.state x.json"):
            advice = typed(command, code=1).err.partition("exported: karenina ")[2].splitlines()[0]
        assert "Saved 3 results" in typed(advice).out
        assert not is_complete_export("out-rescued.json")
        typed(EXTEND.replace("out.json", "out-rescued.json"))
        assert bought(server) == ([3], 1)
        check_whole(export("more.json"), 4)

    @pytest.mark.parametrize("suffix", ["json", "csv", "parquet"])
    def test_a_cut_export_is_not_complete(self, server, typed, suffix):
        output = f"out.{suffix}"
        command = VERIFY.replace("out.json", output) + " --progressive-save"
        typed(command)
        bought(server)
        os.truncate(output, Path(output).stat().st_size * 3 // 4)
        assert "cut short" in typed(f"verify --resume {output}.state", code=1).err
        assert "cut short" in typed(command).err
        assert is_complete_export(output)
        assert len(bought(server)[0]) in ((1, 2) if suffix == "json" else (4,))

    def test_a_csv_export_that_lacks_its_last_rows_is_not_complete(self, typed):
        command = VERIFY.replace("out.json", "out.csv") + " --progressive-save"
        typed(command)
        Path("out.csv").write_bytes(b"".join(Path("out.csv").read_bytes().splitlines(keepends=True)[:-1]))
        assert "cut short" in typed(command).err

    def test_a_deleted_folder_is_not_said_to_hold_results(self, server, typed):
        def deletes(call):
            if call.number == 6:
                wait_for(lambda: Path("runs/out.json.results.jsonl").stat().st_size)
                time.sleep(0.2)
                shutil.rmtree("runs", ignore_errors=True)

        Path("runs").mkdir()
        server.script = deletes
        said = typed(VERIFY.replace("out.json", "runs/out.json"), code=1)
        assert "The journal is gone" in said.err
        assert ("saved." in said.out + said.err, "--resume" in said.out + said.err) == (False, False)


def test_a_run_that_scores_nothing_exits_1(typed):
    benchmark = Benchmark.create("broken")
    benchmark.add_question("What is 1 plus 1?", "2", "raise ValueError\n" + sum_template(2))
    benchmark.save("sums.jsonld")
    for _ in range(2):
        assert "nothing was scored" in typed(f"{VERIFY} --progressive-save", code=1).err
    assert len(rows()) == 1


class TestInterrupting:
    @pytest.fixture(params=["inline", pytest.param("ray", marks=pytest.mark.slow)])
    def waiting(self, request, server):
        """A run in a terminal, after one Ctrl+C with three calls in flight. Yields it, and a way to read the screen."""
        ours, theirs = pty.openpty()
        os.set_blocking(ours, False)
        screen = bytearray()

        def shows(words):
            while chunk := _read(ours):
                screen.extend(chunk)
            return words.encode() in screen

        server.holds = lambda _: True
        command = [*COMMAND, *VERIFY.split(), "--async-workers", "3", "--engine", request.param]
        streams = {"stdin": subprocess.DEVNULL, "stdout": theirs, "stderr": theirs}
        with subprocess.Popen(command, start_new_session=True, env=os.environ | {"TERM": "xterm"}, **streams) as run:
            try:
                wait_for(lambda: server.calls() == 3 and shows("Plan"))
                os.killpg(run.pid, signal.SIGINT)
                wait_for(lambda: shows("Waiting for 3 calls in flight"))
                yield run, shows
            finally:
                run.kill()
                os.close(ours)
                os.close(theirs)

    def test_a_terminal_waits_for_the_calls_in_flight(self, server, waiting, typed):
        run, shows = waiting
        with pytest.raises(subprocess.TimeoutExpired):
            run.wait(2.5)
        server.holds = None
        wait_for(lambda: shows("3 answers not yet judged."))
        assert (run.wait(), shows("Dropped"), server.calls()) == (130, False, 3)
        typed(VERIFY)
        assert server.calls() == 8

    def test_a_second_ctrl_c_leaves(self, waiting):
        run, shows = waiting
        os.killpg(run.pid, signal.SIGINT)
        wait_for(lambda: shows("Dropped 3 calls in flight"))
        assert run.wait() == 130

    def test_without_a_terminal_it_leaves_and_says_what_it_dropped(self, server):
        server.holds = lambda _: True
        with start(*VERIFY.split()) as run:
            wait_for(lambda: server.calls() == 2)
            run.send_signal(signal.SIGINT)
            assert "Dropped 2 calls in flight" in run.communicate()[0]
        assert run.returncode == 130


def _read(descriptor):
    try:
        return os.read(descriptor, 1 << 16)
    except BlockingIOError:
        return b""
