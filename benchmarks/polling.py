"""Polls per job, and the delay between ready and read, for three schedules. Time is simulated.

    python benchmarks/polling.py [--jobs 5000] [--seeds 5]

Jobs arrive at a steady rate and overlap, so the adaptive schedule learns only from those that have ended.
Its figures include its cold start. Calls take no time, and no job is given up.
"""

import argparse
import bisect
import heapq
import statistics
from collections.abc import Callable
from random import Random

from fetchline.core.jobs.backoff import backoff_s
from fetchline.core.providers.completion_times import MAX_POLLS, CompletionTimes
from fetchline.core.providers.polling import MIN_POLL_GAP_S
from fetchline.settings import Policy

POLICY = Policy()
JOBS_PER_S = 2
AIM_POLLS = 2.5


def heavy_tailed(rng: Random) -> float:
    if rng.random() < 0.8:
        return rng.uniform(3, 15)
    return min(15 * rng.paretovariate(1.5), 400)


WORKLOADS: dict[str, Callable[[Random], float]] = {
    "3 to 15 s": lambda rng: rng.uniform(3, 15),
    "80% 3 to 15 s, 20% Pareto (1.5) from 15 to 400 s": heavy_tailed,
    "log-normal, median 8 s, sigma 1, to 400 s": lambda rng: min(8 * rng.lognormvariate(0, 1), 400),
}
SCHEDULES = ("500 ms loop", "default", "adaptive")


def next_delay_s(schedule: str, times: CompletionTimes, age_s: float, polls: int, rng: Random) -> float:
    """The worker's rule: learnt times apply only while over half of a job's polls are left."""
    if schedule == "500 ms loop":
        return 0.5
    if schedule == "adaptive" and polls < MAX_POLLS / 2:
        next_age_s = times.next_poll_age(age_s, rng)
        if next_age_s is not None:
            return min(max(next_age_s - age_s, MIN_POLL_GAP_S), POLICY.poll_cap_s)
    return backoff_s(POLICY.first_poll_s, POLICY.poll_cap_s, polls, rng)


def simulate(schedule: str, durations: list[float], rng: Random) -> list[tuple[int, float]]:
    """Each job's polls and delay."""
    times, ended = CompletionTimes(), []
    # When, which job, its age, its age at the poll before, and its polls. With no polls it is the submit.
    due = [(job / JOBS_PER_S, job, 0.0, 0.0, 0) for job in range(len(durations))]
    while due:
        now, job, age_s, pending_at_s, polls = heapq.heappop(due)
        if polls and age_s >= durations[job]:
            times.observe(pending_at_s, age_s)
            ended.append((polls, age_s - durations[job]))
        else:
            delay_s = next_delay_s(schedule, times, age_s, polls, rng)
            heapq.heappush(due, (now + delay_s, job, age_s + delay_s, age_s, polls + 1))
    return ended


def least_delay_s(durations: list[float]) -> float:
    """A bound on the mean delay of any schedule within the aim's polls, even one that knows the distribution.

    For each price of a poll, dynamic programming gives the least delay plus polls times price. Taking off
    the aim's polls at that price leaves a lower bound (the Lagrangian dual), to the grid's 2%.
    """
    ordered = sorted(durations)
    ages = [0.0, *(ordered[-1] / 1.02**step for step in reversed(range(320)))]
    done = [bisect.bisect(ordered, age) / len(ordered) for age in ages]
    bounds = []
    for price_s in (1.25**step / 2 for step in range(16)):
        cost = [0.0] * len(ages)
        for at in reversed(range(len(ages) - 1)):
            later = ((done[then] - done[at]) * ages[then] + cost[then] for then in range(at + 1, len(ages)))
            cost[at] = price_s * (1 - done[at]) + min(later)
        bounds.append(cost[0] - statistics.fmean(ordered) - price_s * AIM_POLLS)
    return max(bounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--jobs", type=int, default=5000)
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    print(
        "| Job times | Schedule | Polls per job | Mean delay, s | Median | p95 |\n|---|---|---|---|---|---|"
    )
    for workload, draw in WORKLOADS.items():
        for schedule in SCHEDULES:
            ended = []
            for seed in range(arguments.seeds):
                rng = Random(seed)
                ended += simulate(schedule, [draw(rng) for _ in range(arguments.jobs)], rng)
            polls, delays = zip(*ended, strict=True)
            cuts = statistics.quantiles(delays, n=20)
            figures = (statistics.fmean(polls), statistics.fmean(delays), cuts[9], cuts[18])
            print(f"| {workload} | {schedule} | {' | '.join(f'{figure:.2f}' for figure in figures)} |")
        rng = Random(0)
        bound_s = least_delay_s([draw(rng) for _ in range(100_000)])
        print(f"| {workload} | best possible | {AIM_POLLS:.2f} | {bound_s:.2f} | | |")


if __name__ == "__main__":
    main()
