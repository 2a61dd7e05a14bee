"""Conversations on Ray, while its processes are killed."""

import re

import pytest

from tests.support.faults import kill_driver, titled
from tests.support.model_server import text
from tests.support.runs import karenina, preset, start, wait_for
from tests.support.scenarios import check_conversations, holding, pushback


@pytest.mark.slow
def test_500_branching_conversations_with_two_judges_are_killed_three_times(server, remote):
    holding(*map(pushback, range(500)), path="sums.jsonld")
    preset(server, judges=["judge", "judge-2"])
    # The second judge misreads every other first answer, so half of the paths part.
    server.script = lambda call: (
        text({"total": -1}) if call.model == "judge-2" and re.search(r"What is \d*[02468] plus", call.prompt) else None
    )
    resume, inline = ["verify", "--resume", remote.state], ["--engine", "inline", "--async-workers", "16"]
    server.latency, allowance, saved = 0.05, 0, set()
    for command, calls in ((remote.command(16), 1500), ([*resume, *inline], 2700), ([*resume, *inline], 3900)):
        with start(*command) as run:
            if "ray" in command:
                wait_for(lambda: server.calls() >= 300)
                wait_for(lambda: titled(run, "ray::lane"))[0].kill()
                allowance += 16 * 2 + sum(call.at > server.requests[-1].at - 0.5 for call in server.requests)
            wait_for(lambda calls=calls: server.calls() >= calls)
            allowance += kill_driver(run, server, remote.flush_seconds)
        for name in remote.s3.fs.find(f"{remote.output}.answers.jsonl"):
            saved.update(re.findall(r"\[ref:\d+\]", remote.s3.fs.cat_file(name).decode()))
    server.latency = 0
    karenina(*resume, *inline)

    answers = check_conversations(remote.export(), 1000)
    assert len(answers) == 1750
    assert set() < saved <= {re.search(r"\[ref:\d+\]", answer)[0] for answer in answers.values()}
    assert 0 <= server.calls() - (1750 + 2750) <= allowance
    assert remote.names() == ["out.json"]
