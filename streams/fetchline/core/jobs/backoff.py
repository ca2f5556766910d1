"""Capped exponential backoff."""

from random import Random

JITTER = 0.2


def longest_backoff_s(first_s: float, cap_s: float, step: int) -> float:
    """The delay before try `step`, counted from 0, without jitter."""
    return min(cap_s, first_s * 2.0 ** min(step, 64))


def backoff_s(first_s: float, cap_s: float, step: int, rng: Random) -> float:
    """The delay with jitter. Jitter is applied after the cap and only shortens, so the cap still holds."""
    return longest_backoff_s(first_s, cap_s, step) * (1 - JITTER * rng.random())
