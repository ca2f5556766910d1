"""Prepares a response for reading, and describes the error responses that need no reading."""

import hashlib
import re
from http import HTTPStatus
from typing import Any, NamedTuple

import msgspec

from fetchline.core.calls import Call, Response
from fetchline.messages.identity import MAX_URL_CHARS, canonical_url, fragment_route, record_key, web_url
from fetchline.messages.outcome import Page
from fetchline.messages.reasons import Code
from fetchline.messages.request import Format
from fetchline.pages.body import SNIFF_BYTES, Body, is_decoded_file, is_garbled
from fetchline.pages.content.formats import body_to_judge, formats_to_make
from fetchline.pages.discovery import lists_urls
from fetchline.pages.fields.rules import needs_text
from fetchline.pages.task import PageTask
from fetchline.pages.verdict.fast_check import find_title
from fetchline.pages.verdict.http_evidence import matching_header
from fetchline.pages.verdict.signals import all_signals, codes_named_by, header_names
from fetchline.pages.words import quote, title_variants, without_lone_surrogates
from fetchline.settings import Policy

_STATUS_NAMES = {status.value: f"{status.value} {status.phrase}" for status in HTTPStatus}
_CANONICAL_LINK = re.compile(r"""<([^<>]*+)>[^<]{0,100}?rel\s*=\s*["']?canonical\b""", re.IGNORECASE)


class PageIdentity(NamedTuple):
    """The fields of an outcome that say which page it is."""

    final_url: str | None
    canonical_url: str | None
    record_key: str


def identify_page(call: Call, response: Response, source: str, sha256: str) -> PageIdentity:
    """Identifies a page by its URL. Without one, it goes by the request's `params` or the body's hash."""
    # In a site job the call's URL is the seed's, which is not this page's.
    final = web_url(response.url) or (None if call.request.crawl else web_url(call.url))
    if final is None:
        params = None if call.request.crawl else call.request.params
        entity = msgspec.json.encode(params, order="sorted").decode() if params else sha256
        return PageIdentity(None, None, record_key(source, entity))
    canonical = canonical_url(final)
    if call.request.render:
        canonical += _rendered_route(call, final)
    return PageIdentity(final[:MAX_URL_CHARS], canonical[:MAX_URL_CHARS], record_key(source, canonical))


def _rendered_route(call: Call, final: str) -> str:
    """The route that a browser showed. Providers often report the final URL without its fragment."""
    requested = None if call.request.crawl or "#" in final else web_url(call.request.url)
    return fragment_route(requested or final)


def why_undecodable(response: Response, body: Body) -> str | None:
    """Says why the response's text is not a page, or returns None. A provider's own formats count too."""
    start = response.body[:SNIFF_BYTES].decode(errors="ignore") if response.transcoded else ""
    if is_decoded_file(start) or (body.kind == "binary" and is_garbled(start)):
        return "the provider passed a binary file as text"
    if body.garbled:
        return (
            f"much of the body is not valid {body.encoding} text"
            if body.encoding
            else "the text decoder failed"
        )
    for name, value in response.supplied.items():
        if isinstance(value, str) and (is_decoded_file(value[:SNIFF_BYTES]) or is_garbled(value)):
            return f"the provider's {name} is a binary file, or text that it failed to decode"
    return None


def build_task(call: Call, response: Response, policy: Policy, body: Body, page: Page) -> PageTask:
    """The task of reading a response under the request's and the source's rules."""
    judged = body_to_judge(body, response.supplied)
    data = response.supplied.get("data")
    headers = response.headers
    # In a site job the request's URL is the seed, so a page at another URL is not a redirect.
    requested_url = page.final_url if call.request.crawl else web_url(call.request.url)
    link = _CANONICAL_LINK.search(headers["link"][:8192]) if "link" in headers else None
    extract = policy.extract.updated(call.request.extract)
    formats = formats_to_make(call.formats, judged, response.supplied, extract)
    markdown = response.supplied.get("markdown")
    chunks_supplied_markdown = "chunks" in formats and "markdown" not in formats and isinstance(markdown, str)
    if judged.kind == "binary" and judged is not body:  # A provider sent only a screenshot or the like.
        formats = ()
    elif chunks_supplied_markdown:
        formats = tuple(name for name in formats if name != "chunks")
    task = PageTask(
        kind=judged.kind,
        utf8=judged.utf8,
        media_type=body.media_type or judged.media_type,
        final_url=page.final_url,
        requested_url=requested_url,
        redirect_urls=tuple(filter(None, map(web_url, call.trail))),
        headers={name: headers[name][:200] for name in header_names() if name in headers},
        canonical_link=link[1] if link else None,
        is_page_rendering=judged is not body and judged.kind == "text",
        data=None if data is None else msgspec.json.encode(data),
        markdown_to_chunk=markdown if chunks_supplied_markdown else None,
        skipped_codes=policy.skipped_codes,
        source_rules=policy.expect,
        request_rules=call.request.expect,
        formats=formats,
        extract=extract,
        hash_text=call.track_changes,
        finds_links=call.crawl_role is not None,
        is_rendered=call.request.render,
        robots_header=headers.get("x-robots-tag", "")[:1000],
    )
    if task.kind == "binary" and _needs_text_of_file(task, call.formats):
        task.utf8 = response.body
    return task


def input_digest(task: PageTask, body: Body, page: Page) -> str:
    """A digest of all that the task's result depends on. The body's own hash stands for its text."""
    inputs = msgspec.json.encode(
        [page.sha256, body.encoding, msgspec.structs.replace(task, utf8=b"")], order="deterministic"
    )
    return hashlib.sha256(inputs).hexdigest()[:32]


def _needs_text_of_file(task: PageTask, requested: tuple[Format, ...]) -> bool:
    """Whether a binary body must be converted. A caller who takes only its bytes has those compared."""
    has_text_rules = any(needs_text(rules) or rules.kind or rules.fields for rules in task.rules)
    return bool(task.formats) or has_text_rules or (task.hash_text and not requested)


def sitemap_task(call: Call, response: Response, page: Page) -> PageTask | None:
    """The task of reading a response as a crawl's sitemap, if it is one."""
    if call.crawl_role == "sitemap" or (call.crawl_role == "seed" and lists_urls(response.body)):
        return PageTask(
            kind="binary",
            utf8=response.body,
            is_sitemap=True,
            is_rendered=call.request.render,
            final_url=page.final_url,
            requested_url=call.request.url,
        )
    return None


def describe_error(status: int, body: Body, headers: dict[str, str]) -> tuple[str | None, str]:
    """The title of an error page, and a detail that says whether it is a challenge. Nothing is parsed."""
    title = find_title(body.utf8)[0] if body.kind == "html" else None
    detail = _STATUS_NAMES.get(status, str(status))
    if status == 304:
        detail += ", to a request that was not conditional"
    elif status in (403, 405, 429, 503) and (
        evidence := _challenge_evidence(title, body.utf8[:32_768].lower(), headers)
    ):
        detail += f", with a challenge page: {evidence}"
    return title, detail


def _challenge_evidence(title: str | None, markup: bytes, headers: dict[str, str]) -> str | None:
    signals = next(signals for signals in all_signals() if signals.code is Code.CHALLENGE)
    if name := matching_header(signals, headers):
        return f"it has the header {name}"
    # A 429 that says "Too Many Requests" is only repeating its status.
    lines = title_variants(title) if title else []
    if title and any(
        Code.CHALLENGE in codes_named_by(line) and "many requests" not in line for line in lines
    ):
        return f"the title is {quote(title)}"
    return next((f"its markup has {marker.decode()}" for marker in signals.markup if marker in markup), None)


def replace_lone_surrogates(supplied: dict[Format, Any]) -> dict[Format, Any]:
    """Replaces lone surrogates in a provider's formats with U+FFFD, because UTF-8 cannot encode them."""
    try:
        msgspec.json.encode(supplied)
    except UnicodeEncodeError:
        return {name: _replace_in(value) for name, value in supplied.items()}
    return supplied


def _replace_in(value: Any) -> Any:
    if isinstance(value, str):
        return without_lone_surrogates(value)
    if isinstance(value, dict):
        return {_replace_in(key): _replace_in(item) for key, item in value.items()}
    return [_replace_in(item) for item in value] if isinstance(value, list) else value
