"""How many calls a domain may have leased, so that its `max_in_flight` places are kept in use.

A call has a place at its domain only until the domain has answered. If each freed place had to wait for the
next lease's commit, a quick domain would stand idle most of the time. Its calls are therefore leased ahead,
and the worker's runner starts each of them when a place is free.
"""

from fetchline.core.state.domain_rows import Domain
from fetchline.messages.request import DIRECT
from fetchline.settings import Policy

# Calls are leased ahead for about this long, which is what they add to the wait of a job that comes later.
AHEAD_S = 0.1
MAX_AHEAD_PER_PLACE = 3
UNREAD_PAGES_PER_PLACE = 2


def is_full(domain: Domain, policy: Policy) -> bool:
    """Whether the domain has as many unanswered calls as may be leased."""
    places, calls = policy.max_in_flight, domain.unanswered_calls
    return 0 < places <= calls and calls >= places + _calls_ahead(domain, places)


def tenants_behind(domain: Domain, policy: Policy) -> list[str]:
    """The tenants that get no call at this domain until more of the pages that it sent them are read.

    Without this limit, one domain whose pages are slow to read would fill all of a tenant's slots.
    """
    limit = policy.max_in_flight * UNREAD_PAGES_PER_PLACE
    return [tenant for tenant, pages in domain.unread_pages.items() if 0 < limit <= pages]


def record_answer_time(domain: Domain, seconds: float) -> None:
    """Notes how long a fetch held its place. One slow answer counts in full, and 0 clears the estimate."""
    domain.answer_s = seconds and round(max(seconds, (domain.answer_s + seconds) / 2, 0.001), 3)


def count_unread_page(domain: Domain, tenant: str, change: int) -> None:
    if pages := domain.unread_pages.pop(tenant, 0) + change:
        domain.unread_pages[tenant] = pages


def _calls_ahead(domain: Domain, places: int) -> int:
    """How many calls may be leased ahead. It is 0 if the domain has trouble, unread pages or submits."""
    in_trouble = domain.breaker.failures or domain.pace.lowered_rate
    has_submits = any(route.provider != DIRECT for route in domain.routes)
    if not domain.answer_s or in_trouble or domain.unread_pages or has_submits:
        return 0
    return int(places * min(AHEAD_S / domain.answer_s, MAX_AHEAD_PER_PLACE))
