"""Ends jobs. Every job ends in `end`, which publishes its one outcome."""

from fetchline.core.calls import CallKind, FoundLinks
from fetchline.core.jobs import lifecycle, reports, routing
from fetchline.core.jobs.context import JobContext
from fetchline.core.jobs.outcomes import outcome_of, publish_outcome
from fetchline.core.jobs.states import TRANSITIONS, State, Trigger
from fetchline.core.providers import provider_jobs
from fetchline.core.state.command_rows import StoredCommand
from fetchline.core.state.crawl_rows import CrawlState
from fetchline.core.state.handoffs import Ending, JobMessage, JobReport
from fetchline.core.state.job_rows import Job, Marker, Version
from fetchline.messages.outcome import Budget, CrawlCounts, Page, Reason
from fetchline.messages.reasons import COUNTED_BY_BREAKER, Code
from fetchline.messages.request import DIRECT

_STOPPED_CRAWL_CHECK_S = 3600


def end(
    context: JobContext,
    job: Job,
    page: Page | None,
    reason: Reason | None = None,
    *,
    version: Version | None = None,
    found: FoundLinks | None = None,
    is_last_version: bool = False,
    crawl_counts: CrawlCounts | None = None,
    blame_site: bool = False,
) -> None:
    """Ends the job, which is accepted if there is no reason.

    `blame_site` marks a failure that a breaker counts.
    A crawl's parent is only told to stop, because its outcome must come after its children's.
    """
    if job.state is State.CRAWLING and job.crawl_name:
        _stop_crawl(context, job, job.crawl_name, reason)
        return
    trigger = Trigger.ACCEPT if reason is None else Trigger.EXHAUST if reason.exhausted else Trigger.REJECT
    assert (job.state, trigger) in TRANSITIONS, f"a {job.state} job cannot take {trigger.name}"
    if job.call is not None:
        context.batch.aborts.append(job.token)
        lifecycle.release_lease(context, job)
    provider_jobs.abandon(context, job)
    lifecycle.leave(context, job)
    outcome = outcome_of(context, job, page, reason)
    outcome.crawl = crawl_counts or outcome.crawl
    ending = Ending(job=job.name, domain=job.domain, origin=job.origin, probing=job.probing_own_domain)
    ending.can_repeat = not (job.parent or job.round)
    ending.is_page = not (crawl_counts or (job.parent and job.parent.is_sitemap))
    if not ending.can_repeat:
        report = JobReport(
            job=job, outcome=outcome, version=version, found=found, is_last_version=is_last_version
        )
        reports.send(context, report)
    else:
        publish_outcome(context, outcome, job.headers, job.request)
    if outcome.reason is None:
        ending.accepted_at = context.now
        # A crawl or a watch stores the version itself, once it has published the page.
        ending.version = version if ending.can_repeat else None
    elif job.version and not job.round and outcome.reason.code in (Code.NOT_FOUND, Code.SOFT_404):
        ending.lost_version = job.version.name
    ending.reason = outcome.reason.code if outcome.reason else None
    ending.redirected = job.hop_domain is not None
    # A redirect to a block page on another domain, such as a sign-on page, is a refusal by the first domain.
    if reason and blame_site and reason.code.boundary == "content" and reason.code in COUNTED_BY_BREAKER:
        ending.code, ending.detail, ending.counted = reason.code, reason.detail, job.counted_by_breaker
    if context.owns(job.domain):
        record_ending(context, ending)
    else:
        context.send_to(job.domain, JobMessage(ending=ending))


def _stop_crawl(context: JobContext, job: Job, name: str, reason: Reason | None) -> None:
    crawl = context.table.require(CrawlState, name)
    crawl.stop_reason = crawl.stop_reason or reason
    crawl.work_at = crawl.work_at or context.next_turn()
    context.table.put(crawl)
    routing.extend_deadline(job, context.now + _STOPPED_CRAWL_CHECK_S)
    context.table.put(job)


def reject(
    context: JobContext,
    job: Job,
    code: Code,
    detail: str,
    *,
    blame_site: bool = False,
    found: FoundLinks | None = None,
) -> None:
    """Ends a job that a retry cannot help."""
    end(context, job, job.last_page, Reason.of(code, detail), blame_site=blame_site, found=found)


def cancel(context: JobContext, job: Job, stored: StoredCommand) -> None:
    """Ends a job that an operator's cancel covers."""
    command = stored.command
    detail = f"cancelled by {command.by or 'an operator'}" + (f": {command.note}" if command.note else "")
    reject(context, job, Code.CANCELLED, detail)
    context.cancels.count_cancelled(stored, job)


def exhaust(context: JobContext, job: Job, budget: Budget, detail: str, *, blame_site: bool = False) -> None:
    """Ends a job that is at a limit. The reason is its last failure, or else what it was waiting for."""
    domain = context.domains.touch(job.current_domain)
    breaker = domain.breaker
    polling = job.provider_job_id is not None and job.at_provider
    if job.hold:
        detail += f" while the provider {job.provider!r} was missing from the settings"
    if polling and (job.hold or not job.poll_failed):
        progress = "not collected" if job.hold else "still running"
        reason = Reason.of(Code.UNFINISHED, f"{progress} after {job.polls} polls; {detail}", budget)
    elif job.waits_for_credit_since is not None:
        detail = f"{detail} while the job waited for credit from the budget of {job.provider}"
        reason = Reason.of(Code.BUDGET, detail, budget, Code.SUBMIT_UNKNOWN if job.submit_in_doubt else None)
    elif domain.egress_fault and job.provider == DIRECT:
        reason = Reason.of(Code.EGRESS, f"{domain.egress_fault}; {detail}", budget)
    elif job.history:
        last = job.history[-1]
        reason = Reason.of(last.code, f"{last.detail}; {detail}", budget)
    elif breaker.blocks(job.request.render) and job.call is None and not job.hold:
        detail = f"{detail} while the breaker of {job.current_domain} was open: {breaker.detail}"
        reason = Reason.of(Code.BREAKER_OPEN, detail, budget, breaker.code)
    else:
        cause = Code.SUBMIT_UNKNOWN if job.call is CallKind.SUBMIT or job.submit_in_doubt else None
        reason = Reason.of(Code.DEADLINE, detail + (" during the call" if job.call else ""), budget, cause)
    end(context, job, job.last_page, reason, blame_site=blame_site)


def end_if_out_of_attempts(context: JobContext, job: Job, *, blame_site: bool = False) -> bool:
    """Ends the job if it has used `max_attempts`, and returns whether it did."""
    spent = max(job.attempts, 1) >= context.policy_of(job).max_attempts
    if spent:
        tried = f"gave up after {job.attempts} attempt{'' if job.attempts == 1 else 's'}"
        exhaust(context, job, "attempts", tried, blame_site=blame_site)
    return spent


def end_if_out_of_polls(context: JobContext, job: Job) -> bool:
    """Ends the job if it has used `max_polls`, and returns whether it did. A site job has no such limit."""
    max_polls = context.limit_of("max_polls", job)
    spent = job.polls_of_submit >= max_polls and job.request.crawl is None
    if spent:
        exhaust(context, job, "polls", f"the limit is {max_polls:g} polls")
    return spent


def record_ending(context: JobContext, ending: Ending) -> None:
    """Updates the repeat marker, the page's version and the domain, on the job's original partition."""
    remember_s = context.settings.worker.remember_s
    marker = Marker(
        name=ending.job, domain=ending.domain, origin=ending.origin, accepted_at=ending.accepted_at
    )
    if ending.accepted_at is None or not (remember_s and ending.can_repeat):
        context.table.delete(marker)
    else:
        marker.expires_at = ending.accepted_at + remember_s
        context.table.put(marker)
    if ending.version:
        context.table.put(ending.version)
    elif ending.lost_version:
        context.table.delete(Version(name=ending.lost_version, url_digest=""))
    context.breakers.record_ending(context.domains.touch(ending.domain), ending)
