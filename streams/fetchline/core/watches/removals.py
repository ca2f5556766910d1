"""Removes the pages that are gone, unless so many go at once that the site is more likely to be broken."""

from collections.abc import Iterator

from fetchline.core.context import Context
from fetchline.core.state import queues
from fetchline.core.state.partitioning import site_of
from fetchline.core.state.queues import digest
from fetchline.core.state.watch_rows import Mirror, WatchedPage, WatchState
from fetchline.core.watches import revisits
from fetchline.messages.records import Record
from fetchline.messages.watch import URL_HEADER, is_named_by, page_key

MIN_MASS_REMOVAL = 10
# So many missing pages can be a sample of a broken site, if their round visited only a few others.
MIN_SUSPICIOUS = 3
ROWS_PER_STEP = 500
_MAX_HELD_MIRRORS = 100_000


def count_new_page(context: Context, watch: WatchState) -> str:
    """Counts a page into the watch's mirror, and returns that mirror's name."""
    blank = _blank_mirror(watch)
    mirror = context.table.get(Mirror, blank.name) or blank
    mirror.pages += 1
    context.table.put(mirror)
    return mirror.name


def set_missing(context: Context, page: WatchedPage, misses: int, *, is_gone: bool) -> None:
    """Saves the page with these findings, and keeps its mirror's counts in step."""
    if (page.misses, page.is_gone) != (misses, is_gone):
        mirror = context.table.require(Mirror, page.mirror)
        mirror.missing += (is_gone or misses > 0) - page.is_missing
        mirror.gone += is_gone - page.is_gone
        mirror.approved = min(mirror.approved, mirror.gone)
        page.misses, page.is_gone = misses, is_gone
        context.table.put(mirror)
    if page.is_missing:
        page.due_at = 0
    context.table.put(page)


def decide(context: Context, watch: WatchState) -> None:
    """At the end of a round, approves the removals or holds them. The caller saves the watch."""
    mirror, definition = context.table.get(Mirror, _blank_mirror(watch).name), watch.definition
    if mirror is None or definition is None:
        return
    ratio = context.settings.policy_of(mirror.domain).max_gone_ratio
    if context.now > mirror.removed_until:
        mirror.removed = 0
    # The pages that have been missing once count too, since they are the next to go.
    going = mirror.missing - mirror.approved + mirror.removed
    pages = mirror.pages - mirror.approved + mirror.removed
    undecided, skipped = mirror.gone - mirror.approved, watch.counts.skipped
    if undecided and going >= MIN_MASS_REMOVAL and going > ratio * pages:
        detail = (
            f"{going} of {pages} pages are gone, and stay until `fetchline resume --watch {mirror.watch}`"
        )
        _set_held(context, mirror, True, detail)
    elif skipped and going >= MIN_SUSPICIOUS and going > ratio * (pages - skipped):
        watch.all_due_at = context.now  # the next round visits every page, and decides
    else:
        _set_held(context, mirror, False, "most of the pages are back")
        if undecided and mirror.is_list:
            if not mirror.removed:
                mirror.removed_until = context.now + (definition.max_every_s or definition.every_s)
            mirror.removed += undecided
        mirror.approved = mirror.gone
    context.table.put(mirror)


def release(context: Context, name: str) -> int:
    """Lets through the held removals of a watch or a list. Returns how many there are on this partition."""
    count = 0
    for item in context.index.head(queues.HELD, _MAX_HELD_MIRRORS):
        mirror = context.table.require(Mirror, item.decode())
        if is_named_by(mirror.watch, name):
            _set_held(context, mirror, False, "an operator let the removals through")
            count += mirror.gone - mirror.approved
            mirror.approved, mirror.removed = mirror.gone, 0
            context.table.put(mirror)
    return count


def continue_removing(context: Context) -> Iterator[None]:
    """Removes the next pages that may go, and yields after each."""
    for _ in range(ROWS_PER_STEP):
        if (name := context.index.first(queues.REMOVING)) is None:
            return
        mirror = context.table.require(Mirror, name.decode())
        item = context.index.first(queues.gone_pages(mirror.name))
        assert item is not None, "more removals are approved than pages are gone"
        mirror.approved -= 1
        remove(context, context.table.require(WatchedPage, item.decode()))
        yield


def remove(context: Context, page: WatchedPage) -> None:
    """Writes the page's tombstone, and forgets the page."""
    table = context.table
    watch = table.require(WatchState, page.name.partition("/")[0])
    headers = ((URL_HEADER, page.url.encode()),) if page.url else ()
    key = page_key(watch.watch, page.record_key).encode()
    context.batch.send(Record(context.names.pages, None, key, None, headers, context.now))
    context.batch.page_changes["gone"] += 1
    set_missing(context, page, 0, is_gone=False)
    table.delete(page)
    revisits.forget_links(context, page)
    watch.pages -= 1
    if watch.definition is None and not watch.pages:
        watch.wake_at = context.now  # to be forgotten
    table.put(watch)
    mirror = table.require(Mirror, page.mirror)
    mirror.pages -= 1
    if not mirror.gone:
        _set_held(context, mirror, False, "the pages have been removed")
    if mirror.pages:
        table.put(mirror)
    else:
        table.delete(mirror)


def _blank_mirror(watch: WatchState) -> Mirror:
    """An empty mirror for the watch. Watches of single pages in one list, and on one site, share one."""
    is_crawl = watch.definition is not None and watch.definition.crawl is not None
    name = watch.watch if is_crawl else watch.watch.partition("/")[0]
    return Mirror(
        name=digest(name, site_of(watch.domain), is_crawl),
        watch=name,
        domain=watch.domain,
        is_list=not is_crawl,
    )


def _set_held(context: Context, mirror: Mirror, is_held: bool, detail: str) -> None:
    if mirror.is_held != is_held:
        mirror.is_held = is_held
        alerts, settings = context.table.progress.alerts, context.settings
        alerts["mass_removal"] = alerts.get("mass_removal", 0) + (1 if is_held else -1)
        fields = {"watch": mirror.watch, "source": settings.source_of(mirror.domain), "count": mirror.gone}
        owner = settings.policy_of(mirror.domain).owner or "operator"
        context.alert("mass_removal", mirror.domain, detail, firing=is_held, owner=owner, **fields)
