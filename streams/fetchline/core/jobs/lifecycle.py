"""Moves jobs between waiting, ready, leased, held and ended, and keeps every count in step with them."""

from fetchline.core.active_commands import ActiveCommands
from fetchline.core.calls import Call, CallKind, ProviderTraits
from fetchline.core.context import Context
from fetchline.core.domains.breaker_transitions import BreakerTransitions
from fetchline.core.domains.queueing import Domains
from fetchline.core.jobs.outcomes import outcome_of, publish_outcome, request_of
from fetchline.core.jobs.states import State, Trigger, advance
from fetchline.core.state.handoffs import Ending, JobMessage
from fetchline.core.state.queues import Route
from fetchline.core.state.rows import Hold, Job, Marker, StoredCommand, Version
from fetchline.messages.outcome import Budget, Page, Reason
from fetchline.messages.reasons import COUNTED_BY_BREAKER, Code
from fetchline.messages.request import DIRECT
from fetchline.messages.times import format_time
from fetchline.settings import Policy

# While a job's elapsed time stands still, the same moment would come up for ever.
_HELD_RECHECK_S = 30


def limit_of(name: str, policy: Policy, traits: ProviderTraits | None) -> float:
    """A provider's own value stands where the policy does not set the key."""
    value: float = getattr(policy, name)
    own: float | None = getattr(traits, name, None)
    return value if own is None or policy.is_set(name) else own


class Jobs:
    def __init__(
        self,
        context: Context,
        domains: Domains,
        active_commands: ActiveCommands,
        breakers: BreakerTransitions,
    ) -> None:
        self._context = context
        self._domains = domains
        self._active_commands = active_commands
        self._breakers = breakers
        self._progress = context.table.progress

    def policy_of(self, job: Job) -> Policy:
        return self._context.settings.policy_of(job.domain)

    def lacks_provider(self, job: Job) -> bool:
        return job.provider != DIRECT and job.provider not in self._context.shared.traits

    def may_resubmit(self, job: Job) -> bool:
        """Whether a submit that may have been paid for can be sent again."""
        traits = self._context.shared.traits.get(job.provider)
        return traits is not None and (traits.replays_keys or traits.resubmit_unknown)

    def retry_schedule(self, job: Job) -> tuple[float, float, int]:
        """The first delay, the cap and the step of the backoff before the job's next attempt."""
        policy = self.policy_of(job)
        return policy.retry_base_s, policy.retry_cap_s, max(job.attempts - 1, 0)

    def enter(self, job: Job) -> None:
        """Takes a job into this partition and its domain. The caller then queues or ends it."""
        domain = self._domains.touch(job.current_domain)
        domain.jobs += 1
        job.domain_clock_mark_s = domain.blocked_time_s
        self._count(job.state, 1)

    def move(self, job: Job, trigger: Trigger) -> None:
        self._count(job.state, -1)
        job.state = advance(job.state, trigger)
        self._count(job.state, 1)

    def queue(self, job: Job, due_at: float | None) -> None:
        """Files the job to wait for a time, or as ready."""
        if order := self._active_commands.cancel_of(job):
            self.cancel(job, order)
        elif self.lacks_provider(job):
            self.hold(job, due_at)
        else:
            self._file(job, due_at)

    def hold(self, job: Job, due_at: float | None) -> None:
        """Sets the job aside until its provider is back in the settings. Only its deadline keeps running."""
        domain = self._domains.touch(job.current_domain)
        self.free_probe(job)
        job.probing = False
        route = self._unready(job)
        job.hold = Hold(self._context.now, due_at)
        if due_at is not None and job.started_at is not None:
            job.requested_wait_until = job.requested_wait_end(due_at)  # before the hold adds paused time
        self._excuse_held_time(job, domain.blocked_time_s - job.domain_clock_mark_s)
        self._context.table.put(job)
        if route is not None:
            self._domains.leave_line_if_done(domain, route, job.request.tenant)
        self._count_held(job, 1)

    def end_hold(self, job: Job) -> None:
        hold, job.hold = job.hold, None
        assert hold is not None
        self._excuse_held_time(job, max(0.0, self._context.now - hold.since))
        self._count_held(job, -1)
        self._file(job, hold.due_at)

    def _file(self, job: Job, due_at: float | None) -> None:
        if due_at is None:
            self.make_ready(job, self._context.now)
        else:
            job.due_at, job.poll_events_sent, job.token = due_at, 0, self._context.new_token()
            self._context.table.put(job)

    def make_ready(self, job: Job, since: float) -> None:
        context = self._context
        job.due_at, job.poll_events_sent, job.ready_at = None, 0, since
        if job.state is not State.POLLING:
            domain = self._domains.touch(job.current_domain)
            job.route = Route(job.provider, job.request.render, _is_site_retry(job))
            job.has_breaker_wait_limit = (
                context.settings.policy_of(job.current_domain).max_breaker_wait_s is not None
            )
            self._domains.join_line(domain, job.route, job.request.tenant)
            self.time_elapsed_budget(job)
            breaker = domain.breaker
            if job.probing:
                # Between its hops a probe waits for the pace, which must not count as the breaker's wait.
                job.ready_at = max(since, domain.pace.opens_at)
            elif breaker.stops(job.request.render):
                until = None if breaker.needs_review else format_time(max(breaker.probe_at, context.now))
                context.job_event(
                    "deferred", job, reason=Code.BREAKER_OPEN, detail=breaker.detail, until=until
                )
        context.table.put(job)

    def time_left_s(self, job: Job) -> float:
        """Of `max_elapsed_s`. It may change the job, which must then be saved or ended."""
        context = self._context
        limit_s = limit_of("max_elapsed_s", self.policy_of(job), context.shared.traits.get(job.provider))
        if job.started_at is None:
            return limit_s
        account = context.shared.accounts.get(job.provider)
        if account and (open_s := account.open_s(max(job.started_at, job.outage_counted_until), context.now)):
            job.paused_time_s, job.outage_counted_until = job.paused_time_s + open_s, context.now
        held_s = self._domains.touch(job.current_domain).blocked_time_s - job.domain_clock_mark_s
        return limit_s - (context.now - job.started_at - job.paused_time_s - held_s)

    def time_elapsed_budget(self, job: Job) -> None:
        """Sets a timer for the earliest moment at which `max_elapsed_s` could run out."""
        if job.attempts:
            context, left_s = self._context, self.time_left_s(job)
            domain, account = (
                self._domains.touch(job.current_domain),
                context.shared.accounts.get(job.provider),
            )
            if domain.blocked or domain.pace.hold_until > context.now or (account and account.open_for):
                left_s = max(left_s, _HELD_RECHECK_S)
            elapses_at = context.now + max(left_s, 0.01)
            job.elapsed_check_at = elapses_at if elapses_at < job.deadline else None

    def lease(self, job: Job, kind: CallKind) -> None:
        context = self._context
        self.move(job, Trigger.CALL)
        job.call, job.token, job.leased_at = kind, context.new_token(), context.now
        route = self._unready(job)
        context.table.put(job)
        if route is not None:
            domain = self._domains.touch(job.current_domain)
            domain.in_flight += 1
            domain.reading_robots |= kind is CallKind.ROBOTS
            self._domains.leave_line_if_done(domain, route, job.request.tenant)

    def release(self, job: Job) -> None:
        """Frees what the lease held."""
        if job.call is not CallKind.POLL:
            domain = self._domains.touch(job.current_domain)
            domain.in_flight -= 1
            domain.reading_robots &= job.call is not CallKind.ROBOTS
        job.call = None

    def free_probe(self, job: Job) -> None:
        if job.probing:
            breaker = self._domains.touch(job.current_domain).breaker
            if breaker.probe == job.name:
                breaker.probe = None

    def set_at_provider(self, job: Job, at_provider: bool) -> None:
        if job.at_provider != at_provider:
            job.at_provider = at_provider
            counts = self._progress.provider_jobs
            counts[job.provider] = count = counts.get(job.provider, 0) + (1 if at_provider else -1)
            if account := self._context.shared.accounts.get(job.provider):
                account.reserve_jobs(self._context.partition, count)

    def go_to(self, job: Job, url: str | None, domain: str | None, due_at: float | None) -> None:
        """Queues the job for another hop (None for its own URL), on whichever partition owns that."""
        context = self._context
        hop_domain = None if domain == job.domain else domain
        if hop_domain == job.hop_domain:
            job.hop_url = url
            self.queue(job, due_at)
            return
        self._leave(job)
        if job.probing and job.hop_domain is None:
            self._domains.touch(job.domain).breaker.await_elsewhere(self.policy_of(job), context.now)
            job.probing_own_domain = True
        job.hop_url, job.hop_domain, job.probing = url, hop_domain, False
        if context.owns(job.current_domain):
            self.enter(job)
            self.queue(job, due_at)
            return
        if context.owns(job.domain):
            context.table.put(Marker(name=job.name, origin=job.origin))
        job.due_at = due_at
        context.send_to(job.current_domain, JobMessage(handoff=job))

    def accept(self, job: Job, page: Page | None, version: Version | None = None) -> None:
        self._end(job, Trigger.ACCEPT, page, None, version)

    def reject(self, job: Job, reason: Reason, *, blame_site: bool = False) -> None:
        trigger = Trigger.EXHAUST if reason.exhausted else Trigger.REJECT
        self._end(job, trigger, job.last_page, reason, blame_site=blame_site)

    def cancel(self, job: Job, order: StoredCommand) -> None:
        command = order.command
        detail = f"cancelled by {command.by or 'an operator'}" + (f": {command.note}" if command.note else "")
        self.reject(job, Reason.of(Code.CANCELLED, detail))
        table = self._context.table
        order = table.require(StoredCommand, order.name)
        if order.cursor is not None and job.name > order.cursor:
            order.count += 1
            table.put(order)

    def exhaust(self, job: Job, budget: Budget, detail: str, *, blame_site: bool = False) -> None:
        """Ends a job whose budget ran out, with its last failure as the code."""
        breaker = self._domains.touch(job.current_domain).breaker
        polling = job.provider_job_id is not None and job.at_provider
        if job.hold:
            detail += f" while the provider {job.provider!r} was missing from the settings"
        if polling and (job.hold or not job.poll_failed):
            progress = "not collected" if job.hold else "still running"
            reason = Reason.of(Code.UNFINISHED, f"{progress} after {job.polls} polls; {detail}", budget)
        elif job.history:
            last = job.history[-1]
            reason = Reason.of(last.code, f"{last.detail}; {detail}", budget)
        elif breaker.stops(job.request.render) and job.call is None and not job.hold:
            detail = f"{detail} while the breaker of {job.current_domain} was open: {breaker.detail}"
            reason = Reason.of(Code.BREAKER_OPEN, detail, budget, breaker.code)
        else:
            cause = Code.SUBMIT_UNKNOWN if job.call is CallKind.SUBMIT or job.submit_in_doubt else None
            reason = Reason.of(
                Code.DEADLINE, detail + (" during the call" if job.call else ""), budget, cause
            )
        self.reject(job, reason, blame_site=blame_site)

    def end_if_out_of_attempts(self, job: Job, *, blame_site: bool = False) -> bool:
        spent = max(job.attempts, 1) >= self.policy_of(job).max_attempts
        if spent:
            tried = f"gave up after {job.attempts} attempt{'' if job.attempts == 1 else 's'}"
            self.exhaust(job, "attempts", tried, blame_site=blame_site)
        return spent

    def end_if_out_of_polls(self, job: Job) -> bool:
        max_polls = limit_of("max_polls", self.policy_of(job), self._context.shared.traits.get(job.provider))
        spent = job.polls_of_submit >= max_polls and job.request.crawl is None
        if spent:
            self.exhaust(job, "polls", f"the limit is {max_polls:g} polls")
        return spent

    def hear_ending(self, ending: Ending) -> None:
        """On the job's first partition."""
        context = self._context
        remember_s = context.settings.worker.remember_s
        marker = Marker(name=ending.job, origin=ending.origin, accepted_at=ending.accepted_at)
        if ending.accepted_at is None or not remember_s:
            context.table.delete(marker)
        else:
            marker.expires_at = ending.accepted_at + remember_s
            context.table.put(marker)
        if ending.version:
            context.table.put(ending.version)
        domain = self._domains.touch(ending.domain)
        self._breakers.ended(domain, ending.reason)
        if ending.redirected:
            self._breakers.ended_elsewhere(domain, ending)

    def _end(
        self,
        job: Job,
        trigger: Trigger,
        page: Page | None,
        reason: Reason | None,
        version: Version | None = None,
        *,
        blame_site: bool = False,
    ) -> None:
        context = self._context
        advance(job.state, trigger)
        if job.call is not None:
            context.batch.aborts.append(job.token)
            self.release(job)
        if job.at_provider and job.provider_job_id:
            self._cancel_at_provider(job)
        self.set_at_provider(job, False)
        self._leave(job)
        outcome = outcome_of(context, job, page, reason)
        ending = Ending(job=job.name, domain=job.domain, origin=job.origin, probing=job.probing_own_domain)
        if publish_outcome(context, outcome, job.headers, lambda: request_of(job)):
            ending.accepted_at, ending.version = context.now, version
        ending.reason = outcome.reason.code if outcome.reason else None
        ending.redirected = job.hop_domain is not None
        # A wall on another domain, such as a sign-on page, is how the first domain refused us.
        if reason and blame_site and reason.code.boundary == "content" and reason.code in COUNTED_BY_BREAKER:
            ending.code, ending.detail, ending.counted = reason.code, reason.detail, job.counted_by_breaker
        if context.owns(job.domain):
            self.hear_ending(ending)
        else:
            context.send_to(job.domain, JobMessage(ending=ending))

    def _leave(self, job: Job) -> None:
        domain = self._domains.touch(job.current_domain)
        self.free_probe(job)
        route = self._unready(job)
        self._context.table.delete(job)
        if route is not None:
            self._domains.leave_line_if_done(domain, route, job.request.tenant)
        if job.started_at is not None:
            job.paused_time_s += domain.blocked_time_s - job.domain_clock_mark_s
        if job.hold:
            self._count_held(job, -1)
        domain.jobs -= 1
        self._count(job.state, -1)

    def _unready(self, job: Job) -> Route | None:
        route = job.route
        job.route = job.ready_at = job.due_at = job.elapsed_check_at = None
        job.has_breaker_wait_limit, job.poll_events_sent = False, 0
        return route

    def _cancel_at_provider(self, job: Job) -> None:
        traits = self._context.shared.traits.get(job.provider)
        if traits and traits.can_cancel:
            call = Call(
                kind=CallKind.CANCEL,
                request=job.request,
                domain=job.domain,
                url=job.url,
                hop_domain=job.current_domain,
                provider=job.provider,
                provider_job_id=job.provider_job_id,
                captured=job.captured,
                job=job.name,
            )
            self._context.batch.calls.append(call)

    def _excuse_held_time(self, job: Job, seconds: float) -> None:
        if job.started_at is not None:
            job.paused_time_s += seconds
        job.domain_clock_mark_s = self._domains.touch(job.current_domain).blocked_time_s

    def _count_held(self, job: Job, change: int) -> None:
        """The provider's alert fires with the partition's first held job, and clears with its last."""
        held, provider = self._progress.held_jobs, job.provider
        was_firing, counts = provider in held, held.pop(provider, {})
        counts[job.state] = max(0, counts.get(job.state, 0) + change)
        if any(counts.values()):
            held[provider] = counts
        if was_firing == (provider in held):
            return
        if not was_firing:
            detail = f"jobs are held because the settings have no [providers.{provider}]; restore or cancel"
        elif self.lacks_provider(job):
            detail = "the jobs that were held have ended"
        else:
            detail = "the provider is back in the settings"
        self._context.event(
            "alert",
            f"provider:{provider}",
            alert="provider_missing",
            status="cleared" if was_firing else "firing",
            provider=provider,
            partition=self._context.partition,
            owner="operator",
            detail=detail,
        )

    def _count(self, state: State, change: int) -> None:
        states = self._progress.states
        states[state] = states.get(state, 0) + change


def _is_site_retry(job: Job) -> bool:
    """Only a new attempt after the site's own failure draws on its retry budget."""
    return job.state is State.RETRY_PENDING and job.history[-1].code.boundary in (
        "transport",
        "http",
        "content",
    )
