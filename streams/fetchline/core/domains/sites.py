"""The limits that hold over all the hosts of a site, which is a registrable domain.

A host that the scheduler finds blocked by its site is moved from its tenants' queues to its site's. The site
then stands in for all such hosts, so a start costs the same however many of them wait.
"""

import heapq
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from fetchline.core.context import Context
from fetchline.core.domains.pace import LOOKAHEAD_S, Pace
from fetchline.core.state import queues
from fetchline.core.state.domain_rows import Domain
from fetchline.core.state.partitioning import site_of

# A site is slowed when this many of its hosts have answered 429 within the window.
LIMITING_HOSTS = 4
LIMITING_WINDOW_S = 60
# This many accepted pages make up for one host's 429, so that a few strict hosts do not slow a large site.
PAGES_PER_429 = 10
_MAX_REMEMBERED_SITES = 4096

Offer = tuple[str, str]
"""A provider and a tenant."""


@dataclass(slots=True)
class _Recent429s:
    """When each of a site's hosts last answered 429, the oldest first, and the pages accepted meanwhile."""

    hosts: dict[str, float] = field(default_factory=dict)
    pages: int = 0


class Sites:
    """One partition's sites. All but a slowed site's pace derives from rows, and is kept only in memory."""

    def __init__(
        self, context: Context, touch: Callable[[str], Domain], register_tenant: Callable[[str, str], None]
    ) -> None:
        self._context, self._touch, self._register_tenant = context, touch, register_tenant
        self._calls = Counter[str]()
        """Each site's unanswered calls."""
        self._waiting: dict[str, dict[Offer, None]] = {}
        """By site, whom its waiting hosts have jobs for, in the order of their turns."""
        self._offered: dict[Offer, dict[str, None]] = {}
        """The sites that may be able to take one of a tenant's calls, in the order of their turns."""
        self._wakes: list[tuple[float, str]] = []
        """A heap of the slowed sites, by when their pace next allows a call."""
        self._asleep: set[str] = set()
        """The sites that are in that heap."""
        self._recent_429s: dict[str, _Recent429s] = {}

    @property
    def wake_at(self) -> float:
        """When the pace of a site with waiting hosts next allows a call."""
        return self._wakes[0][0] if self._wakes else math.inf

    def wake_due(self) -> None:
        while self.wake_at <= self._context.now:
            _, site = heapq.heappop(self._wakes)
            self._asleep.remove(site)
            self._offer_to_all(site)

    def offer_all(self) -> None:
        """Offers every site with waiting hosts again, because its limit may have been raised."""
        for site in self._waiting:
            self._offer_to_all(site)

    def count_call(self, host: str, change: int) -> None:
        """Counts a call in when it is leased, and out when it is answered or given up."""
        site = site_of(host)
        self._calls[site] += change
        if change < 0:
            self._offer_to_all(site)
            if not self._calls[site]:
                del self._calls[site]

    def must_wait(self, host: str) -> bool:
        """Whether the host must join its site's queues: the site is at a limit, or other hosts came first."""
        site = site_of(host)
        return site in self._waiting or not self._is_open(site, host)

    def register(self, domain: Domain) -> None:
        """Adds the tenants in a waiting host's offers to its site's round robin."""
        site = site_of(domain.name)
        for provider, tenant, _ in domain.offers:
            self._waiting.setdefault(site, {}).setdefault((provider, tenant))
            self._offer(site, (provider, tenant))

    def first_offer(self, offer: Offer, can_start: Callable[[str, str], bool]) -> bytes | None:
        """The tenant's best waiting host, on the next of its sites that can take a call."""
        sites = self._offered.get(offer)
        if sites is None:
            return None
        while sites:
            site = next(iter(sites))
            item = self._context.index.first(queues.site_offers(site, *offer))
            if item is None:
                self._stop_waiting(site, offer)
            elif self._is_open(site, (self._next_turn(site, can_start) or (offer, _host_of(item)))[1]):
                return item
            del sites[site]
        del self._offered[offer]
        return None

    def take_turn(self, offer: Offer, can_start: Callable[[str, str], bool]) -> str:
        """Returns the next host of the site that `first_offer` found. It may be another tenant's."""
        sites = self._offered[offer]
        site = next(iter(sites))
        sites[site] = sites.pop(site)
        turn = self._next_turn(site, can_start)
        assert turn is not None, "the tenant whose turn it is can start a call"
        waiting = self._waiting[site]
        waiting[turn[0]] = waiting.pop(turn[0])
        return turn[1]

    def reserve_start(self, host: str, earliest: float) -> float:
        """Reserves a start under the site's pace, if it has been slowed, and returns the start's time."""
        row = self._context.table.get(Domain, site_of(host))
        if row is None or row.site_pace is None:
            return earliest
        start_at = max(earliest, row.site_pace.opens_at)
        if not row.site_pace.reserve(start_at, 0):
            row.site_pace = None
        self._context.table.put(row)
        return start_at

    def record_429(self, host: str, leased_at: float) -> None:
        """Halves the site's rate if enough of its hosts have answered 429 since it was last halved."""
        site, now = site_of(host), self._context.now
        pace = self._pace_of(site)
        if pace and leased_at < pace.lowered_at:
            return
        recent = self._recent_429s.pop(site, None) or _Recent429s()
        recent.hosts = {name: at for name, at in recent.hosts.items() if at > now - LIMITING_WINDOW_S}
        recent.hosts[host] = now
        if len(recent.hosts) >= LIMITING_HOSTS:
            row = self._touch(site)
            row.site_pace = row.site_pace or Pace()
            if recent.pages:
                row.site_pace.end_run_of_429s()
            row.site_pace.halve(0, leased_at, now)
            return
        self._recent_429s[site] = recent
        if len(self._recent_429s) > _MAX_REMEMBERED_SITES:
            del self._recent_429s[next(iter(self._recent_429s))]

    def record_success(self, host: str) -> None:
        if self._recent_429s and (recent := self._recent_429s.get(site_of(host))):
            recent.pages += 1
            if recent.pages % PAGES_PER_429 == 0:
                del recent.hosts[next(iter(recent.hosts))]
                if not recent.hosts:
                    del self._recent_429s[site_of(host)]

    def _is_open(self, site: str, host: str) -> bool:
        """Whether the site can take a call to this host. If only its pace is in the way, it sets a timer."""
        if 0 < self._context.settings.policy_of(host).site_limit <= self._calls[site]:
            return False
        pace = self._pace_of(site)
        if pace is None or pace.opens_at - LOOKAHEAD_S <= self._context.now:
            return True
        if site not in self._asleep:
            self._asleep.add(site)
            heapq.heappush(self._wakes, (pace.opens_at - LOOKAHEAD_S, site))
        return False

    def _pace_of(self, site: str) -> Pace | None:
        row = self._context.table.get(Domain, site)
        return row.site_pace if row else None

    def _next_turn(self, site: str, can_start: Callable[[str, str], bool]) -> tuple[Offer, str] | None:
        """The site's next tenant that can start a call, and that tenant's best host."""
        for offer in self._waiting[site]:
            item = self._context.index.first(queues.site_offers(site, *offer))
            if item is not None and can_start(*offer):
                return offer, _host_of(item)
        return None

    def _offer_to_all(self, site: str) -> None:
        for offer in self._waiting.get(site, ()):
            self._offer(site, offer)

    def _offer(self, site: str, offer: Offer) -> None:
        self._offered.setdefault(offer, {}).setdefault(site)
        self._register_tenant(*offer)

    def _stop_waiting(self, site: str, offer: Offer) -> None:
        del self._waiting[site][offer]
        if not self._waiting[site]:
            del self._waiting[site]


def _host_of(item: bytes) -> str:
    return queues.name_of(item, queues.DOMAIN_ORDER)
