"""Applies the records of the watches topic. Every ledger reads them all, and keeps its own sites'."""

from fetchline.core import refusals
from fetchline.core.context import Context
from fetchline.core.crawls import scope
from fetchline.core.jobs import endings, routing
from fetchline.core.jobs.context import JobContext
from fetchline.core.jobs.guard import JobGuard
from fetchline.core.state.job_rows import Job
from fetchline.core.state.partitioning import site_of
from fetchline.core.state.watch_rows import RoundPhase, WatchState, watch_row_name
from fetchline.core.step import Received
from fetchline.core.watches import rounds
from fetchline.messages.identity import web_url
from fetchline.messages.parsing import Refusal, parse_watch
from fetchline.messages.reasons import Code
from fetchline.messages.stored import encode
from fetchline.messages.watch import CONFIRM_HEADER, PURGE_HEADER, Watch


def receive(context: JobContext, record: Received) -> None:
    """Declares, replaces or stops a watch. An invalid record changes nothing."""
    _apply(context, record)
    if context.partition == 0 and any(header == CONFIRM_HEADER for header, _ in record.headers):
        context.event("watch_read", None, origin=record.origin)


def _apply(context: JobContext, record: Received) -> None:
    name, definition = "", None
    try:
        name, definition = parse_watch(record.key, record.value)
        domain = _domain_of(context, name, definition) if definition else None
    except Refusal as refusal:
        may_differ = definition is not None and _concerns_partition(context, name, definition)
        _refuse(context, record, refusal.detail, may_differ=may_differ)
        return
    except Exception as error:
        context.batch.request_faults.append((record.origin, error))
        detail = f"reading it raised {type(error).__name__}; the worker's log has the traceback"
        _refuse(context, record, detail, may_differ=True)
        return
    watch = context.table.get(WatchState, watch_row_name(name))
    if watch and definition and domain:
        watch.is_purging |= _leaves_its_pages(watch, definition, domain)
    elif watch:
        watch.is_purging |= any(header == PURGE_HEADER for header, _ in record.headers)
    if definition and domain and context.owns(domain):
        watch = watch or WatchState(name=watch_row_name(name), watch=name, domain=domain)
        if site_of(watch.domain) != site_of(domain):
            watch.former_domain = watch.former_domain or watch.domain
        watch.domain = domain
        _redefine(context, watch, definition)
    elif watch:  # it is stopped, or has moved to another partition's site
        _redefine(context, watch, None)
    else:
        return
    rounds.schedule(context, watch)


def _refuse(context: Context, record: Received, detail: str, *, may_differ: bool) -> None:
    shown = record.key[:200].decode(errors="replace") if record.key else None
    refusals.refuse(context, record, detail, may_differ=may_differ, watch=shown)


def _concerns_partition(context: Context, name: str, definition: Watch) -> bool:
    """Whether this partition has the watch, or would get it under settings that allow it."""
    if definition.url is None and definition.provider is None:
        return True  # its partition depends on `defaults.provider`
    domain = routing.domain_of(definition, context.settings.defaults)
    return bool((domain and context.owns(domain)) or context.table.get(WatchState, watch_row_name(name)))


def _domain_of(context: Context, name: str, definition: Watch) -> str:
    """Checks that the settings allow the watch's request, and returns its domain. Raises Refusal."""
    rounds.check_definition(context.shared, name, definition)
    domain = routing.domain_of(definition, context.settings.defaults)
    assert domain is not None
    return domain


def _redefine(context: JobContext, watch: WatchState, definition: Watch | None) -> None:
    """Gives the watch a new definition, or none. It keeps its pages, and a new request runs at once."""
    earlier, now = watch.definition, context.now
    if encode(earlier) == encode(definition):
        return
    context.table.progress.watches += (definition is not None) - (earlier is not None)
    watch.definition, watch.all_due_at = definition, now
    if earlier and definition and encode(earlier.as_request()) == encode(definition.as_request()):
        if watch.phase is RoundPhase.IDLE and watch.round and watch.due_at > now:
            watch.due_at = watch.round.requested_at + definition.every_s
        return
    if definition and (seed_url := _seed_of(definition)) != watch.seed_url:
        watch.seed_url, watch.scope_url, watch.seed_is_sitemap = seed_url, None, False
    rounds.set_behind(context, watch, False)
    watch.due_at, watch.is_abandoned = now, watch.phase is not RoundPhase.IDLE
    if watch.job and (job := context.table.get(Job, watch.job)) and job.call is None:
        with JobGuard(job):
            endings.reject(context, job, Code.CANCELLED, "its watch was stopped or replaced")


def _leaves_its_pages(watch: WatchState, definition: Watch, domain: str) -> bool:
    """Whether the new definition names none of the watch's pages, which therefore leave the topic."""
    was_crawl = watch.page is None
    changes_kind = bool(watch.pages or watch.page) and was_crawl != (definition.crawl is not None)
    if changes_kind or site_of(watch.domain) != site_of(domain):
        return True
    seed, earlier = _seed_of(definition), [url for url in (watch.seed_url, watch.scope_url) if url]
    crawl = definition.crawl
    return bool(crawl and seed and earlier and not any(scope.overlap(seed, url, crawl) for url in earlier))


def _seed_of(definition: Watch) -> str | None:
    return web_url(definition.url) if definition.crawl else None
