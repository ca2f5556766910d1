"""Adaptive polling, in simulated time."""

from random import Random
from statistics import fmean

from hypothesis import given, settings
from hypothesis import strategies as st

from fetchline.core.providers.completion_times import MIN_OBSERVATIONS, CompletionTimes


def follow(times, durations, rng):
    """The mean polls and delay. Where nothing is known, it polls every 10 s."""
    polls, delays = 0, []
    for duration in durations:
        age = before = 0
        while age < duration:
            before, age = age, times.next_poll_age(age, rng) or age + 10
            polls += 1
        times.observe(before, age)
        delays.append(age - duration)
    return polls / len(delays), fmean(delays)


def test_it_says_nothing_until_it_has_seen_enough_or_past_what_it_has_seen():
    times, rng = CompletionTimes(), Random(0)
    for _ in range(MIN_OBSERVATIONS):
        assert times.next_poll_age(0, rng) is None
        times.observe(5, 15)
    assert 0 < times.next_poll_age(0, rng) < 16
    assert times.next_poll_age(30, rng) is None


def test_jobs_of_3_to_15_s_are_found_within_2_s_for_under_two_and_a_half_polls():
    times, rng = CompletionTimes(), Random(0)
    polls, delay = follow(times, [rng.uniform(3, 15) for _ in range(2000)], rng)
    assert (polls < 2.5, delay < 2) == (True, True)


def test_it_follows_a_provider_that_becomes_quicker_and_then_slower():
    times, rng = CompletionTimes(), Random(0)
    for duration, most_delay in ((20, 2), (1, 0.5), (90, 9)):
        follow(times, [duration] * 3000, rng)
        polls, delay = follow(times, [duration] * 200, rng)
        assert (polls < 2.6, delay < most_delay) == (True, True), (duration, polls, delay)


AGES = st.floats(0, 1e7)


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.lists(st.tuples(AGES, AGES), min_size=1, max_size=5), AGES)
def test_whatever_it_saw_the_next_poll_is_later_and_the_same_for_a_seed(seen, age):
    def answers():
        times = CompletionTimes()
        for interval in seen * MIN_OBSERVATIONS:
            times.observe(*interval)
        return [(at, times.next_poll_age(at, Random(1))) for at in (0, age)]

    first = answers()
    assert first == answers()
    assert all(then is None or then > at for at, then in first)
