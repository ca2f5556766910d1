"""Brings a partition's rows in line with the settings in force.

The progress row holds a digest of the settings that the rows follow. When it differs, a sweep visits every
domain and then every job, a bounded number in each step. Until the sweep ends, a row is also updated just
before it is used, so no decision waits for the sweep. Updating a row twice changes nothing.
"""

from fetchline.core.active_commands import ActiveCommands
from fetchline.core.context import Context
from fetchline.core.domains.queueing import Domains
from fetchline.core.jobs.backoff import backoff_s, longest_backoff_s
from fetchline.core.jobs.lifecycle import Jobs
from fetchline.core.jobs.states import State
from fetchline.core.providers.polling import Polling, last_poll_at
from fetchline.core.state.rows import Domain, Job, Sweep

SWEEP_ROWS = 500
MAX_SWEEP_BYTES = 2 * 1024 * 1024
# A timer is not moved by less than this, so that rounding does not rewrite a row.
_TIMER_SLACK_S = 1


class Reconciler:
    def __init__(
        self,
        context: Context,
        jobs: Jobs,
        domains: Domains,
        active_commands: ActiveCommands,
        polling: Polling,
    ) -> None:
        self._context = context
        self._jobs = jobs
        self._domains = domains
        self._active_commands = active_commands
        self._polling = polling
        self._progress = context.table.progress

    @property
    def busy(self) -> bool:
        return self._progress.sweep is not None

    def notice_settings(self) -> None:
        """Starts a sweep if the rows follow other settings. Call it before the step uses any row."""
        progress, digest = self._progress, self._context.shared.settings_digest
        if progress.settings != digest:
            progress.settings, progress.sweep = digest, Sweep(Domain.kind)
            self._active_commands.extend_scopes()

    def sweep(self) -> None:
        """Updates the next rows. Call it before the step adds any."""
        progress, self._context.subject = self._progress, None
        if progress.sweep and progress.sweep.kind == Domain.kind and self._visit_rows(Domain, progress.sweep):
            self._active_commands.record_missing_scopes()
            progress.sweep = Sweep(Job.kind)
        if progress.sweep and progress.sweep.kind == Job.kind and self._visit_rows(Job, progress.sweep):
            progress.sweep = None
        self._context.subject = None

    def update_job(self, job: Job) -> None:
        """Updates a stored job, if a sweep is under way. It may hold or release it, but not end it."""
        if not self.busy:
            return
        jobs = self._jobs
        self._update_deadline(job)
        if job.call is None and not job.hold and jobs.lacks_provider(job):
            jobs.hold(job, None if job.poll_events_sent else job.due_at)
        elif job.hold and not jobs.lacks_provider(job):
            jobs.end_hold(job)
        if job.route is not None:
            self._update_ready_job(job)
        elif job.due_at is not None and not job.poll_events_sent:
            job.due_at = self._shortened(job, job.due_at)
        self._context.table.put(job)

    def update_arrival(self, job: Job) -> None:
        """Updates a job from the jobs topic, which a worker with other settings may have sent."""
        self._update_deadline(job)
        if job.due_at is not None:
            job.due_at = self._shortened(job, job.due_at)

    def _visit_rows(self, kind: type[Domain | Job], sweep: Sweep) -> bool:
        """Returns whether it has reached the last row of this kind."""
        context, table = self._context, self._context.table
        names = table.names(kind, sweep.after, SWEEP_ROWS)
        for name in names:
            if kind is Domain:
                self._domains.touch(name)
            elif job := table.get(Job, name):
                context.subject = job
                self.update_job(job)
            sweep.after = name
            if table.touched_bytes > MAX_SWEEP_BYTES:
                return False
        return len(names) < SWEEP_ROWS

    def _update_deadline(self, job: Job) -> None:
        if job.request.deadline is None and job.request.deadline_s is None:
            job.deadline = job.created_at + self._jobs.policy_of(job).deadline_s

    def _update_ready_job(self, job: Job) -> None:
        impatient = self._context.settings.policy_of(job.current_domain).max_breaker_wait_s is not None
        if impatient != job.has_breaker_wait_limit:
            job.has_breaker_wait_limit = impatient
            self._domains.touch(job.current_domain)
        # A timer that fires early is set again, so it only ever needs to come forward.
        before = job.elapsed_check_at
        self._jobs.time_elapsed_budget(job)
        if before and before < min(job.deadline, (job.elapsed_check_at or job.deadline) + _TIMER_SLACK_S):
            job.elapsed_check_at = before

    def _shortened(self, job: Job, due_at: float) -> float:
        """When the job's retry or poll is due, if it waits no longer from now than the settings ask."""
        if job.started_at is None or job.lost_leases or job.state is State.PENDING:
            return due_at
        now, planned_at = self._context.now, due_at
        if job.state is State.POLLING:
            schedule = self._polling.schedule(job)
            planned_at = min(due_at, last_poll_at(job))
        else:
            schedule = self._jobs.retry_schedule(job)
        if planned_at > now + longest_backoff_s(*schedule):
            planned_at = now + backoff_s(*schedule, self._context.rng)
        return min(due_at, max(planned_at, job.requested_wait_end(due_at)))
