"""When a provider's job is polled next, and when it is given up."""

from fetchline.core.calls import ProviderTraits
from fetchline.core.context import Context
from fetchline.core.domains.pace import MAX_HOLD_S
from fetchline.core.jobs.backoff import backoff_s
from fetchline.core.jobs.lifecycle import Jobs, limit_of
from fetchline.core.jobs.states import Trigger
from fetchline.core.state.rows import Job

MIN_POLL_GAP_S = 0.1


def last_poll_at(job: Job) -> float:
    """Early enough for the poll's event and the call to fit before the deadline."""
    return job.deadline - min(max(0.1 * (job.deadline - job.created_at), 0.5), 5)


class Polling:
    def __init__(self, context: Context, jobs: Jobs) -> None:
        self._context = context
        self._jobs = jobs

    def poll_later(self, job: Job, hint_s: float | None = None, retry_after_s: float | None = None) -> None:
        context, jobs, now = self._context, self._jobs, self._context.now
        policy, traits = jobs.policy_of(job), context.shared.traits.get(job.provider)
        max_polls = limit_of("max_polls", policy, traits)
        site_job = job.request.crawl is not None
        if jobs.end_if_out_of_polls(job):
            return
        job.paused_time_s += min(retry_after_s or 0, MAX_HOLD_S)
        left_s = jobs.time_left_s(job)
        if left_s <= 0 and not site_job:
            jobs.exhaust(job, "elapsed", "max_elapsed_s ran out")
            return
        delay_s = self._delay_s(job, traits, hint_s, thrifty=job.polls_of_submit >= max_polls / 2)
        due_at = min(now + (delay_s if site_job else min(delay_s, left_s)), last_poll_at(job))
        too_late = due_at <= now and job.polls_of_submit > 0
        due_at = max(due_at, now + (retry_after_s or 0))
        if too_late or due_at >= job.deadline:
            jobs.exhaust(job, "deadline", "no further poll fits before the deadline")
            return
        asked_s = max(retry_after_s or 0, hint_s or 0)
        job.requested_wait_until = now + asked_s if asked_s else 0
        jobs.move(job, Trigger.AWAIT_PROVIDER)
        jobs.queue(job, due_at)

    def schedule(self, job: Job) -> tuple[float, float, int]:
        """The first delay, the cap and the step of the backoff before the job's next poll."""
        policy, traits = self._jobs.policy_of(job), self._context.shared.traits.get(job.provider)
        first_s = limit_of("first_poll_s", policy, traits)
        if job.request.render:
            first_s = max(first_s, policy.first_poll_render_s)
        return first_s, limit_of("poll_cap_s", policy, traits), job.polls_of_submit

    def _delay_s(
        self, job: Job, traits: ProviderTraits | None, hint_s: float | None, *, thrifty: bool
    ) -> float:
        """Hints and learnt times may hurry the schedule only while most of the polls are left."""
        context = self._context
        first_s, cap_s, step = self.schedule(job)
        scheduled_s = backoff_s(first_s, cap_s, step, context.rng)
        if hint_s is not None:
            return min(max(hint_s, scheduled_s if thrifty else MIN_POLL_GAP_S), MAX_HOLD_S)
        if traits and traits.adaptive_polling and not (thrifty or job.poll_failed or job.request.crawl):
            age_s = context.now - job.submitted_at
            times = context.shared.accounts[job.provider].completion_times
            if job.submitted_at and (next_age_s := times.next_poll_age(age_s, context.rng)) is not None:
                return min(max(next_age_s - age_s, MIN_POLL_GAP_S), cap_s)
        return scheduled_s
