"""Change tracking: compares a page with the version that the same tenant, or the same watch, last got."""

from typing import Any

import msgspec

from fetchline.core.calls import Accepted, Validators
from fetchline.core.context import Context
from fetchline.core.state.job_rows import Job, Version
from fetchline.core.state.queues import digest
from fetchline.messages.outcome import FieldChange, Page
from fetchline.messages.request import Compare, Request
from fetchline.messages.stored import encode
from fetchline.settings import Policy

# A longer value, such as an article's body, is remembered only by its digest.
MAX_REMEMBERED_FIELD_BYTES = 1000

_encode_sorted = msgspec.json.Encoder(order="sorted").encode


def tracks_changes(job: Job, policy: Policy) -> bool:
    is_sitemap = job.parent is not None and job.parent.is_sitemap
    return not is_sitemap and is_tracked(job.request, policy, in_watch=job.round is not None)


def is_tracked(request: Request, policy: Policy, *, in_watch: bool) -> bool:
    if in_watch or (request.compare and request.track_changes is None):
        return True
    return policy.track_changes if request.track_changes is None else request.track_changes


def comparison_for(request: Request, policy: Policy, *, in_watch: bool) -> Compare:
    return request.compare or policy.compare or ("content" if in_watch else "text")


def attach_last_version(context: Context, job: Job, *, tracked: bool) -> None:
    """Copies the page's last version into the job, which then carries it wherever it is redirected."""
    if not tracked:
        job.version = None
    elif job.round is None and (job.started_at is None or job.version is None) and context.owns(job.domain):
        # The first release named a version by its `params` in the order in which they were given.
        as_given = digest(job.request.tenant, job.href, job.request.params)
        job.version = context.table.get(Version, version_name(job)) or context.table.get(Version, as_given)


def attach_watched_version(job: Job, version: Version | None) -> None:
    job.version = version


def validators_for(context: Context, job: Job) -> Validators | None:
    """The validators for a conditional request, if a 304 would say all that the job needs to know.

    The last version must be of the URL about to be fetched, and must have been read under the same rules. A
    crawl also needs the page's links, which only a watch keeps. A watch with a new `tenant` or `meta` needs
    the content, to write the page's record again.
    """
    version = job.version
    if version is None or (job.parent and not job.round):
        return None
    if version.tenant_meta_digest != _tenant_meta_digest(job):
        return None
    rules_digest = _rules_digest(job.request, context.policy_of(job))
    is_usable = version.url_digest == digest(job.url) and version.rules_digest == rules_digest
    return version.validators if is_usable else None


def version_of(context: Context, job: Job, accepted: Accepted, policy: Policy) -> Version:
    """The version to remember. If the page was not read, it also fills in its facts from the last version."""
    page, last = accepted.page, job.version
    expires_at = None if job.round else context.now + context.settings.worker.versions_s
    if last and accepted.is_last_version:
        page.sha256, page.text_sha256 = last.sha256, last.text_sha256
        page.title, page.content_type, page.fields = last.title, last.content_type, dict(last.fields)
        validators = accepted.validators or last.validators
        return msgspec.structs.replace(last, expires_at=expires_at, validators=validators)
    encoded = {name: _encode_sorted(value) for name, value in page.fields.items()}
    fields = {name: page.fields[name] for name in encoded if len(encoded[name]) <= MAX_REMEMBERED_FIELD_BYTES}
    # A shell's validators say nothing of what its scripts show.
    validators = None if job.request_to_send.render else accepted.validators
    if validators and not job.round and len(fields) < len(encoded):
        # Outside a watch, the outcome of a 200 has all its fields, so this page must be read each time.
        validators = msgspec.structs.replace(validators, input_digest=None)
    return Version(
        name=version_name(job),
        domain=job.domain,
        expires_at=expires_at,
        url_digest=digest(job.url),
        rules_digest=_rules_digest(job.request, policy),
        tenant_meta_digest=_tenant_meta_digest(job),
        sha256=page.sha256,
        text_sha256=page.text_sha256,
        title=page.title,
        content_type=page.content_type,
        validators=validators,
        was_shell=job.needs_browser and not job.moved_to,
        format_digests=accepted.format_digests,
        field_digests={name: digest(value) for name, value in encoded.items()},
        fields=fields,
    )


def compare(page: Page, last: Version | None, new: Version, comparison: Compare) -> None:
    """Sets the page's `changed` and `changes`."""
    page.changed = last is None or _differs(last, new, comparison)
    if last and last.rules_digest:
        before, after = last.field_digests, new.field_digests
        page.changes = {
            name: FieldChange(last.fields.get(name), new.fields.get(name))
            for name in before | after
            if before.get(name) != after.get(name)
        }


def version_name(job: Job) -> str:
    params: Any = job.request.params
    return digest(job.request.tenant, job.href, params and msgspec.json.decode(_encode_sorted(params)))


def _differs(last: Version, new: Version, comparison: Compare) -> bool:
    """Compares what the comparison names. Where the last version lacks that, the text decides."""
    text_differs = last.text_sha256 != new.text_sha256
    if last.rules_digest is None:
        # The first release stored it, and read some pages' text differently. The same body is no change.
        return text_differs and last.sha256 != new.sha256
    if comparison == "fields":
        return last.field_digests != new.field_digests
    formats = new.format_digests
    if comparison == "content" and formats and formats.keys() <= last.format_digests.keys():
        return last.field_digests != new.field_digests or not formats.items() <= last.format_digests.items()
    return text_differs


def _rules_digest(request: Request, policy: Policy) -> str:
    """A digest of all that decides whether a body is accepted, and what is made from it."""
    formats = sorted(policy.formats_for(request))
    extract = policy.extract.updated(request.extract)
    return digest(encode([formats, policy.expect, request.expect, extract, policy.skip_checks]))


def _tenant_meta_digest(job: Job) -> str | None:
    return digest(job.request.tenant, bytes(job.request.meta)) if job.round else None
