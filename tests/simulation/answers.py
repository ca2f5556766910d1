"""The results that sites and providers give."""

from fetchline.core.calls import Accepted, Failed, Validators
from fetchline.messages.outcome import Page


def accepted(url, html):
    page = Page(
        final_url=url,
        canonical_url=url,
        status=200,
        fetched_at="2030-03-17T17:46:40.000Z",
        record_key=str(url),
        text_sha256="same",
        content={"html": html},
    )
    return Accepted(page=page, size=len(html), validators=Validators('"v1"'))


def failed(call, code, status=None, retry_after_s=None, *, own_rule=False):
    """The detail is the lease's token, by which the checks know a failure again in a job's history."""
    return Failed(code, str(call.token), None, status, retry_after_s, own_rule)
