"""Keeps the pages topic true to the site. Each page's row and its record are written in one transaction."""

from msgspec import structs

from fetchline.core.context import Context
from fetchline.core.jobs import reports, versions
from fetchline.core.jobs.outcomes import room_for_value
from fetchline.core.state.handoffs import JobReport
from fetchline.core.state.job_rows import Job, Version
from fetchline.core.state.partitioning import site_of
from fetchline.core.state.watch_rows import WatchedPage, WatchState
from fetchline.core.watches import removals, revisits, rounds
from fetchline.messages.identity import record_key
from fetchline.messages.outcome import Page
from fetchline.messages.reasons import Code
from fetchline.messages.records import Record
from fetchline.messages.stored import encode
from fetchline.messages.urls import host_of
from fetchline.messages.watch import PageRecord, page_key

GONE = 410
MISSES_UNTIL_GONE = 2


def record(
    context: Context, watch: WatchState, url: str | None, report: JobReport, depth: int = 0
) -> WatchedPage | None:
    """Applies a fetch of the page at this URL. Returns the page's row, if it has one.

    It also sets the outcome's `changed`, so call it before the outcome is published.
    """
    row, outcome = revisits.page_at(context, watch, url), report.outcome
    if outcome.reason is None and outcome.page and report.version:
        return _record_version(context, watch, url, report, outcome.page, report.version, depth)
    is_missing = outcome.reason is not None and outcome.reason.code in (Code.NOT_FOUND, Code.SOFT_404)
    if row and is_missing:
        misses = row.misses + 1
        is_gone = misses >= MISSES_UNTIL_GONE or (outcome.page is not None and outcome.page.status == GONE)
        removals.set_missing(context, row, misses, is_gone=row.is_gone or is_gone)
    elif row:
        removals.set_missing(context, row, 0, is_gone=row.is_gone)
    rounds.count(context, watch, "gone" if row and is_missing and row.is_gone else "failed")
    return row


def note_gone(context: Context, watch: WatchState, url: str | None) -> None:
    """Notes that the page at this URL redirects permanently to another."""
    if row := revisits.page_at(context, watch, url):
        removals.set_missing(context, row, 0, is_gone=True)
        rounds.count(context, watch, "gone")


def ask_for_whole_page(context: Context, watch: WatchState, url: str | None) -> None:
    """Makes the next round read the page, after a fetch that only recognised it when content was needed."""
    rounds.count(context, watch, "failed")
    if row := revisits.page_at(context, watch, url):
        row.version.validators, row.due_at = None, 0
        context.table.put(row)


def _record_version(
    context: Context,
    watch: WatchState,
    url: str | None,
    report: JobReport,
    page: Page,
    version: Version,
    depth: int,
) -> WatchedPage | None:
    job, row, definition = report.job, revisits.page_at(context, watch, url), watch.definition
    assert definition is not None
    last = row.version if row else None
    comparison = versions.comparison_for(job.request, context.policy_of(job), in_watch=True)
    versions.compare(page, last, version, comparison)
    if last and last.rules_digest != version.rules_digest:
        # The record must have what the watch asks for now, whatever it compares.
        page.changed = page.changed or last.format_digests != version.format_digests or bool(page.changes)
    if last and last.tenant_meta_digest != version.tenant_meta_digest:
        page.changed = True
    if page.changed:
        if report.is_last_version:
            ask_for_whole_page(context, watch, url)
            return row
        key = row.record_key if row else _record_key(context, watch, job, url) if url else page.record_key
        if not _publish(context, watch, url, report, page, key, row):
            rounds.count(context, watch, "failed")
            return row
        row = row or _add_page(context, watch, url, key, version)
    assert row is not None
    rounds.count(context, watch, "unchanged" if not page.changed else "changed" if last else "new")
    row.version, row.depth = version, depth
    revisits.plan_next_visit(row, definition, context.now, changed=bool(last and page.changed))
    removals.set_missing(context, row, 0, is_gone=False)
    return row


def _publish(
    context: Context,
    watch: WatchState,
    url: str | None,
    report: JobReport,
    page: Page,
    key: str,
    row: WatchedPage | None,
) -> bool:
    """Sends the page's record and returns True, or rejects the page if it is too large for the topic."""
    request, topic = report.job.request, context.names.pages
    record = PageRecord(
        v=1,
        watch=watch.watch,
        tenant=request.tenant,
        url=url,
        change="changed" if row else "new",
        meta=request.meta,
        page=structs.replace(page, record_key=key),
    )
    kafka_key, value = page_key(watch.watch, key).encode(), encode(record)
    if len(value) > (room := room_for_value(context, topic, kafka_key, ())):
        detail = f"the page has {len(value)} bytes, and {topic} has room for {max(room, 0)}"
        reports.reject(report, Code.OUTCOME_TOO_LARGE, detail)
        return False
    context.batch.send(Record(topic, None, kafka_key, value, (), context.now))
    context.batch.page_changes[record.change] += 1
    return True


def _record_key(context: Context, watch: WatchState, job: Job, url: str) -> str:
    """The key of a new page. One that has moved to another site is keyed under the watch's own domain.

    If the watch is then pointed at that site, one partition removes the old pages while another writes the
    new ones. Nothing orders the two, so they must not share a key.
    """
    is_own = site_of(host_of(url)) == site_of(watch.domain)
    return record_key(context.settings.source_of(job.domain) if is_own else watch.domain, url)


def _add_page(
    context: Context, watch: WatchState, url: str | None, key: str, version: Version
) -> WatchedPage:
    watch.pages += 1
    name, mirror = revisits.page_name(watch, url), removals.count_new_page(context, watch)
    return WatchedPage(
        name=name, domain=watch.domain, url=url, record_key=key, mirror=mirror, version=version
    )
