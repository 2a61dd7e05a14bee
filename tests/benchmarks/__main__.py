"""python -m tests.benchmarks --peers VENV/bin/python [NAME ...]: the figures of docs/performance.md. Linux only."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from functools import cache
from pathlib import Path
from statistics import median

from tests.benchmarks.harness import bare_loop, fake, from_sheet, inspect, lm_eval, sheet, timed, verify
from tests.support.browser import chromium
from tests.support.runs import COMMAND
from tests.support.s3 import KEY, SECRET, Relay, running_store


@cache
def inspect_figures():
    """Its seconds for 20 rows, and its rows a second with the start-up taken off."""
    with fake() as server:
        small, large = (inspect(OPTIONS.peers, server, rows) for rows in (20, 1020))
    return small, 1000 / (large - small)


def against_inspect(rate):
    return f"{rate / inspect_figures()[1]:.1f}x Inspect's {inspect_figures()[1]:.1f}" if OPTIONS.peers else "no Inspect"


def endpoint():
    with fake() as server:
        pairs = [(bare_loop(server, 20_000), verify(server, 20_000)) for _ in range(OPTIONS.repeats)]
    rate, shares = (
        median(20_000 / run.seconds for _, run in pairs),
        sorted(20_000 / run.seconds / bare for bare, run in pairs),
    )
    yield f"20,000 rows: {rate:.0f} rows/s, and the bare loop {median(bare for bare, _ in pairs):.0f}"
    yield f"{median(shares):.2f} of the bare loop ({shares[0]:.2f} to {shares[-1]:.2f}); {against_inspect(rate)}"
    yield f"{Path('out.json').stat().st_size / 20_000:,.0f} bytes a row; CPU seconds {pairs[-1][1].cpu}"


def no_judge():
    with fake() as server:
        run = from_sheet(server, 40_000, "--async-workers", 256)
        yield f"40,000 questions from a sheet in {run.seconds:.1f} s; CPU seconds {run.cpu}"
        if OPTIONS.peers:
            theirs = lm_eval(OPTIONS.peers, server, 40_000)
            yield f"lm-eval takes {theirs:.1f} s, so {theirs / run.seconds:.2f}x its rate"


def dry_run():
    models = [word for n in range(10) for word in ("--model", f"adder-{n}@http://127.0.0.1:9")]
    judges = [word for n in range(3) for word in ("--judge", f"judge-{n}@http://127.0.0.1:9")]
    run = timed([*COMMAND, "verify", sheet(20_000), *models, *judges, "--replicate-count", 10, "--dry-run"])
    yield f"6,000,000 triples in {run.seconds:.1f} s and {run.peak_mb:.0f} MB"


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
    """The judge's credit runs out ten rows before the end, which leaves a journal to resume."""
    seconds = []
    for replicates in (5, 50):
        with fake("--credit", 20_000 * replicates - 10) as server:
            run = verify(server, 20_000, "--replicate-count", replicates, code=1)
            server.stats("pay")
            resume = timed([*COMMAND, "verify", "--resume", "out.json.state", "--strict"])
            assert server.stats()["calls"] == {"adder": 20_000 * replicates, "judge": 20_000 * replicates}
        steps = {"run": run, "resume": resume, "report": timed([*COMMAND, "report", "out.json"])}
        seconds.append([step.seconds / replicates for step in steps.values()])
        figures = (f"{name} {step.seconds:.1f} s and {step.peak_mb:.0f} MB" for name, step in steps.items())
        yield f"{20_000 * replicates:,} rows: {', '.join(figures)}; CPU seconds {run.cpu}"
        yield from other_forms() if len(seconds) == 1 else ()
        Path("out.json").unlink()
    yield f"time a row, against the smaller run: {', '.join(f'{b / a:.2f}' for a, b in zip(*seconds, strict=True))}"


def other_forms():
    """Of the export that is there."""
    for command in ("report out.json --html out.html", "export out.json out.parquet --overwrite"):
        run = timed([*COMMAND, *command.split()])
        yield f"{command}: {run.seconds:.1f} s, {run.peak_mb:.0f} MB"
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
        yield f"20 rows from a sheet in {median(from_sheet(server, 20).seconds for _ in range(3)):.2f} s"
        if OPTIONS.peers:
            theirs = (median(peer(OPTIONS.peers, server, 20) for _ in range(3)) for peer in (inspect, lm_eval))
            yield "Inspect takes {:.1f} s, and lm-eval {:.1f} s".format(*theirs)


ALL = {
    f.__name__: f
    for f in (
        endpoint,
        no_judge,
        dry_run,
        langchain,
        slots,
        auto,
        limits,
        scale,
        long_answers,
        s3_bytes,
        start_up,
    )
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument(
    "--peers", type=os.path.abspath, help="the python of a venv with inspect-ai, openai and lm-eval[api]"
)
parser.add_argument("--repeats", type=int, default=5, help="of the first benchmark, whose median is given")
parser.add_argument("names", nargs="*", help=f"default: all of {', '.join(ALL)}")
OPTIONS = parser.parse_args()
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
    for name in OPTIONS.names or ALL:
        for line in ALL[name]():
            print(f"{name}: {line}", flush=True)
