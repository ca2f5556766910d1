"""Starts the call of a job that the scheduler has chosen, after a last check that the job may still run."""

from fetchline.core import reconciler
from fetchline.core.budgets import charges, waits
from fetchline.core.calls import Call, CallKind, CrawlRole
from fetchline.core.domains import robots
from fetchline.core.domains.queueing import rate_limit, set_crawl_delay
from fetchline.core.domains.robots_rules import compiled_rules
from fetchline.core.jobs import (
    attempts,
    dispatch,
    elapsed_budget,
    endings,
    lifecycle,
    rendering,
    versions,
    waiting,
)
from fetchline.core.jobs.blockers import job_blocker
from fetchline.core.jobs.context import JobContext
from fetchline.core.jobs.routing import check_provider
from fetchline.core.providers import provider_jobs
from fetchline.core.providers.polling import time_to_spare_s
from fetchline.core.state.domain_rows import Domain, Robots
from fetchline.core.state.job_rows import Job
from fetchline.messages.parsing import Refusal
from fetchline.messages.reasons import Code
from fetchline.messages.request import DIRECT
from fetchline.messages.urls import origin_of

STALE_HOP_S = 300


def start_poll(context: JobContext, job: Job) -> None:
    """Leases a poll, unless the job must be ended or held instead."""
    if _may_run(context, job) and not endings.end_if_out_of_polls(context, job):
        provider_jobs.record_poll(job)
        account = context.shared.accounts[job.provider]
        start_at = account.reserve_call(CallKind.POLL, context.partition, context.now, context.now)
        _lease_call(context, job, CallKind.POLL, start_at, 0)


def start_fetch_or_submit(context: JobContext, job: Job, domain: Domain) -> None:
    """Leases a fetch, a submit or a read of robots.txt, unless the job must be ended or held instead."""
    if not (_may_run(context, job) and _may_attempt(context, job)):
        return
    if _hop_is_stale(job, domain, context.now):
        _restart(context, job, domain)
        return
    policy = context.settings.policy_of(domain.name)
    kind = CallKind.FETCH if job.provider == DIRECT else CallKind.SUBMIT
    if kind is CallKind.FETCH and policy.robots:
        known = context.table.get(Robots, origin_of(job.url or ""))
        if known is None or known.agent != robots.agent_of(policy):
            kind = CallKind.ROBOTS
        elif not _robots_allow(context, known, job.url or ""):
            endings.reject(context, job, Code.ROBOTS, f"{known.name}/robots.txt disallows this URL")
            return
        else:
            set_crawl_delay(domain, known)
    if kind is CallKind.FETCH and rendering.skip_direct_fetch(context, job, domain):
        return
    if kind is CallKind.SUBMIT and not waits.may_submit(context, job):
        return
    assert job.route is not None
    context.breakers.record_start(domain, job)
    if job.route.retry and not job.probing:
        domain.budget.spend(context.now)
    if not job.history and (job.started_at is None or (job.hop_domain and kind is CallKind.FETCH)):
        domain.budget.earn(policy.retry_ratio)
    if not job.attempts and not job.history:
        # Time runs from the first attempt, however long ago the job read robots.txt or gave a lease back.
        elapsed_budget.reset(job)
    if kind is not CallKind.ROBOTS:
        attempts.start_attempt(job)
    start_at = context.domains.sites.reserve_start(domain.name, max(context.now, domain.pace.opens_at))
    if kind is CallKind.SUBMIT:
        provider_jobs.track(context, job, None)
        charges.reserve(context, job)
        account = context.shared.accounts[job.provider]
        start_at = account.reserve_call(kind, context.partition, start_at, context.now)
    _lease_call(context, job, kind, start_at, domain.pace.reserve(start_at, rate_limit(domain, policy)))


def _hop_is_stale(job: Job, domain: Domain, now: float) -> bool:
    """Whether the job has waited so long since a redirect that the site might now send it elsewhere."""
    if not job.redirect_chain or job.ready_at is None:
        return False
    # A probe that is redirected away and back has waited only for the time that its own absence set.
    is_probe = job.probing or (job.probing_own_domain and job.hop_domain is None)
    waited_for_breaker = job.ready_at < domain.breaker.probe_at <= now and not is_probe
    # Only once, or a job that always waits this long for its turn would never arrive.
    return waited_for_breaker or (now > job.ready_at + STALE_HOP_S and not job.restarted)


def _restart(context: JobContext, job: Job, domain: Domain) -> None:
    if domain.breaker.state != "closed":
        # The first job to come back is the probe. Without a pace, all would leave before it failed again.
        domain.pace.space_from(context.now, rate_limit(domain, context.settings.policy_of(domain.name)))
    waiting.stop_waiting(context, job)
    context.breakers.end_attempt(domain, job)
    attempts.restart_attempt(job)
    dispatch.queue_hop(context, job, None, None, None)


def _robots_allow(context: JobContext, known: Robots, url: str) -> bool:
    rules = compiled_rules(known.rules)
    context.robots_cost += rules.cost_of(url)
    return rules.allows(url)


def _may_run(context: JobContext, job: Job) -> bool:
    """Ends or holds a job that a lagging timer or sweep has not reached yet. Returns whether it may run."""
    reconciler.update_job(context, job)
    if cancel := context.cancels.covering(job):
        endings.cancel(context, job, cancel)
    elif job.deadline <= context.now:
        endings.exhaust(context, job, "deadline", "the deadline passed")
    else:
        return job.waits_for_slot or job_blocker(job) is None
    return False


def _may_attempt(context: JobContext, job: Job) -> bool:
    """Ends a job that is out of time or attempts, or that the settings no longer allow."""
    if job.history and elapsed_budget.time_left_s(context, job) <= 0:
        endings.exhaust(context, job, "elapsed", "max_elapsed_s ran out")
        return False
    if job.submit_in_doubt and not provider_jobs.may_resubmit(context, job):
        detail = "the provider may or may not have the job, and the settings allow no second submit"
        endings.reject(context, job, Code.SUBMIT_UNKNOWN, detail)
        return False
    if job.submitted_at and provider_jobs.has_side_effects(context, job):
        detail = "the job has been submitted once, and the settings now say that it may have side effects"
        endings.reject(context, job, job.history[-1].code, detail)
        return False
    try:
        check_provider(context.shared, job.request_to_send, job.provider, context.policy_of(job))
    except Refusal as refusal:
        detail = f"under the settings now in force, {refusal.detail}"
        endings.reject(context, job, refusal.code, detail)
        return False
    is_retry = bool(job.history) and not job.in_attempt
    return not (is_retry and endings.end_if_out_of_attempts(context, job))


def _lease_call(context: JobContext, job: Job, kind: CallKind, start_at: float, spacing_s: float) -> None:
    request, policy = job.request_to_send, context.policy_of(job)
    hop_policy = context.settings.policy_of(job.current_domain)
    tracked = versions.tracks_changes(job, policy)
    versions.attach_last_version(context, job, tracked=tracked)
    if job.started_at is None:
        elapsed_budget.start(job, context.domains.touch(job.current_domain), context.now)
    lifecycle.take_lease(context, job, kind)
    call = Call(
        kind=kind,
        request=request,
        domain=job.domain,
        url=job.url,
        hop_domain=job.current_domain,
        formats=policy.formats_for(request),
        track_changes=tracked,
        is_watched=job.round is not None,
        crawl_role=_crawl_role(job),
        timeout_s=policy.attempt_timeout_s - job.redirect_time_s,
        attempt=max(job.attempts, 1),
        trail=job.redirect_chain,
        cookies=job.cookies,
        validators=versions.validators_for(context, job) if kind is CallKind.FETCH else None,
        provider=job.provider,
        idempotency_key=provider_jobs.idempotency_key(job) if kind is CallKind.SUBMIT else "",
        provider_job_id=job.provider_job_id,
        captured=job.captured,
        time_to_spare_s=time_to_spare_s(context, job) if kind is CallKind.POLL else 0,
        job=job.name,
        token=job.token,
        start_at=start_at,
        spacing_s=spacing_s,
        max_in_flight=0 if kind is CallKind.POLL else hop_policy.max_in_flight,
    )
    context.batch.calls.append(call)


def _crawl_role(job: Job) -> CrawlRole | None:
    if job.parent is None:
        return None
    return "sitemap" if job.parent.is_sitemap else "seed" if job.parent.is_seed else "page"
