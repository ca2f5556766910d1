"""Change tracking: compares a page with the version that the same tenant last got."""

from fetchline.core.calls import Accepted, Validators
from fetchline.core.context import Context
from fetchline.core.state.job_rows import Job, Version
from fetchline.core.state.queues import digest

NOT_MODIFIED = 304


def tracks_changes(context: Context, job: Job) -> bool:
    wanted = job.request.track_changes
    return context.policy_of(job).track_changes if wanted is None else wanted


def attach_last_version(context: Context, job: Job, *, tracked: bool) -> None:
    """Copies the page's last version into the job, which then carries it wherever it is redirected."""
    if not tracked:
        job.version = None
    elif job.started_at is None or job.version is None:
        job.version = context.table.get(Version, _name(job))


def validators_for(job: Job) -> Validators | None:
    """The validators for a conditional request, if the last version came from the URL about to be fetched."""
    version = job.version
    return version.validators if version and version.url_digest == digest(job.url) else None


def compare(context: Context, job: Job, accepted: Accepted) -> Version:
    """Sets the page's `changed`, and returns the version to remember."""
    page, last = accepted.page, job.version
    validators = accepted.validators
    if last and page.status == NOT_MODIFIED:
        page.sha256, page.text_sha256 = last.sha256, last.text_sha256
        page.title, page.content_type = last.title, last.content_type
        validators = validators or last.validators
    page.changed = last is None or page.text_sha256 != last.text_sha256
    return Version(
        name=_name(job),
        expires_at=context.now + context.settings.worker.versions_s,
        url_digest=digest(job.url),
        sha256=page.sha256,
        text_sha256=page.text_sha256,
        title=page.title,
        content_type=page.content_type,
        validators=validators,
    )


def _name(job: Job) -> str:
    return digest(job.request.tenant, job.href, job.request.params)
