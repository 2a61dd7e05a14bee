"""The raylet of the driver's own node dies."""

import shlex

from tests.support.faults import family, is_alive
from tests.support.runs import check_whole, karenina, model, preset, start, sums, wait_for


def test_a_killed_raylet_gives_one_error_and_a_command_that_resumes(server, local):
    sums(20, "sums.jsonld")
    preset(server, [model(server, "adder", endpoint_api_key="in-the-preset")])
    server.holds = lambda call: call.number >= 10
    with start(*local.command(4)) as run:
        wait_for(lambda: server.calls() >= 14)
        children = family(run)
        [raylet] = [child for child in children if child.name() == "raylet"]
        raylet.kill()
        said = run.communicate(timeout=60)[0].splitlines()
    assert (run.returncode, len(said)) == (1, 4), "\n".join(said)
    assert said[1].startswith("Error: Ray stopped on this machine")
    wait_for(lambda: not any(map(is_alive, children)), seconds=20)

    server.holds = None
    karenina(*shlex.split(said[3].removeprefix("To resume: karenina ")), "--engine", "inline")
    check_whole(local.export(), 20)
    assert {call.headers["authorization"] for call in server.requests if call.model == "adder"} == {
        "Bearer in-the-preset"
    }
