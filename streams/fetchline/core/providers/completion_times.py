"""Learns when a provider's jobs finish, and plans the polls that find them soonest for their number.

A poll shows only that a job finished at some time since the last one. From such intervals,
expectation-maximisation estimates the distribution of the times. Dynamic programming then finds the
polls that minimise the delay plus a price for each poll, at the lowest price that keeps to the budget.
"""

import math
from collections import Counter, deque
from itertools import accumulate
from random import Random

POLLS_PER_JOB = 2.4
"""The average number of polls that a plan may use. Exploring adds about a tenth of a poll."""
MAX_POLLS = 40
"""The default `max_polls` with adaptive polling, which polls the rare slow job more often."""
MIN_OBSERVATIONS = 20

_WINDOW = 1000
_MAX_REPLAN_GAP = 100
_FIRST_EDGE_S = 0.2
_GROWTH = 1.08
_BINS = 128
# Bin i holds the times from edge i to edge i + 1. The last edge is at about an hour.
_EDGES = [0.0, *(_FIRST_EDGE_S * _GROWTH**step for step in range(_BINS))]
_MAX_GAP_S = 60
# What one poll is worth, in seconds of delay. The floor keeps polls from being spent on tiny gains.
_MIN_PRICE_S, _MAX_PRICE_S = 0.5, 256.0
_EXPLORE = 0.08
_JITTER = 0.04


def _edge_near(age_s: float) -> int:
    """The index of the bin edge that is nearest to this age."""
    if age_s < _FIRST_EDGE_S / 2:
        return 0
    return min(max(1 + round(math.log(age_s / _FIRST_EDGE_S, _GROWTH)), 1), _BINS)


class CompletionTimes:
    """Plans one provider's polls from the times that its recent jobs took."""

    def __init__(self) -> None:
        self._seen: deque[tuple[int, int]] = deque(maxlen=_WINDOW)
        self._unplanned = 0
        self._next_edge: list[int] = []

    def observe(self, pending_at_s: float, done_at_s: float) -> None:
        """Records a job's age at its last pending poll (0 if none), and at the poll that found it done."""
        end = max(_edge_near(done_at_s), 1)
        self._seen.append((min(_edge_near(pending_at_s), end - 1), end))
        self._unplanned += 1

    def next_poll_age(self, age_s: float, rng: Random) -> float | None:
        """The age at which to poll next. None with too few observations, or for an age beyond them all."""
        seen = len(self._seen)
        if seen >= MIN_OBSERVATIONS and self._unplanned >= min(seen / 4, _MAX_REPLAN_GAP):
            self._next_edge, self._unplanned = _plan(_estimate(Counter(self._seen))), 0
        edge = _edge_near(age_s)
        if edge >= len(self._next_edge):
            return None
        gap_s = max(_EDGES[self._next_edge[edge]] - age_s, _FIRST_EDGE_S)
        # Polls that always fell at the planned ages would never show that jobs have become quicker.
        if edge == 0 and rng.random() < _EXPLORE:
            return age_s + gap_s * rng.uniform(0.1, 0.9)
        return age_s + gap_s * rng.uniform(1 - _JITTER, 1 + _JITTER)


def _estimate(intervals: Counter[tuple[int, int]]) -> list[float]:
    """The share of jobs that finish in each bin."""
    size, total = max(end for _, end in intervals), intervals.total()
    shares = [(_EDGES[at + 1] - _EDGES[at]) / _EDGES[size] for at in range(size)]
    for _ in range(25):
        below = [0.0, *accumulate(shares)]
        steps = [0.0] * (size + 1)
        for (start, end), count in intervals.items():
            weight = count / total / (below[end] - below[start] + 1e-12)
            steps[start] += weight
            steps[end] -= weight
        shares = [share * max(weight, 0) for share, weight in zip(shares, accumulate(steps), strict=False)]
        # Without smoothing, the estimate piles up at the ages that were polled.
        padded = [shares[0], *shares, shares[-1]]
        shares = [0.1 * padded[at] + 0.8 * padded[at + 1] + 0.1 * padded[at + 2] for at in range(size)]
    return shares


def _plan(shares: list[float]) -> list[int]:
    """For a job that is pending at each edge, the edge of its next poll."""
    low, high = _MIN_PRICE_S, _MAX_PRICE_S
    plan, polls = _plan_at_price(shares, low)
    if polls <= POLLS_PER_JOB:
        return plan
    for _ in range(7):
        price = math.sqrt(low * high)
        if _plan_at_price(shares, price)[1] <= POLLS_PER_JOB:
            high = price
        else:
            low = price
    return _plan_at_price(shares, high)[0]


def _plan_at_price(shares: list[float], price_s: float) -> tuple[list[int], float]:
    """The best plan, and its polls per job."""
    size = len(shares)
    below = [0.0, *accumulate(shares)]
    cost, polls, plan = [0.0] * (size + 1), [0.0] * (size + 1), [size] * size
    for edge in reversed(range(size)):
        # The delay is the age at which a job is read less the age at which it was ready, which no plan moves.
        best, done = math.inf, below[edge]
        for then in range(edge + 1, size + 1):
            if _EDGES[then] - _EDGES[edge] > _MAX_GAP_S and then > edge + 1:
                break
            if (total := (below[then] - done) * _EDGES[then] + cost[then]) < best:
                best, plan[edge] = total, then
        pending = below[size] - done
        cost[edge], polls[edge] = best + price_s * pending, pending + polls[plan[edge]]
    return plan, polls[0]
