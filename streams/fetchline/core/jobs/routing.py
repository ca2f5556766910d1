"""Turns a record of the requests topic into a job for its site's partition, or into a rejection."""

import msgspec
from msgspec import Raw, structs

from fetchline.core.context import Context, Shared
from fetchline.core.crawls.scope import find_pattern_error
from fetchline.core.jobs.outcomes import publish_outcome
from fetchline.core.jobs.versions import comparison_for, is_tracked
from fetchline.core.state.handoffs import JobMessage
from fetchline.core.state.job_rows import Job, Round
from fetchline.core.state.positions import requests_topic_hash
from fetchline.core.state.queues import digest
from fetchline.core.step import Received
from fetchline.messages.outcome import Outcome, Reason
from fetchline.messages.parsing import Refusal, parse_request, readable_field, readable_fields
from fetchline.messages.reasons import Code
from fetchline.messages.records import Headers
from fetchline.messages.request import (
    DEFAULT_TENANT,
    DIRECT,
    MAX_REQUEST_BYTES,
    NO_META,
    Crawl,
    Name,
    Request,
    job_id_of,
)
from fetchline.messages.stored import encode
from fetchline.messages.times import format_time, parse_time
from fetchline.messages.urls import mask_password, parse_url
from fetchline.messages.watch import ROUND_HEADER
from fetchline.settings import Policy

EXCERPT_BYTES = 1024
MAX_URL_CHARS = 16_384
MAX_SITE_JOB_PAGES = 10_000
_PROVIDER_FORMATS = ("screenshot", "pdf", "data")


def route(context: Context, record: Received) -> None:
    """Sends the record's job to the partition that owns its domain, or publishes its rejection."""
    try:
        job = job_from(context.shared, record, context.now)
    except Refusal as refusal:
        _reject(context, record, refusal.code, refusal.detail)
    except Exception as error:
        context.batch.request_faults.append((record.origin, error))
        detail = f"reading the request raised {type(error).__name__}; the worker's log has the traceback"
        _reject(context, record, Code.INTERNAL, detail)
    else:
        job.requests_topic_hash = requests_topic_hash(context.table.progress)
        context.send_to(job.domain, JobMessage(new=job))


def job_from(shared: Shared, record: Received, now: float) -> Job:
    """Parses and validates a request, and builds its job. Raises Refusal."""
    if (size := _header_bytes(record.headers)) > MAX_REQUEST_BYTES:
        detail = f"the headers have {size} bytes; the limit is {MAX_REQUEST_BYTES}"
        raise Refusal(Code.REQUEST_TOO_LARGE, detail)
    request = parse_request(record.value)
    href, domain = _address(request, shared.settings.defaults)
    policy = shared.settings.policy_of(domain)
    provider = request.provider or policy.provider
    round_, headers = _round_in(record.headers)
    is_own_crawl = _is_own_crawl(shared, request, provider, in_watch=round_ is not None)
    _check_crawl(request, href, is_own=is_own_crawl)
    check_provider(
        shared, structs.replace(request, crawl=None) if is_own_crawl else request, provider, policy
    )
    _check_comparison(request, policy, in_watch=round_ is not None)
    job_id = job_id_of(request.id, record.partition, record.offset)
    sent_at = now if record.sent_at is None else record.sent_at
    params = None if request.params is None else msgspec.json.encode(request.params, order="sorted")
    identity = (request.tenant, request.batch, job_id, href, params)
    not_before = None if request.not_before is None else _time(request.not_before, "not_before")
    return Job(
        name=digest(*identity, round_) if round_ else digest(*identity),
        request=request,
        id=job_id,
        origin=record.origin,
        headers=headers,
        domain=domain,
        href=href,
        provider=provider,
        keeps_route=may_be_rendered(request, provider, policy),
        sent_at=sent_at,
        created_at=now,
        not_before=not_before,
        deadline=_deadline(request, sent_at, max(now, not_before or 0) + policy.deadline_s),
        due_at=not_before,
        round=round_,
        crawl_name=digest(*identity, record.origin, now) if is_own_crawl else None,
    )


def may_be_rendered(request: Request, provider: str, policy: Policy) -> bool:
    """Whether `render_with` applies. A request that itself names `direct` never goes to a provider."""
    return provider == DIRECT and request.provider is None and bool(policy.render_with)


def render_with(job: Job, provider: str) -> None:
    job.provider, job.needs_browser = provider, True


def has_default_deadline(job: Job) -> bool:
    return job.request.deadline is None and job.request.deadline_s is None


def extend_deadline(job: Job, deadline: float) -> None:
    job.deadline = deadline


def apply_default_deadline(job: Job, policy: Policy) -> None:
    """Applies a changed `deadline_s` to a job whose request gave no deadline of its own."""
    if has_default_deadline(job):
        job.deadline = job.waiting_since + policy.deadline_s


def domain_of(request: Request, defaults: Policy) -> str | None:
    """The domain that a request is counted under. None if it has no valid address."""
    if request.url is not None:
        try:
            return parse_url(request.url).domain
        except ValueError:
            return None
    # A provider can work from `params` or from a job id alone, and then stands in for the domain.
    provider = request.provider or defaults.provider
    if provider == DIRECT or (request.params is None and request.provider_job_id is None):
        return None
    return f"provider:{provider}"


def readable_request(fields: dict[str, Raw] | None) -> Request:
    """The fields of a refused record that its rejection carries, as far as each can be read."""
    return Request(
        url=readable_field(fields, "url", str),
        id=readable_field(fields, "id", Name | int),
        tenant=readable_field(fields, "tenant", Name) or DEFAULT_TENANT,
        batch=readable_field(fields, "batch", Name),
        provider=readable_field(fields, "provider", Name),
    )


def _round_in(headers: Headers) -> tuple[Round | None, Headers]:
    """The watch's round that a request is for, if any, and its other headers. Raises Refusal."""
    marks = [value for name, value in headers if name == ROUND_HEADER]
    if not marks:
        return None, headers
    try:
        round_ = msgspec.json.decode(marks[0] or b"", type=Round)
    except (ValueError, msgspec.DecodeError):
        raise Refusal(Code.INVALID, f"only a worker may set the header {ROUND_HEADER}") from None
    return round_, tuple(header for header in headers if header[0] != ROUND_HEADER)


def _is_own_crawl(shared: Shared, request: Request, provider: str, *, in_watch: bool) -> bool:
    """Whether fetchline follows the links itself. A watch always does, since it revisits single pages."""
    if request.crawl is None or request.provider_job_id is not None:
        return False
    traits = shared.traits.get(provider)
    return in_watch or traits is None or not traits.has_site_jobs


def _check_crawl(request: Request, href: str | None, *, is_own: bool) -> None:
    """Raises Refusal for a crawl that cannot be run as it is asked for."""
    crawl, fault = request.crawl, None
    if crawl and is_own:
        fault = find_pattern_error(crawl) if href else "a crawl needs a `url` to start from"
    elif crawl and crawl.max_pages > MAX_SITE_JOB_PAGES:
        fault = f"`crawl.max_pages` can be at most {MAX_SITE_JOB_PAGES} where the provider follows the links"
    elif crawl and (crawl.scope, crawl.sitemap) != (Crawl().scope, Crawl().sitemap):
        fault = "`crawl.scope` and `crawl.sitemap` cannot be set where the provider follows the links"
    if fault:
        raise Refusal(Code.INVALID, fault)


def _check_comparison(request: Request, policy: Policy, *, in_watch: bool) -> None:
    """Raises Refusal if the page would be compared by its fields and has none, so that it never changed."""
    if not is_tracked(request, policy, in_watch=in_watch):
        return
    has_fields = any(rules and (rules.kind or rules.fields) for rules in (request.expect, policy.expect))
    if not has_fields and comparison_for(request, policy, in_watch=in_watch) == "fields":
        raise Refusal(Code.INVALID, "`compare` is `fields`, which needs a `kind` or `fields` in `expect`")


def _header_bytes(headers: Headers) -> int:
    return sum(len(name) + len(value or b"") + 8 for name, value in headers) if headers else 0


def _address(request: Request, defaults: Policy) -> tuple[str | None, str]:
    """The request's normalised URL and its domain. Raises Refusal."""
    if request.url is None:
        if (domain := domain_of(request, defaults)) is None:
            raise Refusal(Code.INVALID, "`url` is missing")
        return None, domain
    try:
        href, domain = parse_url(request.url)
    except ValueError as error:
        raise Refusal(Code.INVALID, f"`url`: {error}") from None
    if len(href) > MAX_URL_CHARS:
        raise Refusal(Code.INVALID, f"`url` has {len(href)} characters; the limit is {MAX_URL_CHARS}")
    return href, domain


def check_provider(shared: Shared, request: Request, provider: str, policy: Policy) -> None:
    """Raises Refusal unless the provider may and can serve the request under this policy."""
    formats = policy.formats_for(request)
    allowed = policy.allow_providers
    if allowed is not None and request.provider not in (None, policy.provider, *allowed):
        known = ", ".join(dict.fromkeys((policy.provider, *allowed)))
        raise Refusal(Code.PROVIDER_NOT_ALLOWED, f"`provider`: {provider!r} is not allowed here; use {known}")
    fault = None
    if provider == DIRECT:
        fault = _needs_provider(request, formats)
    elif provider not in shared.traits:
        fault = f"`provider`: {provider!r} is not one of {', '.join((DIRECT, *shared.traits))}"
    if fault := fault or shared.check_request(provider, request, formats):
        raise Refusal(Code.INVALID, fault)


def _needs_provider(request: Request, formats: tuple[str, ...]) -> str | None:
    """Says why a direct fetch cannot serve the request, or returns None if it can."""
    if request.render:
        return "`render` needs a provider; a direct fetch has no browser"
    for name in ("params", "provider_job_id"):
        if getattr(request, name) is not None:
            return f"`{name}` needs a provider"
    for name in formats:
        if name in _PROVIDER_FORMATS:
            return f"`formats`: {name} needs a provider; `raw` gives the body as it came"
    return None


def _deadline(request: Request, sent_at: float, default: float) -> float:
    if request.deadline is None:
        return default if request.deadline_s is None else sent_at + request.deadline_s
    if request.deadline_s is not None:
        raise Refusal(Code.INVALID, "give `deadline` or `deadline_s`, not both")
    return _time(request.deadline, "deadline")


def _time(text: str, name: str) -> float:
    try:
        return parse_time(text)
    except ValueError as error:
        raise Refusal(Code.INVALID, f"`{name}`: {error}") from None


def _reject(context: Context, record: Received, code: Code, fault: str) -> None:
    """Publishes a rejection with whatever can be read of the record, so that its sender can recognise it."""
    fields = readable_fields(record.value)
    request = readable_request(fields)
    domain = domain_of(request, context.settings.defaults)
    excerpt = record.value and mask_password(record.value[:EXCERPT_BYTES].decode(errors="replace"))
    now = format_time(context.now)
    outcome = Outcome(
        v=1,
        id=job_id_of(request.id, record.partition, record.offset),
        state="rejected",
        tenant=request.tenant,
        batch=request.batch,
        source=domain and context.settings.source_of(domain),
        domain=domain,
        url=request.url and mask_password(request.url),
        provider=request.provider,
        provider_job_id=None,
        attempts=0,
        polls=0,
        history=[],
        created_at=now,
        finished_at=now,
        origin=record.origin,
        meta=(fields or {}).get("meta", NO_META),
        reason=Reason.of(
            code, f"{fault} ({record.topic}, partition {record.partition}, offset {record.offset})"
        ),
        request=Raw(encode((excerpt or "") if fields is None else fields)),
    )
    headers = tuple(header for header in record.headers if header[0] != ROUND_HEADER)
    headers = headers if _header_bytes(headers) <= MAX_REQUEST_BYTES else ()
    publish_outcome(context, outcome, headers, None)
