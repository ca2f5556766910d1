"""Finds the URL that a response redirects to, by a 3xx status or by an immediate refresh."""

import re

import ada_url
from selectolax.lexbor import LexborHTMLParser

from fetchline.fetchers.direct.target import Target, target_of
from fetchline.fetchers.direct.wire import ResponseHead
from fetchline.fetchers.failure import FetchError
from fetchline.messages.reasons import Code
from fetchline.messages.urls import mask_password, parse_url
from fetchline.pages.body import read_body

MAX_LOCATION_CHARS = 16 * 1024
MAX_REFRESH_PAGE_BYTES = 8 * 1024
"""A page that only redirects is short. Longer pages are not searched, which saves parsing them twice."""

_HIGH_BYTE = re.compile(r"[\x80-\xff]")
# The HTML standard's "declarative refresh", with a delay of under two seconds.
_REFRESH = re.compile(
    r"\s*+0*[01](?:\.[0-9.]*+)?(?=[\s;,])\s*+[;,]?+\s*+(?:url\s*+=\s*+)?+(.+)", re.I | re.S | re.A
)


def is_redirect(status: int) -> bool:
    return 300 <= status < 400 and status != 304


def location_of(head: ResponseHead, base: Target) -> str:
    """Returns the absolute URL in a 3xx response's Location. Raises FetchError if it cannot be followed."""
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


def refresh_of(head: ResponseHead, body: bytes, base: Target) -> str | None:
    """Returns the URL of an immediate Refresh header or <meta> refresh, if it names another web page."""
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


def _meta_refresh(head: ResponseHead, body: bytes) -> str | None:
    if len(body) > MAX_REFRESH_PAGE_BYTES or b"refresh" not in body.lower():
        return None
    content_type = head.headers.get("content-type", "text/html")
    if "html" not in content_type.lower():
        return None
    # A browser with scripts skips <noscript>, where a refresh leads to "please enable JavaScript".
    markup = re.sub(r"(?i)(</?)noscript\b", r"\1noframes", read_body(body, content_type).text)
    meta = LexborHTMLParser(markup).css_first('meta[http-equiv="refresh" i][content]')
    return meta.attributes["content"] if meta else None


def _escape_bytes(value: str) -> str:
    """Percent-encodes bytes over 127, so that the server gets them back unchanged in any charset."""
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
