"""Builds outcomes, and sends them in a size that the broker takes."""

from msgspec import Raw, structs

from fetchline.core.context import Context
from fetchline.core.state.job_rows import Job
from fetchline.messages.outcome import Outcome, Page, Reason, outcome_key
from fetchline.messages.reasons import Code
from fetchline.messages.records import Headers, Record
from fetchline.messages.request import NO_META, Request
from fetchline.messages.stored import encode
from fetchline.messages.times import format_time
from fetchline.messages.urls import mask_password

_BATCH_OVERHEAD_BYTES = 200
_HEADER_OVERHEAD_BYTES = 10


def outcome_of(context: Context, job: Job, page: Page | None, reason: Reason | None) -> Outcome:
    """Builds the outcome of a job that is ending now. It is accepted if there is no reason."""
    request = job.request
    return Outcome(
        v=1,
        id=job.id,
        state="accepted" if reason is None else "failed_terminal" if reason.exhausted else "rejected",
        tenant=request.tenant,
        batch=request.batch,
        source=context.settings.source_of(job.domain),
        domain=job.domain,
        url=request.url and mask_password(request.url),
        provider=job.provider,
        provider_job_id=job.provider_job_id,
        attempts=job.attempts,
        polls=job.polls,
        history=list(job.history),
        created_at=format_time(job.created_at),
        finished_at=format_time(context.now),
        origin=job.origin,
        meta=request.meta,
        parent_id=job.parent.id if job.parent else None,
        watch=job.round.watch if job.round else None,
        round=job.round.number if job.round else None,
        cost=(job.cost or 0) + job.earlier_cost if job.cost is not None or job.earlier_cost else None,
        page=page,
        crawl=job.crawl,
        reason=reason,
    )


def publish_outcome(context: Context, outcome: Outcome, headers: Headers, request: Request | None) -> bool:
    """Sends an outcome, and returns whether it went out as accepted.

    A rejection carries the request with its id filled in, so that it can be redriven. An outcome that is too
    large for its topic becomes a rejection that fits.
    """
    key = outcome_key(outcome.tenant, outcome.id).encode()
    topic = context.names.rejected if outcome.reason else context.names.accepted
    if outcome.reason:
        _attach_request(outcome, request)
    value = encode(outcome)
    if len(value) > (room := room_for_value(context, topic, key, headers)):
        if outcome.reason is None:
            detail = f"the outcome has {len(value)} bytes, and {topic} has room for {max(room, 0)}"
            outcome.state, outcome.reason = "rejected", Reason.of(Code.OUTCOME_TOO_LARGE, detail)
            _attach_request(outcome, request)
        topic = context.names.rejected
        value = _shrunk(outcome, room_for_value(context, topic, key, headers))
        if len(value) > room_for_value(context, topic, key, headers):
            headers = ()
    context.batch.send(Record(topic, None, key, value, headers, context.now))
    context.batch.outcomes.append(outcome)
    return outcome.reason is None


def _attach_request(outcome: Outcome, request: Request | None) -> None:
    if request is not None:
        outcome.request = Raw(encode(structs.replace(request, id=outcome.id)))


def room_for_value(context: Context, topic: str, key: bytes, headers: Headers) -> int:
    """How many bytes the topic allows for the value of a record with this key and these headers."""
    used = _BATCH_OVERHEAD_BYTES + len(key)
    for name, value in headers:
        used += len(name.encode()) + len(value or b"") + _HEADER_OVERHEAD_BYTES
    return context.shared.record_limit(topic) - used


def _shrunk(outcome: Outcome, room: int) -> bytes:
    """Encodes the outcome, dropping the parts that matter least until it fits."""
    cuts: list[tuple[str, object]] = [
        ("page", outcome.page and structs.replace(outcome.page, content={})),
        ("page", None),
        ("history", []),
        ("request", Raw(b"null")),
        ("meta", NO_META),
        ("url", outcome.url and outcome.url[:200]),
    ]
    for name, value in cuts:
        setattr(outcome, name, value)
        encoded = encode(outcome)
        if len(encoded) <= room:
            break
    return encoded
