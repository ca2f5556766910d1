"""How often a domain or an account may be called, and how much of that may be retries."""

from msgspec import Struct

# A call is leased this long before its start, so that the commit in between costs no pace.
LOOKAHEAD_S = 0.08
# Calls are planned a little further apart than the limit, so that one that started late is made up for
# without two coming too close.
HEADROOM = 1.02
MAX_HOLD_S = 3600

RECOVERY_DOUBLING_S = 20
LOWEST_RATE_PER_S = 0.1
# Where there is no limit, a 429 halves the rate seen, or this if it is more.
ASSUMED_RATE_PER_S = 8
UNLIMITED_RECOVERY_S = 300

RETRY_FLOOR = 10
RETRY_TRICKLE_S = 5
MAX_RETRY_TOKENS = 100


class Pace(Struct, omit_defaults=True, gc=False):
    """Even spacing, with no bursts. A limit of 0 is no limit."""

    next_at: float = 0
    spaced_from: float = 0
    """The moment that `next_at` was counted from; 0 if that is unknown."""
    hold_until: float = 0
    lowered_rate: float = 0
    lowered_at: float = 0
    second: int = 0
    starts: int = 0
    earlier_starts: int = 0

    @property
    def opens_at(self) -> float:
        return max(self.next_at, self.hold_until)

    def rate(self, limit: float, now: float) -> float:
        if not self.lowered_rate:
            return limit
        recovering_s = max(0.0, now - max(self.lowered_at, self.hold_until))
        rate = self.lowered_rate * 2.0 ** min(recovering_s / RECOVERY_DOUBLING_S, 64)
        recovered = rate >= limit if limit else recovering_s >= UNLIMITED_RECOVERY_S
        return limit if recovered else rate

    def take(self, start_at: float, limit: float) -> float:
        """Books a start, and returns the spacing that the next must keep."""
        rate = self.rate(limit, start_at)
        if rate == limit:
            self.lowered_rate = 0
        if int(start_at) != self.second:
            self.earlier_starts = self.starts if int(start_at) == self.second + 1 else 0
            self.second, self.starts = int(start_at), 0
        self.starts += 1
        spacing_s = 1 / rate if rate else 0.0
        self.spaced_from, self.next_at = start_at, start_at + spacing_s * HEADROOM if rate else 0
        return spacing_s

    def space_from(self, moment: float, limit: float) -> None:
        """Keeps the next start a full spacing after a moment at which a call may have reached the server."""
        self.spaced_from = max(self.spaced_from, moment)
        if rate := self.rate(limit, moment):
            self.next_at = max(self.next_at, moment + HEADROOM / rate)

    def apply_limit(self, limit: float, now: float) -> None:
        """Plans the next start again, under a limit that may have changed."""
        if self.lowered_rate:
            self.lowered_rate = max(self.lowered_rate, min(LOWEST_RATE_PER_S, limit or LOWEST_RATE_PER_S))
        rate = self.rate(limit, self.spaced_from or now)
        if not rate:
            self.next_at = 0
        elif self.spaced_from:
            self.next_at = self.spaced_from + HEADROOM / rate
        elif self.second:
            # The last call came between the start of that second and now.
            self.next_at = max(self.second + HEADROOM / rate, min(self.next_at, now + HEADROOM / rate))

    def lower(self, limit: float, leased_at: float, now: float) -> None:
        """Halves the rate, unless the call set out before the last halving: one burst is one step."""
        if leased_at < self.lowered_at:
            return
        current = self.rate(limit, now) or max(self.starts, self.earlier_starts, ASSUMED_RATE_PER_S)
        self.lowered_rate = max(current / 2, min(LOWEST_RATE_PER_S, current))
        self.lowered_at = now
        self.space_from(now, limit)

    def hold(self, seconds: float, now: float) -> None:
        self.hold_until = max(self.hold_until, now + min(seconds, MAX_HOLD_S))


class RetryBudget(Struct, omit_defaults=True, gc=False):
    """Tokens for retries. First attempts earn them, and a retry that works earns back more than it cost."""

    tokens: float = RETRY_FLOOR
    spent_at: float = 0

    @property
    def opens_at(self) -> float:
        """Without tokens a retry still trickles out, so that a domain's recovery is noticed."""
        return 0 if self.tokens >= 1 else self.spent_at + RETRY_TRICKLE_S

    def earn(self, ratio: float) -> None:
        self.tokens += ratio
        self.apply_cap(ratio)

    def apply_cap(self, ratio: float) -> None:
        """The cap keeps a long healthy run from paying for a storm. A generous ratio raises it."""
        self.tokens = min(self.tokens, MAX_RETRY_TOKENS * max(1, 5 * ratio))

    def spend(self, now: float) -> None:
        if self.tokens >= 1:
            self.tokens -= 1
        self.spent_at = now

    def refund(self) -> None:
        self.tokens = max(self.tokens, min(self.tokens + 2, MAX_RETRY_TOKENS))
