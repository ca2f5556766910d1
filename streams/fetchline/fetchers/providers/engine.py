"""The three calls that the core makes to a provider: submit, poll and cancel."""

import time

from fetchline.core.calls import Failed, Response, Running, SitePages
from fetchline.fetchers.providers import site_jobs
from fetchline.fetchers.providers.context import CallContext, CallEnded
from fetchline.fetchers.providers.description import DONE, RUNNING, Phase, ReplyRule, SiteSection, first_rule
from fetchline.fetchers.providers.replies import as_id, as_number, select
from fetchline.fetchers.providers.results import read_result
from fetchline.fetchers.providers.selectors import Scope
from fetchline.fetchers.providers.templates import as_text
from fetchline.fetchers.retry_after import parse_http_date
from fetchline.messages.reasons import ACCOUNT_REFUSALS, PROVIDER_BUSY, Code

CallResult = Response | Running | SitePages | Failed

# This captured value marks a job that finished within its submit. The provider may not keep such a job.
_FINISHED_IN_SUBMIT = "$sync"
# This one marks a job whose result has been put off once, for its cost to become final.
_AWAITED_COST = "$settled"
_MAX_CAPTURED_CHARS = 4096
RETRYABLE_POLL_FAILURES = PROVIDER_BUSY | {Code.BAD_REPLY}


async def submit(context: CallContext) -> CallResult:
    """Submits the job. If the provider finishes it at once, this also reads the result."""
    description, site_job = context.description, _site_job(context)
    context.job_id = None
    context.captured.clear()
    try:
        scope = await context.request_json("submit", (site_job or description).submit, context.scope)
    except CallEnded as ended:
        return ended.result
    context.job_id = context.scope["id"] = scope["id"] = as_id(description.job.id(scope))
    rule = _read_state(context, "submit", scope)
    if rule is not None and rule.then != DONE:
        return _without_resubmit(context, context.apply_rule(rule, scope, _describe_state(scope)))
    if rule is None or site_job or description.result.request:
        return context.running()
    if description.result.item and description.result.item(scope) is None:
        return context.running()
    try:
        return await read_result(context, scope)
    except CallEnded as ended:
        context.cache_reads()
        if context.tokens():
            context.captured[_FINISHED_IN_SUBMIT] = True
        return _without_resubmit(context, ended.result)


def _without_resubmit(context: CallContext, result: Running | Failed) -> Running | Failed:
    """Changes a failure after an accepted submit so that the core does not submit, and pay, again."""
    if isinstance(result, Running) or result.code not in RETRYABLE_POLL_FAILURES | ACCOUNT_REFUSALS:
        return result
    if context.job_id is not None:
        return context.running(result.retry_after_s)
    if result.code in RETRYABLE_POLL_FAILURES:
        result.code = Code.BAD_REPLY
    return result


async def poll(context: CallContext) -> CallResult:
    """Asks for the job's state, and reads the result if the job is done."""
    try:
        return await _poll(context)
    except CallEnded as ended:
        result = ended.result
    if isinstance(result, Running) or result.code in RETRYABLE_POLL_FAILURES:
        context.cache_reads()
    elif result.code is Code.JOB_LOST and context.captured.get(_FINISHED_IN_SUBMIT):
        result.code = Code.UNFINISHED
        result.detail += "; the job ran within its submit, but its output could not be read then"
    return result


async def _poll(context: CallContext) -> CallResult:
    site_job = _site_job(context)
    if site_job and site_jobs.PROGRESS_KEY in context.captured:
        return await site_jobs.read_pages(context, site_job)
    scope = await context.request_json("poll", (site_job or context.description).poll, context.scope)
    rule = _read_state(context, "poll", scope)
    if rule is None:
        return _unknown_state(context, scope)
    if rule.then != RUNNING and (wait_s := _wait_for_final_cost_s(context, scope)):
        if wait_s <= context.call.time_to_spare_s:
            context.captured[_AWAITED_COST] = True
            return context.running(wait_s)
        # Waiting could lose the result. Without a final cost, a budget counts the job as `job_cost`.
        context.cost = None
    rule_result = None if rule.then == DONE else context.apply_rule(rule, scope, _describe_state(scope))
    if site_job and (
        rule_result is None or (isinstance(rule_result, Failed) and rule_result.code is Code.JOB_FAILED)
    ):
        site_jobs.start_reading(context, site_job, scope, rule_result)
        return await site_jobs.read_pages(context, site_job)
    return rule_result or await read_result(context, scope)


def _wait_for_final_cost_s(context: CallContext, scope: Scope) -> float:
    """How long to wait until an ended job's cost is final."""
    job = context.description.job
    if not job.cost_settles_s or _AWAITED_COST in context.captured:
        return 0
    # The reply's own date cancels out the difference between the provider's clock and ours.
    now = parse_http_date(scope["headers"].get("date", "")) or time.time()
    ended_at = min(parse_http_date(as_text(select(job.ended_at, scope))) or now, now)
    return max(0, ended_at + job.cost_settles_s - now)


async def cancel(context: CallContext) -> Failed | None:
    """Asks the provider to stop the job. Returns the failure if the job may still be running."""
    route = (_site_job(context) or context.description).cancel
    if route is not None and context.job_id is not None:
        try:
            await context.request_json("cancel", route, context.scope)
        except CallEnded as ended:
            if isinstance(ended.result, Failed) and ended.result.code is not Code.JOB_LOST:
                return ended.result
    return None


def _site_job(context: CallContext) -> SiteSection | None:
    return context.description.site if context.call.request.crawl else None


def _read_state(context: CallContext, phase: Phase, scope: Scope) -> ReplyRule | None:
    """Records the job's state, cost and captured values from a reply, and returns its rule."""
    job = context.description.job
    scope["state"] = job.state(scope)
    context.cost = as_number(select(job.cost, scope))
    for name, selector in job.capture.items():
        value = selector(scope)
        if value is not None and len(as_text(value)) <= _MAX_CAPTURED_CHARS:
            context.captured[name] = value
    if context.description.result.reference:
        context.item_scopes.append(scope | {"item": select(context.description.result.item, scope)})
    return first_rule((_site_job(context) or job).rules, phase, scope)


def _unknown_state(context: CallContext, scope: Scope) -> Running | Failed:
    """Builds the result for a poll whose state no rule covers."""
    if scope["state"] is None:
        return context.failed(Code.BAD_REPLY, context.with_message("the poll's reply has no state", scope))
    then = context.description.job.unknown_state
    if then == RUNNING:
        return context.running(context.requested_wait_s(scope))
    return context.failed(Code(then), f"the job has the unknown state {as_text(scope['state'])}")


def _describe_state(scope: Scope) -> str:
    return f"the job's state is {as_text(scope['state'])}" if scope["state"] else "the job was refused"
