"""Timing whole processes against the fake model server."""

import json
import os
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from karenina.storage.exports import read_head_metadata
from tests.support.runs import COMMAND, model, preset, sums

HERE = Path(__file__).parent


@dataclass
class Fake:
    port: int

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def stats(self, path="stats"):
        with urllib.request.urlopen(f"{self.url}/{path}") as reply:
            found = json.load(reply)
        return found | {"span": (found["last_reply_at"] or 0) - (found["first_call_at"] or 0)}


@contextmanager
def fake(*flags):
    command = [sys.executable, HERE / "server.py", *map(str, flags)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            yield Fake(int(process.stdout.readline()))
        finally:
            process.kill()


@dataclass
class Timed:
    started: float
    seconds: float
    peak_mb: float
    """Of the largest process."""
    cpu: dict
    """Seconds, by kind of process."""


def timed(command, *, code=0, **options):
    started, peak, cpu = time.time(), 0, {}
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, **options) as process:
        root = psutil.Process(process.pid)
        while True:
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.5 if time.time() - started > 3 else 0.05)
                break
            with suppress(psutil.Error, OSError, IndexError):
                for member in [root, *root.children(recursive=True)]:
                    status = Path(f"/proc/{member.pid}/status").read_text()
                    peak = max(peak, int(status.partition("VmHWM:")[2].split()[0]))
                    kind = "driver" if member is root else member.cmdline()[0].rpartition("/")[2].partition(".")[0]
                    if kind != "ray::IDLE":
                        cpu[member.pid] = kind, sum(member.cpu_times()[:2])
    assert process.returncode == code, f"{command} exited with {process.returncode}"
    kinds = {kind: round(sum(used for name, used in cpu.values() if name == kind), 1) for kind, _ in cpu.values()}
    return Timed(started, time.time() - started, peak / 1024, kinds)


def verify(server, questions, *flags, workers=256, code=0, output="out.json", each=None, **settings):
    """Each question has a template of its own."""
    if not Path(path := f"sums-{questions}.jsonld").exists():
        sums(questions, path)
    preset(server, [model(server, "adder", **each or {})], [model(server, "judge", **each or {})], **settings)
    arguments = ["verify", path, "--preset", "preset.json", "--output", output, "--progressive-save", "--overwrite"]
    return timed([*COMMAND, *arguments, "--strict", "--engine", "ray", "--async-workers", workers, *flags], code=code)


def bare_loop(server, rows):
    command = [sys.executable, HERE / "bare_loop.py", server.url, str(rows)]
    return float(subprocess.run(command, capture_output=True, check=True).stdout.split()[0])


def inspect(python, server, rows):
    Path("task.py").write_text((HERE / "inspect_task.py").read_text())
    limits = ["--max-connections", 256, "--max-samples", 256, "--display", "none"]
    command = [Path(python).with_name("inspect"), "eval", "task.py", "--model", "openai-api/fake/adder", *limits]
    before = sum(server.stats()["calls"].values())
    run = timed(
        [*command, "-T", f"rows={rows}"], env=os.environ | {"FAKE_BASE_URL": f"{server.url}/v1", "FAKE_API_KEY": "x"}
    )
    assert sum(server.stats()["calls"].values()) - before == 2 * rows
    return run.seconds


def sheet(questions):
    lines = "".join(f"What is {n} plus 1?,{n + 1}\n" for n in range(questions))
    (path := Path(f"sheet-{questions}.csv")).write_text(f"question,answer\n{lines}")
    return path


def from_sheet(server, questions, *flags):
    """With no judge, on the default engine."""
    command = [*COMMAND, "verify", sheet(questions), "--model", f"adder@{server.url}/v1", "--output", "out.json"]
    run = timed([*command, "--overwrite", "--strict", *flags])
    assert read_head_metadata("out.json")["job_summary"]["successful_count"] == questions
    return run


LM_EVAL_TASK = {
    "task": "sums",
    "dataset_path": "csv",
    "test_split": "train",
    "output_type": "generate_until",
    "doc_to_text": "{{question}}",
    "doc_to_target": "{{answer}}",
    "generation_kwargs": {"until": ["<end>"]},
    "filter_list": [
        {"name": "sum", "filter": [{"function": "regex", "regex_pattern": r"is (\d+)\.$"}, {"function": "take_first"}]}
    ],
    "metric_list": [{"metric": "exact_match", "aggregation": "mean", "higher_is_better": True}],
}


def lm_eval(python, server, questions):
    """It has no judge, and saves its samples at the end."""
    Path("tasks").mkdir(exist_ok=True)
    data = {"dataset_kwargs": {"data_files": str(sheet(questions).resolve())}}
    Path("tasks/sums.yaml").write_text(json.dumps(LM_EVAL_TASK | data))
    route = f"model=adder,base_url={server.url}/v1/chat/completions,num_concurrent=256,tokenized_requests=False"
    command = [python, "-m", "lm_eval", "--model", "local-chat-completions", "--model_args", route, "--tasks", "sums"]
    command += ["--include_path", "tasks", "--apply_chat_template", "--log_samples", "--output_path", "lm-eval"]
    offline = {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1", "HF_HOME": str(Path("hf").resolve())}
    before = sum(server.stats()["calls"].values())
    run = timed(command, env=os.environ | offline, stderr=subprocess.DEVNULL)
    assert sum(server.stats()["calls"].values()) - before == questions
    return run.seconds
