"""Whole runs on a real Ray."""

import json
import subprocess
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from karenina import Benchmark
from karenina.exceptions import KareninaError
from karenina.replay import ReplayEntry, ReplayKey, ReplayStore
from karenina.schemas import VerificationConfig
from tests.support.faults import is_alive, titled
from tests.support.runs import (
    check_whole,
    config,
    export,
    karenina,
    offline,
    preset,
    start,
    sums,
    verify_arguments,
    wait_for,
)

pytestmark = pytest.mark.usefixtures("folder")

GSM8K = {"6b_finetuning": 286, "6b_verification": 515, "175b_finetuning": 458, "175b_verification": 742}
FINAL_NUMBER = r"""
import re

class Answer(BaseAnswer):
    def verify(self):
        found = re.search(r"^A: *(-?[\d,]*\.?\d+)\s*\Z", self._raw_trace, re.MULTILINE)
        return bool(found) and float(found[1].replace(",", "")) == %s
"""


def test_a_local_ray_is_quiet_stays_on_loopback_and_leaves_nothing(server):
    sums(40, "sums.jsonld")
    preset(server, async_max_workers=4)
    server.holds = lambda call: call.number >= 30
    with start(*verify_arguments("--engine", "ray")) as run:
        wait_for(lambda: server.calls() >= 34 and len(titled(run, "ray::lane")) >= 2)
        family = [psutil.Process(run.pid), *psutil.Process(run.pid).children(recursive=True)]
        addresses = set()
        for process in family:
            with suppress(psutil.Error):
                addresses |= {end.ip for link in process.net_connections() for end in (link.laddr, link.raddr) if end}
        server.holds = None
        said = run.communicate()[0].splitlines()
    assert {address.removeprefix("::ffff:") for address in addresses} == {"127.0.0.1"}
    assert (run.returncode, len(said)) == (0, 11), "\n".join(said)
    assert said[0] == "Plan  40 triples: 0 saved, 40 to run on Ray, 4 workers"
    assert said[-1] == "Next: karenina report out.json --html report.html"
    wait_for(lambda: not any(map(is_alive, family)), seconds=20)
    check_whole(export(), 40)
    assert server.peak_overall == 4


def test_a_ray_that_the_caller_started_is_used_and_left_running(server):
    sums(6, "sums.jsonld")
    preset(server, engine="ray")
    script = """
import asyncio, os
os.environ.update(RAY_AUTH_MODE="disabled", RAY_AUTH_TOKEN="of-another-cluster")
import ray
loader = ray._raylet.AuthenticationTokenLoader.instance()
try:
    loader.has_token(ignore_auth_mode=True)
except TypeError:  # Ray 2.52 has no such argument.
    loader.has_token()
from karenina import Benchmark
from karenina.engine.start_ray import local_ray
from karenina.schemas import VerificationConfig

async def cell():
    return Benchmark.load("sums.jsonld").run_verification(VerificationConfig.from_preset("preset.json"))

with local_ray():
    job = ray.get_runtime_context().get_job_id()
    print(len(asyncio.run(cell())), len(asyncio.run(cell())), ray.get_runtime_context().get_job_id() == job)
    # Only if no lane is left running.
    print(ray.get(ray.remote(lambda: "free").options(num_cpus=ray.cluster_resources()["CPU"]).remote(), timeout=60))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("6 6 True\nfree\n", "")


def test_gsm8k_gives_the_published_counts_on_both_engines(samples):
    benchmark, store = Benchmark.create("GSM8K"), ReplayStore("strict")
    for line in (samples / "gsm8k/example_model_solutions.jsonl").read_text().splitlines():
        item = json.loads(line)
        truth = item["ground_truth"].rpartition("A: ")[2].replace(",", "")
        question = benchmark.add_question(item["question"], truth, FINAL_NUMBER % truth)
        for name in GSM8K:
            key = ReplayKey(question_id=question, answering_model_id=f"langchain:{name}")
            store.register(key, ReplayEntry(raw_trace=item[name]["solution"]))
    benchmark.save("gsm8k.jsonld")
    store.save("store.json")
    VerificationConfig(answering_models=list(map(offline, GSM8K)), parsing_models=[offline("j")]).save_preset("gsm8k")

    def verdicts(engine):
        flags = f"--preset gsm8k --replay store.json --engine {engine} --async-workers 64 --output out.json"
        karenina("verify", "gsm8k.jsonld", *flags.split())
        return [(row["metadata"]["answering"]["model_name"], row["template"]) for row in export()["results"]]

    found = verdicts("ray")
    assert {name: sum(part["verify_result"] for by, part in found if by == name) for name in GSM8K} == GSM8K
    report = json.loads(karenina("report", "out.json", "--json").stdout)
    assert {score["answerer"]: score["passed"] for score in report["scores"]} == {
        f"langchain:{name}": n for name, n in GSM8K.items()
    }
    [pair] = [
        c
        for c in report["comparisons"]
        if {c["a"], c["b"]} == {"langchain:6b_verification", "langchain:175b_finetuning"}
    ]
    assert (pair["winner"], sorted([pair["a_better"], pair["b_better"]])) == ("langchain:6b_verification", [152, 209])
    assert (round(abs(pair["difference"]), 4), round(pair["standard_error"], 4), round(pair["p_value"], 5)) == (
        0.0432,
        0.0144,
        0.00315,
    )
    assert found == verdicts("inline")


@pytest.mark.parametrize(
    ("provider", "questions"),
    [
        (None, 500),
        pytest.param("openai", 40, marks=pytest.mark.slow),
        pytest.param("anthropic", 40, marks=pytest.mark.slow),
    ],
)
def test_each_answer_is_bought_once_and_read_by_every_judge(server, provider, questions):
    def reached(name):
        route = {"model_provider": provider} if provider else {"interface": "openai_endpoint"}
        return {"id": name, "model_name": name, "endpoint_base_url": server.url, **route}

    sums(questions, "sums.jsonld")
    preset(server, map(reached, ["adder", "adder-wrong"]), map(reached, ["judge", "judge-2"]), replicate_count=2)
    karenina(*verify_arguments("--engine", "ray", "--async-workers", "64", "--progressive-save"))
    check_whole(export(), 8 * questions)
    each = {name: calls / questions for name, calls in Counter(call.model for call in server.requests).items()}
    assert each == {"adder": 2, "adder-wrong": 2, "judge": 4, "judge-2": 4}
    assert not Path("out.json.state").exists()


@pytest.mark.parametrize("name", ["node.Node.start_api_server", "ray_constants.ENABLE_RAY_CLUSTER"])
def test_a_ray_that_cannot_be_kept_on_loopback_is_not_started(server, monkeypatch, name):
    monkeypatch.delattr(f"ray._private.{name}")
    with pytest.raises(KareninaError, match="cannot be kept off the network"):
        sums(1).run_verification(config(server, engine="ray"))
    assert server.calls() == 0
