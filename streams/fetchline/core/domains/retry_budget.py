"""A domain's retry budget, which keeps retries to a share of its first attempts."""

from msgspec import Struct

RETRY_FLOOR = 10
"""The tokens that a new domain starts with."""
RETRY_TRICKLE_S = 5
MAX_RETRY_TOKENS = 100


class RetryBudget(Struct, omit_defaults=True, gc=False):
    """A token bucket. First attempts earn tokens, a retry spends one, and a retry that works earns two."""

    tokens: float = RETRY_FLOOR
    spent_at: float = 0

    @property
    def opens_at(self) -> float:
        """When the next retry may start. An empty bucket still allows a few, to notice a recovery."""
        return 0 if self.tokens >= 1 else self.spent_at + RETRY_TRICKLE_S

    def earn(self, ratio: float) -> None:
        self.tokens += ratio
        self.apply_cap(ratio)

    def apply_cap(self, ratio: float) -> None:
        """Limits the tokens, so that a long healthy run cannot pay for a retry storm."""
        self.tokens = min(self.tokens, MAX_RETRY_TOKENS * max(1, 5 * ratio))

    def spend(self, now: float) -> None:
        if self.tokens >= 1:
            self.tokens -= 1
        self.spent_at = now

    def refund(self) -> None:
        """Rewards a retry that worked."""
        self.tokens = max(self.tokens, min(self.tokens + 2, MAX_RETRY_TOKENS))
