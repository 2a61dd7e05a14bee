"""python -m tests.benchmarks.campaign [--faults N] [--seed N] [CASE ...]: hurt runs at random, and check each one.

It needs Linux, and `minio` on PATH. The seed fixes the faults and their order. Where each lands is up to the clock.
"""

import argparse
import json
import os
import random
import re
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter, deque
from contextlib import ExitStack, chdir, suppress
from itertools import product
from pathlib import Path

import psutil

from karenina import files
from karenina.schemas.run import Answer
from karenina.storage.logs import verified
from karenina.storage.saved_run import load_saved_run
from tests.support.batch_server import BatchServer
from tests.support.cluster import running_cluster
from tests.support.faults import titled
from tests.support.model_server import drop, raw, status, text, unfinished
from tests.support.runs import QUICK, check_whole, model, preset, sums, wait_for
from tests.support.s3 import KEY, SECRET, Relay, running_store
from tests.support.scenarios import check_conversations, holding, pushback

WORKERS = 6
CALLS_BETWEEN = 60
BROKEN = {
    "500": lambda: status(500),
    "429": lambda: status(429, headers={"retry-after": "0"}),
    "an HTML page": lambda: raw("<h1>Bad gateway</h1>", status=502, content_type="text/html"),
    "a cut connection": drop,
    "a cut stream": lambda: drop("The sum is 0"),
    "a stream that never finishes": lambda: unfinished("The sum is 0"),
}
# How often each fault is drawn, by engine.
WEIGHTS = {
    "inline": {"driver": 20, "storage": 10, "reply": 70},
    "cluster": {"driver": 4, "lane": 14, "coordinator": 9, "node": 4, "storage": 6, "reply": 63},
}
IMPATIENT = "import karenina.run.batch_sender as s, karenina.cli.app as a; s.FIRST_WAIT_SECONDS = s.LIST_LAG_SECONDS = 0.1; a.main()"  # noqa: E501
# It fails until the very end, so that the finished run still has the journal whose spend is shown.
LAST = "What is 11 plus"


class Case:
    """One run, with the faults that it is to meet."""

    def __init__(self, work, place, engine, faults, draws, relay, cluster):
        self.work, self.draws, self.relay, self.cluster = work, draws, relay, cluster if engine == "cluster" else None
        self.output = f"s3://runs/{work}-{engine}.json" if place == "minio" else "out.json"
        self.faults = draws.choices(*zip(*WEIGHTS[engine].items(), strict=True), k=faults)
        self.broken, self.met = deque(), Counter()
        self.saved, self.at_risk, self.kills = {}, set(), 0
        self.gate, self.is_ending, self.process = 0, False, None

    def run(self):
        with BatchServer() as self.server, ExitStack() as self.stack:
            self.set_up()
            for fault in self.faults:
                if fault == "reply":
                    kinds = list(BROKEN)[:2] if self.work == "batches" else list(BROKEN)
                    self.broken.append(BROKEN[self.draws.choice(kinds)])
                    self.advance(2 * (self.work != "batches"))
                else:
                    self.advance(CALLS_BETWEEN)
                    self.hurt(fault)
            self.gate = 10**9
            wait_for(lambda: self.ends() and self.tally().pending == 2, 600)
            shown, paid = sum(spend.calls for spend in self.tally().spends), len(self.paid_calls())
            self.is_ending = True
            wait_for(lambda: self.ends() and not files.exists(f"{self.output}.state"), 600)
        return self.check(shown, paid)

    def set_up(self):
        calls = sum(8 if fault == "reply" else CALLS_BETWEEN + 50 for fault in self.faults) + 200
        calls *= 3 if self.work == "batches" else 1
        if self.work == "conversations":
            holding(*map(pushback, range(count := calls // 8)), path="bench.jsonld")
        else:
            sums(count := calls // 3, "bench.jsonld")
        self.triples, own = 2 * count, {"endpoint_api_key": "key", "batch_queued_tokens": 2000}
        retries = dict.fromkeys(["connection", "timeout", "rate_limit", "server_error"], QUICK)
        judges = [model(self.server, name, **own) for name in ("judge", "judge-2")]
        preset(self.server, [model(self.server, "adder", **own)], judges, retry_policy=retries)
        self.server.script, self.server.latency = self.reply, 0.01
        self.server.holds = lambda call: call.number >= self.gate

    def reply(self, call):
        self.server.is_slow = self.calls() >= self.gate
        if LAST in call.prompt and not self.is_ending:
            call.is_free = True
            return status(503)
        if self.broken:
            self.met["reply"] += 1
            broken = self.broken.popleft()()
            call.is_free = getattr(broken, "text", None) is None
            return broken
        if call.model == "judge-2" and self.work == "conversations" and re.search(r"What is \d*5 plus", call.prompt):
            return text({"total": -1})
        return None

    def calls(self):
        return len(self.server.batched if self.work == "batches" else self.server.requests)

    def paid_calls(self):
        return [call for call in (*self.server.requests, *self.server.batched) if not getattr(call, "is_free", False)]

    def start(self):
        engine = ["--ray-address", self.cluster.address] if self.cluster else ["--engine", "inline"]
        flags = ["--output", self.output, "--progressive-save", "--async-workers", str(WORKERS), *engine]
        command = [sys.executable, "-c", IMPATIENT, "verify", "bench.jsonld", "--preset", "preset.json", *flags]
        log = self.stack.enter_context(Path("said.txt").open("a"))  # noqa: SIM115
        environment = os.environ | (self.cluster.environment if self.cluster else {})
        command += ["--batch"] * (self.work == "batches")
        self.process = subprocess.Popen(command, stdout=log, stderr=log, env=environment)
        self.stack.callback(self.process.kill)

    def ends(self):
        """Run the command to its end, or start it again if it has ended."""
        if self.process.poll() is not None:
            self.start()
        self.server.is_slow = False
        self.process.wait(600)
        return True

    def advance(self, calls):
        """Let so many more calls through, and give the same command again whenever the run has stopped."""
        wanted = self.calls() + calls
        self.gate, self.server.is_slow = max(self.gate, wanted + self.draws.randrange(WORKERS)), False

        def has_come():
            if self.process is None or self.process.poll() is not None:
                assert self.process is None or self.tally().pending > 2, "the work ran out before the faults"
                self.start()
            return self.calls() >= wanted

        wait_for(has_come, 180)

    def hurt(self, fault):
        self.note_saved()
        self.gate += self.draws.randrange(20)
        time.sleep(self.draws.uniform(0, 0.1))
        began = time.time()
        self.met[fault] += getattr(self, f"hurt_{fault}")()
        # A kill may cost the calls in flight and those of two flush intervals, and no others.
        since = began - 2 * (2.0 if "://" in self.output else 0.25) - 2 * bool(self.cluster)
        if fault != "storage":
            self.at_risk.update(id(call) for call in self.paid_calls() if (call.replied_at or time.time()) >= since)
            self.kills += 1

    def hurt_driver(self):
        self.process.kill()
        self.process.wait()
        self.note_saved()
        return True

    def ray_process(self, title):
        return self.draws.choice(wait_for(lambda: titled(self.cluster.process, title)))

    def hurt_lane(self):
        return kill(self.ray_process("ray::lane"))

    def hurt_coordinator(self):
        return kill(self.ray_process("ray::CoordinatorActor"))

    def hurt_node(self):
        self.cluster.kill_node()
        return bool(self.cluster.add_node())

    def hurt_storage(self):
        self.gate += 30
        self.server.is_slow, seconds = False, self.draws.uniform(0.3, 2.5)
        if "://" in self.output:
            self.relay.down = True
            time.sleep(seconds)
            self.relay.down = False
            return True
        # To a process, a limit on the size of files is a full disk. This one falls within a line.
        writer = self.ray_process("ray::CoordinatorActor") if self.cluster else psutil.Process(self.process.pid)
        size = Path(f"{self.output}.results.jsonl").stat().st_size + self.draws.randrange(5000)
        with suppress(psutil.Error):
            writer.rlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))
            time.sleep(seconds)
            writer.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        return True

    def tally(self):
        return load_saved_run(f"{self.output}.state").read().tally

    def note_saved(self):
        """Note when each answer and final row was first seen in the journal."""
        saved = load_saved_run(f"{self.output}.state")
        # The time is taken after the reading, during which more may be saved.
        reader, now = saved.read(), time.time()
        spans = [span for _, span in reader.index.answers.items()]
        spans += (answer.span for own in reader.index.turn_answers.values() for answer in own.values())
        for span in spans:
            self.saved.setdefault(
                ("adder", tag_of(Answer.from_line(verified(saved.journal.answers.read(span))).trace)), now
            )
        for row in map(json.loads, reader.lines(range(len(reader.index.final)))):
            if (failure := row["metadata"]["failure"]) is None or failure["category"] == "content":
                self.saved.setdefault(key_of(row), now)
        saved.journal.close()

    def check(self, shown, paid):
        document = files.read_json(self.output)
        (check_conversations if self.work == "conversations" else check_whole)(document, self.triples)
        for row in document["results"]:
            about = row["metadata"]
            is_misread = about["parsing"]["model_name"] == "judge-2" and str(about["scenario_id"]).endswith("5")
            assert row["template"]["verify_result"] is not is_misread, f"wrongly final: {about}"
            assert row["template"]["verify_result"] is not None, f"wrongly final: {about}"
        kept = {key for row in document["results"] for key in (key_of(row), ("adder", key_of(row)[1]))}
        assert self.saved.keys() <= kept, f"saved and then lost: {self.saved.keys() - kept}"
        self.check_none_bought_again(document)
        unseen = paid - shown
        assert 0 <= unseen <= len(self.at_risk) + 2 * WORKERS * self.kills, (
            f"the server counts {paid} calls, and the run shows {shown}"
        )
        assert self.work != "batches" or unseen <= 3 * self.met["driver"] + 3, f"{unseen} batched calls are not shown"
        return f"{len(document['results']):,} rows; {paid:,} calls paid for, {shown:,} shown; {dict(self.met)}"

    def check_none_bought_again(self, document):
        answered = {asked(row["template"]["conversation_context"]): key_of(row)[1] for row in document["results"]}
        for call in self.paid_calls():
            tag = answered.get(asked(call.body["messages"])) if call.model == "adder" else tag_of(call.prompt)
            assert call.at <= self.saved.get((call.model, tag), call.at), f"bought again: {call.model} {call.prompt}"


def kill(process):
    with suppress(psutil.NoSuchProcess):
        process.kill()
        return True
    return False


def tag_of(said):
    """The mark that the server put on the last answer in a text."""
    return re.findall(r"The sum is \d+\. \[ref:\d+\]", said)[-1]


def key_of(row):
    return row["metadata"]["parsing"]["model_name"], tag_of(row["template"]["raw_llm_response"])


def asked(messages):
    return tuple(message["content"] for message in messages)


# A batched run mostly waits, and is not given to Ray.
CASES = {
    "-".join(case): case
    for case in product(["direct", "conversations", "batches"], ["folder", "minio"], ["inline", "cluster"])
    if case[::2] != ("batches", "cluster")
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("cases", nargs="*", help=f"default: all of {', '.join(CASES)}")
    options, met = parser.parse_args(), Counter()
    names = options.cases or list(CASES)
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        relay = Relay(stack.enter_context(running_store(scratch / "minio", "minio"))[0])
        os.environ.update(AWS_ACCESS_KEY_ID=KEY, AWS_SECRET_ACCESS_KEY=SECRET, AWS_EC2_METADATA_DISABLED="true")
        os.environ.update(AWS_ENDPOINT_URL=f"http://127.0.0.1:{relay.port}", AWS_DEFAULT_REGION="us-east-1")
        for name in names:
            (folder := scratch / name).mkdir()
            with chdir(folder), ExitStack() as own:
                cluster = own.enter_context(running_cluster(folder)) if name.endswith("cluster") else None
                draws, began = random.Random(f"{options.seed} {name}"), time.monotonic()
                case = Case(*CASES[name], -(-options.faults // len(names)), draws, relay, cluster)
                try:
                    print(f"{name}: {case.run()}; {time.monotonic() - began:.0f} s", flush=True)
                except BaseException:
                    print(f"{name} failed after {dict(case.met)}:\n{Path('said.txt').read_text()[-1500:]}")
                    raise
                met += case.met
    print(f"{met.total():,} faults: {dict(met)}")


if __name__ == "__main__":
    main()
