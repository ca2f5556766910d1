"""Fetches and staleness under `max_every_s`, beside a visit to every page in every round. Time is simulated.

    python -m benchmarks.revisits [--pages 2000] [--rounds 200] [--max-every 50]

Pages change at random moments, and have no `lastmod`. Staleness is the share of the time for which the mirror
has an outdated version of a page. The figures include the first rounds, in which nothing has been learnt.
"""

import argparse
from bisect import bisect
from collections.abc import Callable
from random import Random

from fetchline.core.state.job_rows import Version
from fetchline.core.state.watch_rows import WatchedPage, WatchState
from fetchline.core.watches import revisits
from fetchline.messages.watch import Watch

EVERY_S = 3600


def changes(rng: Random, mean_rounds: float, start: float, end: float) -> list[float]:
    moments = []
    while (start := start + rng.expovariate(1 / mean_rounds)) < end:
        moments.append(start)
    return moments


def regular(rng: Random, rounds: int) -> list[float]:
    first = rng.uniform(0, 5)
    return [first + 5 * number for number in range(rounds // 5)]


def burst(rng: Random, rounds: int) -> list[float]:
    start = rng.uniform(0, rounds)
    return changes(rng, 2, start, start + rounds / 5)


# Each draws the rounds at which one page changes.
SITES: dict[str, Callable[[Random, int], list[float]]] = {
    "10% change about every 5 rounds, the rest never": lambda rng, rounds: (
        changes(rng, 5, 0, rounds) if rng.random() < 0.1 else []
    ),
    "10% change exactly every 5 rounds, the rest never": lambda rng, rounds: (
        regular(rng, rounds) if rng.random() < 0.1 else []
    ),
    "Each page has its own rate, from every round to every 1,000": lambda rng, rounds: changes(
        rng, 1000 ** rng.random(), 0, rounds
    ),
    "10% are quiet, then busy for a fifth of the time": lambda rng, rounds: (
        burst(rng, rounds) if rng.random() < 0.1 else []
    ),
}


def follow(moments: list[float], definition: Watch, rounds: int) -> tuple[int, float]:
    """The fetches of one page under the worker's rule, and the rounds for which its mirror was stale."""
    watch = WatchState(name="", watch="", domain="", definition=definition)
    version = Version(name="", url_digest="")
    page = WatchedPage(name="", domain="", url="", record_key="", mirror="", version=version)
    fetches, stale, seen = 0, 0.0, 0
    for number in range(rounds + 1):
        is_due = revisits.is_due(watch, page, number * EVERY_S)
        if is_due or number == rounds:
            happened = bisect(moments, number)
            stale += number - moments[seen] if happened > seen else 0
            revisits.plan_next_visit(page, definition, number * EVERY_S, changed=happened > seen)
            fetches, seen = fetches + is_due, happened
    return fetches, stale


def measure(site: str, pages: int, rounds: int, max_every: int | None) -> tuple[int, float]:
    rng = Random(0)
    definition = Watch(every_s=EVERY_S, max_every_s=max_every and max_every * EVERY_S)
    fetches, stale = zip(
        *(follow(SITES[site](rng, rounds), definition, rounds) for _ in range(pages)), strict=True
    )
    return sum(fetches), sum(stale) / pages / rounds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--pages", type=int, default=2000)
    parser.add_argument("--rounds", type=int, default=200)
    parser.add_argument("--max-every", type=int, default=50, help="`max_every_s`, in rounds")
    options = parser.parse_args()
    print("| Site | Fetches | Stale, fixed interval | Stale, learnt | Ratio |\n|---|---|---|---|---|")
    for site in SITES:
        fixed_fetches, fixed_stale = measure(site, options.pages, options.rounds, None)
        fetches, stale = measure(site, options.pages, options.rounds, options.max_every)
        figures = (
            f"{fetches / fixed_fetches:.0%} | {fixed_stale:.2%} | {stale:.2%} | {stale / fixed_stale:.1f}"
        )
        print(f"| {site} | {figures} |")


if __name__ == "__main__":
    main()
