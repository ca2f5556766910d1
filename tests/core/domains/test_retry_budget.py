"""The retry budget."""

from fetchline.core.domains.retry_budget import MAX_RETRY_TOKENS, RETRY_FLOOR, RETRY_TRICKLE_S, RetryBudget
from fetchline.messages.reasons import Code
from tests.simulation.answers import failed


def test_retries_trickle_out_once_the_tokens_are_spent(partition):
    core = partition(
        lambda call: failed(call, Code.TIMEOUT), breaker_failures=0, retry_ratio=0, max_attempts=2
    )
    for _ in range(RETRY_FLOOR + 2):
        core.send()
    core.run(60)
    retries = [round(at) for at, call in core.calls if call.attempt == 2]
    assert retries == [1] * RETRY_FLOOR + [1 + RETRY_TRICKLE_S, 1 + 2 * RETRY_TRICKLE_S]


def test_first_attempts_earn_tokens_up_to_a_cap():
    budget = RetryBudget(tokens=0)
    for _ in range(4):
        budget.earn(0.25)
    assert (budget.tokens, budget.opens_at) == (1, 0)
    for _ in range(10_000):
        budget.earn(0.2)
    assert budget.tokens == MAX_RETRY_TOKENS


def test_a_retry_that_works_earns_more_than_it_cost():
    budget = RetryBudget()
    budget.spend(100)
    budget.refund()
    assert budget.tokens == RETRY_FLOOR + 1
