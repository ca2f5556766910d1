"""Takes in the records of the jobs topic: new jobs, handed-off jobs, and the endings of handed-off jobs."""

from collections.abc import Collection

from msgspec import structs

from fetchline.core import reconciler
from fetchline.core.crawls import children
from fetchline.core.jobs import dispatch, endings, lifecycle, reports, waiting
from fetchline.core.jobs.context import JobContext
from fetchline.core.jobs.guard import JobGuard
from fetchline.core.jobs.states import Trigger
from fetchline.core.providers import provider_jobs
from fetchline.core.state.handoffs import JobMessage, JobReport
from fetchline.core.state.job_rows import Job, JobKey, Marker
from fetchline.core.watches import rounds
from fetchline.messages.events import FirstJob, OutcomePointer
from fetchline.messages.outcome import outcome_key
from fetchline.messages.reasons import Code
from fetchline.messages.times import format_time

_FAULT = "fetchline failed on this job; the worker's log has the traceback"


class Admission:
    """Admits jobs to a partition, drops repeats, and ends the `faulty` jobs that made an engine fail."""

    def __init__(self, context: JobContext, faulty: Collection[JobKey]) -> None:
        self._context = context
        self._faulty = faulty
        self._unchecked = sorted(faulty, key=lambda key: key[0])

    def end_faulty_jobs(self) -> None:
        """Ends the faulty jobs that are stored. Those that are not stored yet end as they arrive."""
        while self._unchecked:
            name, origin = self._unchecked.pop()
            job = self._context.table.get(Job, name)
            if job is not None and job.origin == origin:
                with JobGuard(job):
                    self._end_faulty(job)

    def receive(self, message: JobMessage) -> None:
        if message.ending:
            endings.record_ending(self._context, message.ending)
        elif message.report:
            self._take_report(message.report)
        elif message.links:
            self._context.table.put(message.links)
        elif message.new and not self._is_repeat(message.new):
            with JobGuard(message.new):
                self._admit(message.new)
        # Only a fenced ledger, whose commit will fail, can still hold a job that is handed to it.
        elif message.handoff and self._context.table.get(Job, message.handoff.name) is None:
            with JobGuard(message.handoff):
                self._admit(message.handoff)

    def _take_report(self, report: JobReport) -> None:
        if report.job.key in self._faulty:
            report = JobReport(job=report.job, outcome=structs.replace(report.outcome, page=None))
            reports.reject(report, Code.INTERNAL, _FAULT)
            self._context.batch.ended_faulty.add(report.job.key)
        self._context.reports.append(report)

    def _end_faulty(self, job: Job) -> None:
        endings.reject(self._context, job, Code.INTERNAL, _FAULT)
        self._context.batch.ended_faulty.add(job.key)

    def _is_repeat(self, job: Job) -> bool:
        """Whether the job repeats one that is running or was accepted. If so, it publishes `duplicate`."""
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
        context, is_faulty = self._context, job.key in self._faulty
        if not is_faulty:
            reconciler.update_arrival(context, job)
        due_at, is_new = job.due_at, job.started_at is None
        waiting.set_due_time(job, None)
        if is_new and due_at is not None and due_at <= context.now:
            due_at = None
        lifecycle.enter(context, job)
        is_wanted = not (is_new and job.round and job.parent is None) or rounds.adopt(context, job)
        if is_faulty:
            self._end_faulty(job)
        elif not is_wanted:
            endings.reject(context, job, Code.CANCELLED, "its watch no longer waits for this round")
        elif job.deadline <= context.now:
            endings.exhaust(context, job, "deadline", "the deadline passed")
        elif due_at is not None and due_at >= job.deadline:
            detail = f"`not_before` is after the deadline, {format_time(job.deadline)}"
            endings.exhaust(context, job, "deadline", detail)
        elif job.crawl_name and not context.cancels.covering(job):
            children.start_crawl(context, job, due_at)
        else:
            if is_new and job.request.provider_job_id:
                # The provider's job may have finished long ago, so the first poll does not wait.
                provider_jobs.track(context, job, job.request.provider_job_id)
                lifecycle.transition(context, job, Trigger.AWAIT_PROVIDER)
            dispatch.queue(context, job, due_at)
