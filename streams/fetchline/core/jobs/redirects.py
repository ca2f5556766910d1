"""Tracks the redirects of a job's current attempt. Each hop is a call of its own, so that it can be paced."""

from fetchline.core.calls import Failed, Redirected
from fetchline.core.state.job_rows import Job
from fetchline.messages.reasons import Code
from fetchline.settings import Policy

MAX_CHAIN_CHARS = 128 * 1024


def follow_redirect(job: Job, redirect: Redirected, policy: Policy) -> Failed | None:
    """Adds the hop that redirected to the job's chain. Returns a failure if the attempt must end here."""
    job.redirect_chain += (job.url or "",)
    job.cookies = redirect.cookies
    job.redirect_time_s += redirect.took_s
    if sum(map(len, job.redirect_chain)) + len(redirect.url) > MAX_CHAIN_CHARS:
        return Failed(Code.REDIRECT, "the redirects' URLs are too long")
    if job.redirect_time_s >= policy.attempt_timeout_s:
        return Failed(Code.TIMEOUT, "the redirects used up attempt_timeout_s")
    return None


def set_next_hop(job: Job, url: str | None, hop_domain: str | None) -> None:
    """Points the job at its next hop. None stands for the job's own URL or domain."""
    job.hop_url, job.hop_domain = url, hop_domain


def clear_chain(job: Job) -> None:
    """Forgets the redirects and cookies of an attempt that has failed."""
    job.redirect_chain, job.cookies, job.redirect_time_s = (), (), 0
