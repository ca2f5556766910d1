"""Takes in what other partitions send: new jobs, handed-off jobs and word of endings."""

from collections.abc import Collection

from fetchline.core.context import Context
from fetchline.core.jobs.lifecycle import Jobs
from fetchline.core.jobs.states import Trigger
from fetchline.core.reconciler import Reconciler
from fetchline.core.state.handoffs import JobMessage
from fetchline.core.state.rows import Job, JobKey, Marker
from fetchline.messages.events import FirstJob, OutcomePointer
from fetchline.messages.outcome import Reason, outcome_key
from fetchline.messages.reasons import Code
from fetchline.messages.times import format_time

_FAULT = Reason.of(Code.INTERNAL, "fetchline failed on this job; the worker's log has the traceback")


class Admission:
    def __init__(
        self, context: Context, jobs: Jobs, reconciler: Reconciler, faulty: Collection[JobKey]
    ) -> None:
        self._context = context
        self._jobs = jobs
        self._reconciler = reconciler
        self._faulty = faulty
        self._unchecked = sorted(faulty, key=lambda key: key[0])

    def end_faulty_jobs(self) -> None:
        """Ends the stored jobs that the last engine failed on. Those not yet stored end as they arrive."""
        while self._unchecked:
            name, origin = self._unchecked.pop()
            job = self._context.subject = self._context.table.get(Job, name)
            if job is not None and job.origin == origin:
                self._end_faulty(job)

    def _end_faulty(self, job: Job) -> None:
        self._jobs.reject(job, _FAULT)
        self._context.batch.ended_faulty.add(job.key)

    def receive(self, transit: JobMessage) -> None:
        if transit.ending:
            self._jobs.hear_ending(transit.ending)
        elif transit.handoff:
            # Only a fenced ledger, whose commit will fail, can still hold a job that is handed to it.
            if self._context.table.get(Job, transit.handoff.name) is None:
                self._admit(transit.handoff)
        elif transit.new and not self._is_repeat(transit.new):
            self._admit(transit.new)

    def _is_repeat(self, job: Job) -> bool:
        context = self._context
        first = context.table.get(Job, job.name) or context.table.get(Marker, job.name)
        if first is None:
            return False
        pointer = None
        if isinstance(first, Marker) and first.accepted_at is not None:
            if context.now >= first.accepted_at + context.settings.worker.remember_s:
                context.table.delete(first)
                return False
            key = outcome_key(job.request.tenant, job.id)
            pointer = OutcomePointer(context.names.accepted, key, format_time(first.accepted_at))
        context.job_event(
            "duplicate", job, first=FirstJob(first.origin, "accepted" if pointer else "running", pointer)
        )
        return True

    def _admit(self, job: Job) -> None:
        context, jobs = self._context, self._jobs
        context.subject = job
        if job.key not in self._faulty:
            self._reconciler.update_arrival(job)
        due_at, job.due_at = job.due_at, None
        is_new = job.started_at is None
        if is_new and due_at is not None and due_at <= context.now:
            due_at = None
        jobs.enter(job)
        if job.key in self._faulty:
            self._end_faulty(job)
        elif job.deadline <= context.now:
            jobs.exhaust(job, "deadline", "the deadline passed")
        elif due_at is not None and due_at >= job.deadline:
            jobs.exhaust(job, "deadline", f"`not_before` is after the deadline, {format_time(job.deadline)}")
        elif is_new and job.request.provider_job_id:
            # It has been running for who knows how long, so the first poll does not wait.
            job.provider_job_id = job.request.provider_job_id
            jobs.set_at_provider(job, True)
            jobs.move(job, Trigger.AWAIT_PROVIDER)
            jobs.queue(job, due_at)
        else:
            jobs.queue(job, due_at)
