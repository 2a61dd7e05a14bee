"""Limits, capacity and budgets. The clock in the simulations is made up, so nothing here is timed."""

import heapq
import json
import random
import time
from bisect import bisect_left
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from karenina.engine.quotas import Capacity, Pace, Permits, fair_shares
from karenina.models.providers import find_price
from karenina.schemas import ModelConfig
from tests.support.faults import on_ray
from tests.support.model_server import status, text
from tests.support.runs import check_whole, config, export, karenina, model, preset, rows, sums, verify_arguments

# The scripted server counts 100 tokens in and 50 out, so a call costs a cent.
PRICED = {"input_price": 50, "output_price": 100}


@given(st.integers(1, 40), st.lists(st.integers(0, 30), min_size=1, max_size=6), st.integers(0, 9))
def test_shares_are_fair_and_leave_nothing_wanted_unused(limit, wants, turn):
    shares = fair_shares(limit, dict(enumerate(wants)), turn)
    assert sum(shares.values()) <= limit
    assert sum(min(shares[lane], want) for lane, want in enumerate(wants)) == min(limit, sum(wants))
    assert all(shares[lane] >= min(want, limit // len(wants)) for lane, want in enumerate(wants))


def test_a_single_permit_goes_round():
    assert {max(shares := fair_shares(1, {0: 5, 1: 5, 2: 5}, turn), key=shares.get) for turn in range(3)} == {0, 1, 2}


@pytest.mark.parametrize("seed", range(5))
def test_permits_are_never_out_twice_while_grants_are_on_their_way(seed):
    chance, permits = random.Random(seed), Permits()
    share, using, on_its_way = [0] * 3, [0] * 3, [None] * 3
    for step in range(3000):
        lane = chance.randrange(3)
        using[lane] = chance.randint(0, max(share[lane], using[lane]))
        if on_its_way[lane] is None:
            held, wanted = max(share[lane], using[lane]), chance.randint(using[lane], 12)
            on_its_way[lane] = permits.share(lane, 7, held=held, wanted=wanted, now=step / 10)
        else:
            share[lane], on_its_way[lane] = on_its_way[lane], None
        assert sum(map(max, share, using)) <= 7


@pytest.mark.parametrize(
    ("requests", "tokens", "most"), [(1, None, 1), (60, None, 60), (1200, None, 1200), (None, 90_000, 600)]
)
def test_no_minute_holds_more_than_the_limit_and_little_is_unused(requests, tokens, most):
    pace, calls = Pace(requests, tokens), []
    for tick in range(300 * 50):
        issued = pace.tickets(99, 0, tick / 50)
        calls += [tick / 50] * issued
        pace.note([150] * issued, tick / 50)
    assert max(bisect_left(calls, at + 61) - index for index, at in enumerate(calls)) <= most
    assert len(calls) >= 0.9 * 5 * most


def simulate(capacity, *, queues, seconds=120):
    """The share of the server that is used, the share of calls refused, and the last limit."""
    finder, chance, flying, now, done, refused = Capacity(None, 0), random.Random(1), [], 0.0, 0, 0
    while now < seconds:
        while len(flying) < finder.limit and (queues or len(flying) < capacity):
            latency = chance.uniform(0.2, 0.3) * max(1, finder.limit / capacity)
            heapq.heappush(flying, (now + latency, latency))
        if len(flying) < finder.limit:
            refused += finder.limit - len(flying)
            finder.throttled(1, now)
            done, now, flying = done + len(flying), now + 1, []
            continue
        in_flight = len(flying)
        now, latency = heapq.heappop(flying)
        finder.succeeded(1, latency, in_flight, now)
        done += 1
    return done * 0.25 / seconds / capacity, refused / done, finder.limit


@pytest.mark.parametrize("capacity", [1, 3, 24, 100, 700])
@pytest.mark.parametrize("queues", [False, True])
def test_capacity_is_found(capacity, queues):
    used, refused, limit = simulate(capacity, queues=queues)
    assert used > 0.8
    assert refused < 0.03
    assert limit <= max(4 * capacity, 12)


def test_limits_hold_across_lanes_and_starve_nobody(server, local):
    sums(60, "sums.jsonld")
    answerers = [model(server, "slow", max_concurrency=1), model(server, "adder", max_concurrency=5)]
    preset(server, answerers, max_concurrent_requests=8, task_ordering="generation_order")
    # If the slow one could starve the other, this would never end.
    server.latency, server.holds = 0.08, lambda call: call.model == "slow" and server.calls("adder") < 60
    done = karenina(*local.command(16, "--verbose"))
    check_whole(export(), 120)
    assert server.peak["slow"] == 1
    assert 3 <= server.peak["adder"] <= 5
    assert 6 <= server.peak_overall <= 8
    assert "of 5 in flight, 0 throttled, cost unknown" in done.stderr


def test_requests_a_minute_are_paced_for_a_model_in_both_roles(server, folder):
    both, began = model(server, "judge", requests_per_minute=600), time.time()
    sums(15).run_verification(config(server, [both], [both], async_max_workers=15))
    assert server.requests[-1].at - began > 27 / 10


def test_each_answerer_keeps_to_its_own_limit(server, folder):
    server.latency = 0.05
    sums(12).run_verification(config(server, ["a", "b"], async_max_workers=8, answerer_concurrency_limits={"a": 2}))
    assert (server.peak["a"], server.peak["b"] > 2) == (2, True)


def test_auto_climbs_and_honours_retry_after_for_the_whole_run(server, local):
    refused = []

    def full(call):
        if call.model == "adder" and sum(not c.replied_at and c.model == "adder" for c in server.requests) > 12:
            refused.append(call)
            return status(429, headers={"retry-after": "3" if len(refused) == 1 else "1"})
        return None

    sums(250, "sums.jsonld")
    preset(server)
    server.script, server.latency = full, 0.1
    karenina(*local.command("auto", "--strict"))
    heard = refused[0].replied_at
    assert not [call for call in server.requests if call.model == "adder" and heard + 2.5 < call.at < heard + 2.95]
    assert len(refused) < 50


def test_a_budget_stops_the_run_counts_across_resumes_and_can_be_raised(server, local):
    sums(100, "sums.jsonld")
    preset(server, [model(server, "adder", **PRICED)], [model(server, "judge", **PRICED)])
    server.latency = 0.02
    assert "the budget is spent" in karenina(*local.command(8, "--max-cost", "0.5"), code=1).stderr
    spent = server.calls()
    assert 50 <= spent <= 50 + 8
    karenina("verify", "--resume", local.state, code=1)
    ahead = karenina("verify", "--resume", local.state, "--dry-run").stdout
    assert f"total ${(200 - spent) / 100:.2f}" in " ".join(ahead.split())
    assert server.calls() == spent

    karenina("verify", "--resume", local.state, "--max-cost", "1", "--engine", "inline", code=1)
    assert 100 <= server.calls() <= 100 + 8
    done = karenina("verify", "--resume", local.state, "--max-cost", "5", *on_ray(8))
    assert ("total $2.00" in " ".join(done.stdout.split()), server.calls()) == (True, 200)
    assert rows()[0]["cost"] == {"answer_usd": 0.01, "judge_usd": 0.01}


def test_an_unknown_cost_is_never_zero(server, folder):
    sums(2, "sums.jsonld")
    preset(server, [model(server, "adder", **PRICED)])
    assert (
        'the price of judge "openai_endpoint:judge" is unknown'
        in karenina(*verify_arguments("--max-cost", "9"), code=1).stderr
    )
    assert "total at least $0.0200" in " ".join(karenina(*verify_arguments()).stdout.split())
    assert rows()[0]["cost"] == {"answer_usd": 0.01, "judge_usd": None}

    preset(server, [model(server, "adder", **PRICED)], [model(server, "judge", **PRICED)])
    server.script = lambda call: text("The sum is 1.", usage=False) if call.model == "adder" else None
    assert "reports no token usage" in karenina(*verify_arguments("--max-cost", "9", "--no-async"), code=1).stderr


def test_a_dry_run_calls_runs_and_writes_nothing(server, folder):
    benchmark = sums(9)
    benchmark.add_question("Trap?", "no", "open('ran', 'w')\nclass Answer(BaseAnswer):\n    x: int")
    benchmark.save("sums.jsonld")
    listed = {"id": "mini", "model_name": "gpt-4.1-mini", "model_provider": "openai"}
    Path("preset.json").write_text(json.dumps({"config": {"answering_models": [listed], "parsing_models": [listed]}}))
    done = karenina(*verify_arguments("--dry-run", "--progressive-save", "--replicate-count", "3", "--abstention"))
    said = " ".join(done.stdout.split())
    assert "(mini) answerer 30 " in said
    assert "(mini) judge 60 " in said
    assert "4 characters a token" in said
    assert ("unknown" in said, "OPENAI_API_KEY" in done.stderr) == (False, True)
    assert sorted(path.name for path in Path().iterdir()) == ["preset.json", "sums.jsonld"]


def test_listed_prices_have_their_tiers_and_cached_rate():
    price = find_price(ModelConfig(id="m", model_name="claude-sonnet-4-5", model_provider="anthropic"))
    assert (price.of(1000, 100), price.of(1000, 0, 1000), price.of(1_000_000, 0)) == pytest.approx((0.0045, 0.0003, 6))
    assert find_price(ModelConfig(id="m", model_name="no-such-model", model_provider="openai")) is None
