"""A budget's amounts and periods. Amounts are whole millionths of the provider's unit, so sums are exact."""

import math
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import lru_cache
from typing import Literal

from msgspec import Struct

from fetchline.settings.provider import MAX_AMOUNT, PeriodKind, ProviderSettings

DAY_S = 86_400
_MICROS = 1_000_000

Scope = Literal["account", "tenant"]


class Terms(Struct, frozen=True, gc=False):
    """The limits on one tenant's jobs at one provider, in one period."""

    per: PeriodKind
    period: str
    job_cost: int
    account_limit: int
    tenant_limit: int | None

    @property
    def renews_at(self) -> float:
        return period_end(self.per, self.period)

    def limit_of(self, scope: Scope) -> int | None:
        return self.account_limit if scope == "account" else self.tenant_limit


def terms_of(provider: ProviderSettings | None, tenant: str | None, now: float) -> Terms | None:
    """The terms under these settings, or None if there is no budget."""
    if provider is None or provider.budget is None:
        return None
    per = provider.budget.per
    tenant_limit = None if tenant is None else provider.budget_of(tenant)
    return Terms(
        per=per,
        period=period_of(per, day_of(now)),
        job_cost=cost_in_micros(provider.job_cost),
        account_limit=_limit_in_micros(provider.budget.max),
        tenant_limit=None if tenant_limit is None else _limit_in_micros(tenant_limit),
    )


@lru_cache(maxsize=256)
def cost_in_micros(cost: float) -> int:
    """Rounds a cost up. A negative one counts as 0."""
    return math.ceil(Decimal(str(min(max(0, cost), MAX_AMOUNT))) * _MICROS)


@lru_cache(maxsize=256)
def _limit_in_micros(limit: float) -> int:
    return math.floor(Decimal(str(limit)) * _MICROS)


def in_units(micros: int) -> float:
    return micros / _MICROS


def format_amount(amount: float) -> str:
    """Writes an amount in the provider's unit, such as 12,000 or 0.25, never with an exponent."""
    return f"{amount:,.6f}".rstrip("0").rstrip(".")


def day_of(moment: float) -> int:
    """The number of the day in UTC, counted from 1970."""
    return int(moment // DAY_S)


@lru_cache(maxsize=64)
def period_of(per: PeriodKind, day: int) -> str:
    """The name of the period that holds this day, such as 2030-03-17, 2030-03 or total."""
    text = (date(1970, 1, 1) + timedelta(days=day)).isoformat()
    return {"day": text, "month": text[:7], "total": "total"}[per]


def period_end(per: PeriodKind, period: str) -> float:
    """When the next period begins. It is infinite for a total."""
    if per == "total":
        return math.inf
    if per == "day":
        return datetime.fromisoformat(period).replace(tzinfo=UTC).timestamp() + DAY_S
    year, month = map(int, period.split("-"))
    return datetime(year + month // 12, month % 12 + 1, 1, tzinfo=UTC).timestamp()


def describe_budget(provider: str, tenant: str | None, limit: int, per: PeriodKind) -> str:
    """Names a budget in a message, such as "the budget of tenant 'acme' at nst (500 a month)"."""
    holder = provider if tenant is None else f"tenant {tenant!r} at {provider}"
    return f"the budget of {holder} ({describe_limit(in_units(limit), per)})"


def describe_limit(limit: float, per: PeriodKind) -> str:
    return f"{format_amount(limit)} {'in total' if per == 'total' else f'a {per}'}"
