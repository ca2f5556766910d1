"""What a watch remembers between rounds: its pages, their links, and when each is next worth a visit."""

import zlib

from msgspec import structs

from fetchline.core.calls import FoundLinks
from fetchline.core.context import Context
from fetchline.core.state.job_rows import Version
from fetchline.core.state.queues import digest
from fetchline.core.state.watch_rows import ChangeRate, PageLinks, WatchedPage, WatchState
from fetchline.messages.watch import Watch

# A page is visited about this many times for each change that is expected of it.
VISITS_PER_CHANGE = 4
# A page that has never changed is taken to have had this many changes, so its interval grows steadily.
ASSUMED_CHANGES = 0.5
# Each visit makes the earlier ones count this much less.
FORGETTING = 0.98


def page_name(watch: WatchState, url: str | None) -> str:
    return f"{watch.name}/{digest(url)}"


def page_at(context: Context, watch: WatchState, url: str | None) -> WatchedPage | None:
    return context.table.get(WatchedPage, page_name(watch, url))


def is_due(watch: WatchState, page: WatchedPage, now: float) -> bool:
    """Whether this is the round nearest to the page's next visit, or a later one."""
    definition = watch.definition
    if definition is None or definition.max_every_s is None or page.rate is None:
        return True
    if page.rate.visited_at < watch.all_due_at:
        return True
    return page.due_at <= now + definition.every_s / 2


def note_lastmod(context: Context, watch: WatchState, url: str, lastmod: float) -> None:
    """Makes a page due if its sitemap says that it has changed since the last visit."""
    page = page_at(context, watch, url)
    if page and page.rate and lastmod > page.lastmod:
        # A first `lastmod` may have only the day, so one from the day before the visit may still be later.
        if page.lastmod or lastmod > page.rate.visited_at - 86_400:
            page.due_at = 0
        page.lastmod = lastmod
        context.table.put(page)


def plan_next_visit(page: WatchedPage, definition: Watch, now: float, *, changed: bool) -> None:
    """Updates the page's estimated rate of change, and sets its next visit by it."""
    if definition.max_every_s is None:
        page.rate, page.due_at = None, 0
        return
    rate = page.rate or ChangeRate(visited_at=now)
    elapsed_s = max(now - rate.visited_at, 0)
    changes = rate.changes * FORGETTING + changed
    observed_s = rate.observed_s * FORGETTING + elapsed_s
    expected = VISITS_PER_CHANGE * (changes + ASSUMED_CHANGES)
    if changed and elapsed_s > 1.5 * definition.every_s:
        # A page that has been quiet for long may have come alive, so a change at least halves the interval.
        observed_s = min(observed_s, expected * elapsed_s / 2)
    page.rate = ChangeRate(round(changes, 3), round(observed_s, 1), now)
    page.due_at = now + min(max(observed_s / expected, definition.every_s), definition.max_every_s)


def version_for_crawl(context: Context, page: WatchedPage) -> Version:
    """The page's version. It has no validators if its links are not stored, because a 304 has none."""
    has_links = context.table.get(PageLinks, page.name) is not None
    return page.version if has_links else structs.replace(page.version, validators=None)


def store_links(context: Context, page: WatchedPage, found: FoundLinks | None) -> None:
    if found is None or found.is_partial:
        forget_links(context, page)
    else:
        compressed = zlib.compress("\n".join(found.urls).encode(), 1)
        links = PageLinks(name=page.name, domain=page.domain, compressed=compressed, nofollow=found.nofollow)
        context.table.put(links)


def forget_links(context: Context, page: WatchedPage) -> None:
    context.table.delete(PageLinks(name=page.name, domain=page.domain, compressed=b""))


def stored_links(context: Context, page: WatchedPage) -> FoundLinks | None:
    if (links := context.table.get(PageLinks, page.name)) is None:
        return None
    return FoundLinks(urls=zlib.decompress(links.compressed).decode().splitlines(), nofollow=links.nofollow)
