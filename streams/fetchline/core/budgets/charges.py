"""Reserves a job's cost in the step that leases its submit, and settles it when the cost is known.

Whatever is still reserved when the job leaves its provider counts as spent. That includes a submit which the
provider may or may not have received.
"""

from fetchline.core.budgets.terms import cost_in_micros, day_of
from fetchline.core.calls import Accepted, CallKind, Failed, Result, SitePages
from fetchline.core.jobs.context import JobContext
from fetchline.core.state.job_rows import Charge, Job
from fetchline.messages.reasons import ACCOUNT_REFUSALS, PROVIDER_BUSY, Code

# A submit that fails with one of these, and gives no job id, was turned away or never sent.
_NOT_TAKEN = ACCOUNT_REFUSALS | PROVIDER_BUSY | {Code.BAD_REQUEST}
# These leave open whether the provider's job has ended, and what it has cost.
_INCONCLUSIVE = _NOT_TAKEN | {
    Code.BAD_REPLY,
    Code.JOB_LOST,
    Code.STORE_FAILED,
    Code.SUBMIT_UNKNOWN,
    Code.UNFINISHED,
}


def reserve(context: JobContext, job: Job) -> None:
    """Sets `job_cost` aside for a submit. A site job sets it aside for each page that it may bring."""
    if job.provider in context.table.progress.counted_providers:
        job_cost = cost_in_micros(context.settings.providers[job.provider].job_cost)
        job.charge = Charge(job_cost)
        pages = job.request.crawl.max_pages if job.request.crawl else 1
        _update(context, job, job.charge, reserved=job_cost * pages, spent=0)


def record_reply(context: JobContext, job: Job, kind: CallKind, result: Result) -> None:
    """Applies the result of a submit or a poll. Call it after the job has taken the reply's id and cost."""
    charge = job.charge
    if charge is None:
        return
    charge.day = _day_of_charge(context, job, charge)
    failure = result.code if isinstance(result, Failed) else None
    traits = context.shared.traits.get(job.provider)
    cost_so_far = cost_in_micros(job.cost or 0)
    if kind is CallKind.SUBMIT and failure in _NOT_TAKEN and not job.provider_job_id:
        _update(context, job, charge, reserved=0, spent=cost_so_far)
    elif _has_ended(result):
        _update(context, job, charge, reserved=0, spent=_final_cost(job, charge, result))
    elif job.request.crawl or (traits and traits.reports_cost):
        reserved = max(charge.reserved, cost_so_far - charge.spent)
        _update(context, job, charge, reserved=reserved, spent=charge.spent)
    else:
        _update(context, job, charge, reserved=0, spent=max(charge.job_cost, cost_so_far))


def cancel(context: JobContext, job: Job) -> None:
    """Frees the reservation of a submit that never started."""
    if job.charge:
        _update(context, job, job.charge, reserved=0, spent=0)


def close(context: JobContext, job: Job) -> None:
    """Counts what is still reserved as spent, now that nothing more will be heard of the provider's job."""
    if charge := job.charge:
        _update(context, job, charge, reserved=0, spent=charge.spent + charge.reserved)
        job.charge = None


def _day_of_charge(context: JobContext, job: Job, charge: Charge) -> int:
    """The day that the cost belongs to.

    A clock that is set back must not move a cost to an earlier day, whose budget may be used up.
    """
    return charge.day or day_of(max(context.now, job.leased_at))


def _has_ended(result: Result) -> bool:
    if isinstance(result, Failed):
        return result.code not in _INCONCLUSIVE or (result.is_unusable_result and result.cost is not None)
    return result.done if isinstance(result, SitePages) else isinstance(result, Accepted)


def _final_cost(job: Job, charge: Charge, result: Result) -> int:
    """What the provider reported at the job's end, or else `job_cost` for each page."""
    if job.cost is not None and (job.request.crawl or getattr(result, "cost", None) is not None):
        return cost_in_micros(job.cost)
    counts = result.counts if isinstance(result, SitePages) else job.crawl
    delivered = (job.crawl.pages if job.crawl else 0) + len(getattr(result, "pages", ()))
    counted = (counts.completed or 0) + (counts.failed or 0) if counts else 0
    return max(charge.job_cost * max(delivered, counted, 1), cost_in_micros(job.cost or 0))


def _update(context: JobContext, job: Job, charge: Charge, *, reserved: int, spent: int) -> None:
    """Changes the charge and tells the owner. A rise is taken from the partition's credit first."""
    credits, provider, tenant = context.credits, job.provider, job.request.tenant
    if (rise := reserved + spent - charge.reserved - charge.spent) > 0:
        credits.draw(provider, tenant, rise)
    usage = credits.usage_of(provider, tenant)
    usage.reserved += reserved - charge.reserved
    if spent != charge.spent:
        day = _day_of_charge(context, job, charge)
        usage.spent[day] = usage.spent.get(day, 0) + spent - charge.spent
    charge.reserved, charge.spent = reserved, spent
