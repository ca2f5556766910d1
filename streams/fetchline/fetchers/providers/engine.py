"""Runs a description: a submit, a poll with its reads, or a cancel."""

from fetchline.core.calls import Failed, Response, Running, SitePages
from fetchline.fetchers.providers import site
from fetchline.fetchers.providers.description import DONE, RUNNING, Phase, Rule, Site, first_rule
from fetchline.fetchers.providers.exchange import Exchange, Stop
from fetchline.fetchers.providers.replies import as_id, as_number, select
from fetchline.fetchers.providers.results import read_result
from fetchline.fetchers.providers.selectors import Scope, as_text
from fetchline.messages.reasons import ACCOUNT_REFUSALS, Code

Answer = Response | Running | SitePages | Failed

# The job finished within its submit, so its id may be one that the provider does not keep.
_ANSWERED_AT_ONCE = "$sync"
_MAX_CAPTURED_CHARS = 4096
POLL_AGAIN = frozenset({Code.UNAVAILABLE, Code.BAD_REPLY, Code.PROVIDER_RATE_LIMITED})


async def submit(exchange: Exchange) -> Answer:
    description, site_job = exchange.description, _site_job(exchange)
    exchange.job_id = None
    exchange.captured.clear()
    try:
        scope = await exchange.ask("submit", (site_job or description).submit, exchange.scope)
    except Stop as stop:
        return stop.result
    exchange.job_id = exchange.scope["id"] = scope["id"] = as_id(description.job.id(scope))
    rule = _read_state(exchange, "submit", scope)
    if rule is not None and rule.then != DONE:
        return _after_paying(exchange, exchange.verdict(rule, scope, _ending(scope)))
    if rule is None or site_job or description.result.request:
        return exchange.running()
    if description.result.item and description.result.item(scope) is None:
        return exchange.running()
    try:
        return await read_result(exchange, scope)
    except Stop as stop:
        exchange.remember_reads()
        if exchange.tokens:
            exchange.captured[_ANSWERED_AT_ONCE] = True
        return _after_paying(exchange, stop.result)


def _after_paying(exchange: Exchange, result: Running | Failed) -> Running | Failed:
    """The job exists, so nothing that went wrong since may read as "submit it again"."""
    if isinstance(result, Running) or result.code not in POLL_AGAIN | ACCOUNT_REFUSALS:
        return result
    if exchange.job_id is not None:
        return exchange.running(result.retry_after_s)
    if result.code in POLL_AGAIN:
        result.code = Code.BAD_REPLY
    return result


async def poll(exchange: Exchange) -> Answer:
    try:
        return await _poll(exchange)
    except Stop as stop:
        result = stop.result
    if isinstance(result, Running) or result.code in POLL_AGAIN:
        exchange.remember_reads()
    elif result.code is Code.JOB_LOST and exchange.captured.get(_ANSWERED_AT_ONCE):
        result.code = Code.UNFINISHED
        result.detail += "; the job ran within its submit, but its output could not be read then"
    return result


async def _poll(exchange: Exchange) -> Answer:
    site_job = _site_job(exchange)
    if site_job and site.PROGRESS in exchange.captured:
        return await site.read_pages(exchange, site_job)
    scope = await exchange.ask("poll", (site_job or exchange.description).poll, exchange.scope)
    rule = _read_state(exchange, "poll", scope)
    if rule is None:
        return _unknown_state(exchange, scope)
    verdict = None if rule.then == DONE else exchange.verdict(rule, scope, _ending(scope))
    if site_job and (verdict is None or (isinstance(verdict, Failed) and verdict.code is Code.JOB_FAILED)):
        site.begin(exchange, site_job, scope, verdict)
        return await site.read_pages(exchange, site_job)
    return verdict or await read_result(exchange, scope)


async def cancel(exchange: Exchange) -> Failed | None:
    """Returns the failure, if the job may still be running and costing money."""
    route = (_site_job(exchange) or exchange.description).cancel
    if route is not None and exchange.job_id is not None:
        try:
            await exchange.ask("cancel", route, exchange.scope)
        except Stop as stop:
            if isinstance(stop.result, Failed) and stop.result.code is not Code.JOB_LOST:
                return stop.result
    return None


def _site_job(exchange: Exchange) -> Site | None:
    return exchange.description.site if exchange.call.request.crawl else None


def _read_state(exchange: Exchange, phase: Phase, scope: Scope) -> Rule | None:
    """Takes what the reply says of the job, and finds the rule for it."""
    job = exchange.description.job
    scope["state"] = job.state(scope)
    exchange.cost = as_number(select(job.cost, scope))
    for name, selector in job.capture.items():
        value = selector(scope)
        if value is not None and len(as_text(value)) <= _MAX_CAPTURED_CHARS:
            exchange.captured[name] = value
    if exchange.description.result.reference:
        exchange.note_tokens(scope | {"item": select(exchange.description.result.item, scope)})
    return first_rule((_site_job(exchange) or job).rules, phase, scope)


def _unknown_state(exchange: Exchange, scope: Scope) -> Running | Failed:
    if scope["state"] is None:
        return exchange.failed(Code.BAD_REPLY, exchange.explain("the poll's reply has no state", scope))
    policy = exchange.description.job.unknown_state
    if policy == RUNNING:
        return exchange.running(exchange.wait_s(scope))
    return exchange.failed(Code(policy), f"the job has the unknown state {as_text(scope['state'])}")


def _ending(scope: Scope) -> str:
    return f"the job's state is {as_text(scope['state'])}" if scope["state"] else "the job was refused"
