"""Where a response sends us next: a 3xx status, or an immediate refresh. No I/O."""

import re

import ada_url
from selectolax.lexbor import LexborHTMLParser

from fetchline.fetchers.direct.failure import FetchError
from fetchline.fetchers.direct.target import Target, target_of
from fetchline.fetchers.direct.wire import Head
from fetchline.messages.reasons import Code
from fetchline.messages.urls import mask_password, parse_url

MAX_LOCATION_CHARS = 16 * 1024
MAX_REFRESH_PAGE_BYTES = 8 * 1024
"""A page that only forwards is short. A longer one is taken for content, and costs no second parse."""

_HIGH_BYTE = re.compile(r"[\x80-\xff]")
# The HTML standard's "declarative refresh", with a delay of under two seconds.
_REFRESH = re.compile(
    r"\s*+0*[01](?:\.[0-9.]*+)?(?=[\s;,])\s*+[;,]?+\s*+(?:url\s*+=\s*+)?+(.+)", re.I | re.S | re.A
)


def is_redirect(status: int) -> bool:
    return 300 <= status < 400 and status != 304


def location_of(head: Head, base: Target) -> str:
    """The serialised URL that a 3xx names. Raises FetchError."""
    location = head.headers.get("location")
    if not location:
        raise FetchError(Code.REDIRECT, f"status {head.status} came with no Location")
    if head.status in (305, 306):
        raise FetchError(Code.REDIRECT, f"status {head.status} names a proxy, and is never followed")
    try:
        return _resolve(_escape_bytes(location), base)
    except ValueError as error:
        shown = mask_password(location[:MAX_LOCATION_CHARS])[:200]
        raise FetchError(Code.REDIRECT, f"cannot follow the redirect to {shown!r}: {error}") from None


def refresh_of(head: Head, body: bytes, base: Target) -> str | None:
    """Where a browser would go at once from this page, if that is another page that can be fetched."""
    header = head.headers.get("refresh")
    content = _escape_bytes(header) if header else _meta_refresh(head, body)
    match = _REFRESH.match(content) if content else None
    if match is None:
        return None
    reference = match[1]
    if reference[0] in "'\"":
        reference = reference[1:].partition(reference[0])[0]
    try:
        url = _resolve(reference, base)
    except ValueError:
        return None
    return None if target_of(url).resource == base.resource else url


def _meta_refresh(head: Head, body: bytes) -> str | None:
    if len(body) > MAX_REFRESH_PAGE_BYTES or b"refresh" not in body.lower():
        return None
    if "html" not in head.headers.get("content-type", "html").lower():
        return None
    # A browser with scripts skips <noscript>, where a refresh leads to "please enable JavaScript".
    markup = re.sub(r"(?i)(</?)noscript\b", r"\1noframes", body.decode("utf-8", "replace"))
    meta = LexborHTMLParser(markup).css_first('meta[http-equiv="refresh" i][content]')
    return meta.attributes["content"] if meta else None


def _escape_bytes(value: str) -> str:
    """Bytes over 127 go back to the server as they came, whatever their charset."""
    return _HIGH_BYTE.sub(lambda byte: f"%{ord(byte[0]):02X}", value)


def _resolve(reference: str, base: Target) -> str:
    try:
        joined = ada_url.join_url(base.resource, reference)
    except ValueError:
        raise ValueError("it is not a URL") from None
    if len(joined) > MAX_LOCATION_CHARS:
        raise ValueError(f"it is over {MAX_LOCATION_CHARS:,} characters")
    href = parse_url(joined).href
    return href if "#" in href else href + base.fragment
