"""A run on a cluster whose nodes come and go, and have no access to its storage."""

import os

from tests.support.runs import check_whole, karenina, preset, start, sums, verify_arguments, wait_for


def test_a_node_dies_and_another_joins(server, remote, cluster):
    sums(500, "sums.jsonld")
    preset(server, judges=["judge", "judge-2"])
    server.latency = 0.2
    with start(*remote.command(8, "--ray-address", cluster.address), env=os.environ | cluster.environment) as run:
        wait_for(lambda: server.calls() > 300 or run.poll() is not None)
        cluster.kill_node()
        cluster.add_node()
        said = run.communicate()[0]
    assert run.returncode == 0, said
    assert "3 nodes did the work" in said
    check_whole(remote.export(), 1000)
    assert server.calls() - 1500 <= 8 * 3


def test_a_cluster_that_cannot_be_joined_says_why(server, folder, cluster):
    sums(2, "sums.jsonld")
    preset(server)

    def refusal(address, **variables):
        environment = os.environ | cluster.environment | {"RAY_ADDRESS": address} | variables
        return karenina(*verify_arguments(), code=1, env=environment).stderr

    assert refusal("127.0.0.1:9").startswith("Error: no Ray cluster answers at 127.0.0.1:9")
    assert "karenina submit" in refusal(cluster.dashboard)
    assert refusal(cluster.address, RAY_AUTH_TOKEN="0" * 64).startswith("Error: the cluster at")
    assert server.calls() == 0
