"""python -m tests.benchmarks --inspect VENV/bin/python [NAME ...]: the figures of docs/performance.md. Linux only."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from functools import cache
from pathlib import Path

from tests.benchmarks.harness import bare_loop, fake, inspect, timed, verify
from tests.support.browser import chromium
from tests.support.runs import COMMAND, model, preset, sums, verify_arguments
from tests.support.s3 import KEY, SECRET, Relay, running_store


@cache
def inspect_figures():
    """Its seconds for 20 rows, and its rows a second with the start-up taken off."""
    with fake() as server:
        small, large = (inspect(OPTIONS.inspect, server, rows) for rows in (20, 1020))
    return small, 1000 / (large - small)


def against_inspect(rate):
    return (
        f"{rate / inspect_figures()[1]:.1f}x Inspect's {inspect_figures()[1]:.1f}" if OPTIONS.inspect else "no Inspect"
    )


def endpoint():
    with fake() as server:
        bare, run = bare_loop(server, 20_000), verify(server, 20_000)
    rate = 20_000 / run.seconds
    yield f"20,000 rows in {run.seconds:.1f} s: {rate:.0f} rows/s, {rate / bare:.2f} of the bare loop's {bare:.0f}"
    yield f"{against_inspect(rate)}; CPU seconds {run.cpu}"


def langchain():
    with fake() as server:
        rate = 5000 / verify(server, 5000, each={"interface": "langchain", "model_provider": "openai"}).seconds
    yield f"5,000 rows: {rate:.0f} rows/s, {against_inspect(rate)}"


def slots():
    with fake("--latency", 0.8, "--sigma", 0.8) as server:
        verify(server, 8192)
        stats = server.stats()
    yield f"256 slots {stats['busy_seconds'] / 256 / stats['span']:.1%} busy"


def auto():
    with fake("--capacity", 24, "--latency", 0.25) as server:
        verify(server, 4000, workers="auto")
        stats = server.stats()
    refused = stats["statuses"].get("429", 0) / sum(stats["statuses"].values())
    yield f"no failed row, {refused:.1%} of calls got 429, {stats['busy_seconds'] / 48 / stats['span']:.1%} of capacity"


def limits():
    with fake("--latency", 0.2) as server:
        verify(server, 1000, each={"max_concurrency": 10})
        stats = server.stats()
    yield f"max_concurrency 10: peaks {stats['peak_in_flight']}, {stats['busy_seconds'] / 20 / stats['span']:.1%} used"
    with fake("--latency", 0.2) as server:
        verify(server, 1300, each={"requests_per_minute": 1200})
        yield f"requests_per_minute 1,200: {1300 / server.stats()['span'] * 60:,.0f} a minute"


def scale():
    with fake() as server:
        small, large = verify(server, 20_000), verify(server, 20_000, "--replicate-count", 10)
    yield f"200,000 rows in {large.seconds:.0f} s, {large.seconds / small.seconds:.1f}x the time of 20,000"
    yield f"largest process {large.peak_mb:.0f} MB; CPU seconds {large.cpu}"

    # The journal that this run had ten rows before its end.
    price = {"input_price": 1, "output_price": 1}
    with fake() as server:
        preset(server, [model(server, "adder", **price)], [model(server, "judge", **price)])
        command = [*COMMAND, "verify", "sums-20000.jsonld", "--preset", "preset.json", "--output", "cut.json"]
        timed([*command, "--progressive-save", "--replicate-count", 10, "--max-cost", 1e-6, "--no-async"], code=1)
        journal_of_export(Path("out.json"), "cut.json", 199_990)
        run = timed([*COMMAND, "verify", "--resume", "cut.json.state", "--max-cost", 999, "--engine", "ray"])
        stats = server.stats()
    assert stats["calls"]["judge"] == 10
    yield f"resume of 10 rows: last reply after {stats['last_reply_at'] - run.started:.1f} s, {run.peak_mb:.0f} MB"


def journal_of_export(export, base, rows):
    from karenina.schemas.run import Answer
    from karenina.storage.exports import read_rows

    with open(f"{base}.results.jsonl", "wb") as results, open(f"{base}.answers.jsonl", "wb") as answers:  # noqa: PTH123
        for _, row in zip(range(rows), read_rows(export), strict=False):
            question, answerer, _, replicate = row.task_key
            answers.write(Answer.from_row(row, bought=True).to_line((question, answerer, replicate)))
            results.write(row.to_line())


def report():
    with fake() as server:
        sums(10_000, "sums.jsonld")
        preset(server, ["adder-wrong20", "adder-wrong30"], ["judge", "judge-wrong5"], replicate_count=5)
        timed([*COMMAND, *verify_arguments("--engine", "ray", "--async-workers", 256, "--overwrite")])
    for command in ("report out.json", "report out.json --html out.html", "export out.json out.parquet --overwrite"):
        run = timed([*COMMAND, *command.split()])
        yield f"{command}, on 200,000 rows: {run.seconds:.1f} s, {run.peak_mb:.0f} MB"
    yield f"the page of {Path('out.html').stat().st_size / 1e6:.1f} MB opens in {seconds_to_open('out.html'):.2f} s"


def seconds_to_open(path):
    with chromium() as browser:
        page, started = browser.new_page(), time.perf_counter()
        page.goto(Path(path).resolve().as_uri())
        page.screenshot()
        return time.perf_counter() - started


def long_answers():
    with fake("--answer-bytes", 200_000) as server:
        run = verify(server, 2000)
    yield f"2,000 answers of 200 KB in {run.seconds:.0f} s, largest process {run.peak_mb:.0f} MB"


def s3_bytes():
    with running_store(Path("minio").resolve(), "minio") as (port, store), fake() as server:
        for rows in (2000, 20_000):
            relay = Relay(port)
            os.environ.update(
                AWS_ACCESS_KEY_ID=KEY, AWS_SECRET_ACCESS_KEY=SECRET, AWS_ENDPOINT_URL=f"http://127.0.0.1:{relay.port}"
            )
            verify(server, rows, output=f"s3://runs/{rows}.json")
            yield f"{rows:,} rows: {relay.sent / store.size(f'runs/{rows}.json'):.2f}x the export sent"


def start_up():
    def best(*command):
        def once():
            started = time.perf_counter()
            subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
            return time.perf_counter() - started

        return min(once() for _ in range(5))

    ours, floor = best(*COMMAND, "--help"), best(sys.executable, "-c", "import typer, rich, pydantic")
    yield f"--help {ours:.2f} s, {ours / floor:.1f}x the {floor:.2f} s of importing typer, rich and pydantic"
    with fake() as server:
        sums(20, "sums.jsonld")
        small = best(
            *COMMAND, "verify", "sums.jsonld", "--preset", preset(server), "--output", "small.json", "--overwrite"
        )
    yield f"20 rows in {small:.2f} s" + (
        f", {small / inspect_figures()[0]:.2f} of Inspect's {inspect_figures()[0]:.1f} s" if OPTIONS.inspect else ""
    )


ALL = {
    f.__name__: f for f in (endpoint, langchain, slots, auto, limits, scale, report, long_answers, s3_bytes, start_up)
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--inspect", type=os.path.abspath, help="the python of a venv with inspect-ai and openai")
parser.add_argument("names", nargs="*", help=f"default: all of {', '.join(ALL)}")
OPTIONS = parser.parse_args()
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
    for name in OPTIONS.names or ALL:
        for line in ALL[name]():
            print(f"{name}: {line}", flush=True)
