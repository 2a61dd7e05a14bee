import random

import pytest
from pydantic import ValidationError

from karenina.utils.retry_policy import CategoryRetryConfig, ErrorCategory, RetryPolicy


@pytest.fixture
def longest_delays(monkeypatch):
    monkeypatch.setattr(random, "uniform", lambda low, high: high)


def test_each_category_has_its_own_budget():
    budgets = {str(name): RetryPolicy().for_category(name).max_attempts for name in ErrorCategory}
    assert budgets == {"connection": 3, "timeout": 3, "rate_limit": 5, "server_error": 2, "permanent": 0}


def test_a_partly_given_category_does_not_borrow_from_the_policys_default():
    policy = RetryPolicy.model_validate({"rate_limit": {"backoff_max": 60}})
    assert policy.rate_limit == CategoryRetryConfig(max_attempts=0, backoff_min=1, backoff_max=60)


@pytest.mark.usefixtures("longest_delays")
def test_delays_grow_up_to_their_limit():
    assert [RetryPolicy().connection.delay(n) for n in (0, 1, 2, 3, 4, 5000)] == [1, 2, 4, 8, 10, 10]
    assert CategoryRetryConfig(backoff_min=0).delay(5000) == 0


def test_delays_are_spread_out():
    delays = {RetryPolicy().timeout.delay(0) for _ in range(20)}
    assert len(delays) > 1
    assert all(0 <= delay <= 5 for delay in delays)


@pytest.mark.parametrize(
    ("escalation", "timeouts"),
    [
        (None, [10, 10, 10, 10]),
        ({"strategy": "additive", "increment": 5}, [10, 15, 20, 25]),
        ({"strategy": "multiplicative", "multiplier": 2, "max_timeout": 50}, [10, 20, 40, 50]),
        ({"strategy": "linear", "max_timeout": 40}, [10, 20, 30, 40]),
        ({"strategy": "linear", "max_timeout": 5}, [10, 10, 10, 10]),
    ],
)
def test_timeouts_escalate(escalation, timeouts):
    policy = RetryPolicy(timeout_escalation=escalation)
    assert [policy.timeout_for(10, n) for n in range(4)] == timeouts


def test_linear_escalation_needs_an_end():
    with pytest.raises(ValidationError, match="max_timeout"):
        RetryPolicy(timeout_escalation={"strategy": "linear"})
