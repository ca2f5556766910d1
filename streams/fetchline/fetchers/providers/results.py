"""Reads the result of a finished job: the target's status, the page, its formats and its files."""

import base64
import time
from typing import Any
from urllib.parse import unquote_plus

import ada_url

from fetchline.core.calls import Response
from fetchline.fetchers.providers.context import CallContext, CallEnded
from fetchline.fetchers.providers.description import (
    DONE,
    PAGE_FORMATS,
    ApiRoute,
    FormatSource,
    MissingSection,
    PagedList,
    RecordsSection,
    first_rule,
)
from fetchline.fetchers.providers.replies import as_status, as_web_url, select
from fetchline.fetchers.providers.selectors import Scope, is_true
from fetchline.fetchers.providers.templates import as_text
from fetchline.fetchers.ranges import is_whole_range
from fetchline.fetchers.retry_after import parse_retry_after
from fetchline.messages.reasons import Code
from fetchline.messages.request import Format
from fetchline.pages.body import SNIFF_BYTES, is_decoded_file
from fetchline.pages.untyped_json import dump_json, parse_lenient_json

_MAX_FILES = 100
_MAX_FILE_NAME_BYTES = 255
_MAX_CURSOR_CHARS = 8192
_BINARY_FORMATS = frozenset({"raw", "screenshot", "pdf"})
_CONTENT_TYPES = {"data": "application/json", "markdown": "text/markdown"}
# These headers describe the transfer from the target to the provider, not the body that we hold.
_TRANSFER_HEADERS = frozenset({"content-encoding", "content-length", "transfer-encoding"})


async def read_result(context: CallContext, scope: Scope) -> Response:
    """Reads a finished job's result. `scope` holds the reply that reported the job as done."""
    result = context.description.result
    if result.request:
        scope = await context.request_json("read", result.request, scope | {"count": 0})
    records = result.records
    item = await _collect_records(context, records, scope) if records else select(result.item, scope)
    if item is None and result.missing:
        raise await _diagnose_missing(context, result.missing)
    if item is None:
        raise context.unusable("the job is done, but the reply has no result")
    reply = context.last_json_reply
    response = await read_item(context, scope | {"item": item}, context.call.url)
    if context.policy.keep_raw:
        response.provider_reply = context.mask(reply.decode(errors="replace")).encode()
    return response


async def read_item(context: CallContext, scope: Scope, url: str | None) -> Response:
    """Turns the scope's `item` into a response, after the rules of `result` have passed it."""
    result = context.description.result
    context.item_scopes.append(scope)
    rule = first_rule(result.rules, "read", scope)
    if rule is not None and rule.then != DONE:
        raise CallEnded(context.apply_rule(rule, scope, "the page failed"))
    headers = _target_headers(select(result.headers, scope))
    cached = select(result.cached, scope)
    response = Response(
        url=as_web_url(select(result.url, scope)) or url,
        status=as_status(select(result.status, scope)),
        headers=headers,
        retry_after_s=parse_retry_after(headers.get("retry-after"), time.time()),
        cached=None if cached is None else is_true(cached),
        provider_job_id=context.job_id,
        cost=context.cost,
    )
    if response.status is not None and response.status >= 300:
        # We spend no reads on an error page, so only an inline body is taken.
        await _read_body(context, scope, response, read_references=False)
        return response
    if response.status == 206 and not is_whole_range(headers):
        raise context.end_with(Code.INCOMPLETE, "the site sent only a part of the page (status 206)")
    if is_true(select(result.truncated, scope)):
        raise context.end_with(Code.CONTENT_TOO_LARGE, "the provider cut the output short")
    body_format = await _read_body(context, scope, response, read_references=True)
    if body_format is None:
        raise context.unusable("the job is done, but its result has no content")
    for name in context.call.formats:
        if name != body_format and (value := await _read_format(context, scope, name)) is not None:
            response.supplied[name] = value
    await _read_files(context, scope, response)
    return response


async def _read_body(
    context: CallContext, scope: Scope, response: Response, *, read_references: bool
) -> Format | None:
    """Sets the response's body from the first page format that the item has, and returns that format."""
    for name in PAGE_FORMATS:
        value = await _read_format(context, scope, name, read_references=read_references)
        if value is None:
            continue
        if name in _CONTENT_TYPES:
            response.headers["content-type"] = _CONTENT_TYPES[name]
            response.supplied[name] = value
        if name == "data":
            value = dump_json(value).decode()
        response.transcoded = isinstance(value, str)
        response.body = value.encode() if isinstance(value, str) else value
        _check_size(context, len(response.body))
        return name
    return None


async def _read_format(
    context: CallContext, scope: Scope, name: Format, *, read_references: bool = True
) -> Any:
    """Reads one format: bytes if it is binary, a value if it is JSON, and otherwise text.

    An inline value wins over a reference, even if it is empty.
    """
    source = context.description.formats.get(name)
    if source is None:
        return None
    value = select(source.inline, scope)
    if value is None:
        token, route = select(source.ref, scope), context.description.result.reference
        if not (read_references and is_true(token) and route):
            return None
        value = await context.download(route, scope | {"ref": token})
        _check_size(context, len(value))
        if source.encoding == "json" and (value := parse_lenient_json(value)) is None:
            raise context.unusable(f"the stored {name} is not JSON")
    elif source.encoding != "json":
        value = _decode_inline(context, name, source, value)
    if name == "links":
        return [link for link in value if isinstance(link, str)] if isinstance(value, list) else None
    if isinstance(value, bytes) and name not in _BINARY_FORMATS:
        return _stored_text(value, name)
    if not (isinstance(value, str) and name in _BINARY_FORMATS):
        return value
    if not value.isascii() and is_decoded_file(value[:SNIFF_BYTES]):
        raise context.end_with(
            Code.UNDECODABLE, f"the result's {name} is a binary file that was passed as text"
        )
    return value.encode()


def _decode_inline(context: CallContext, name: Format, source: FormatSource, value: Any) -> str | bytes:
    if not isinstance(value, str):
        raise context.unusable(f"the result's {name} is not text")
    if source.encoding == "text":
        return value
    try:
        encoded = value.partition(",")[2] if value.startswith("data:") else value
        digits = "".join(encoded.split())
        return base64.b64decode(digits + "=" * (-len(digits) % 4), validate=True)
    except ValueError:
        raise context.unusable(f"the result's {name} is not Base64") from None


def _stored_text(stored: bytes, name: Format) -> str | bytes:
    """Decodes downloaded text. HTML that is not UTF-8 stays bytes, since it declares its own encoding."""
    try:
        return stored.decode()
    except UnicodeDecodeError:
        return stored if name == "html" else stored.decode(errors="replace")


async def _read_files(context: CallContext, scope: Scope, response: Response) -> None:
    files = context.description.result.files
    names = files.names(scope) if files else None
    if files is None or not isinstance(names, list):
        return
    if len(names) > _MAX_FILES:
        raise context.end_with(Code.CONTENT_TOO_LARGE, f"the result has over {_MAX_FILES} files")
    for name in dict.fromkeys(map(as_text, names)):
        if len(name.encode()) > _MAX_FILE_NAME_BYTES:
            raise context.end_with(
                Code.CONTENT_TOO_LARGE, f"a file's name is over {_MAX_FILE_NAME_BYTES} bytes"
            )
        response.files[name] = await context.download(files.request, scope | {"ref": name})
        _check_size(context, sum(map(len, response.files.values())))


async def _collect_records(context: CallContext, records: RecordsSection, scope: Scope) -> list[Any]:
    """Reads all the records of a job. Too many is a failure, so that a part never passes for the whole."""
    collected: list[Any] = []
    cursors: list[Any] = []
    size = 0
    while True:
        items = records.items(scope)
        if not isinstance(items, list):
            raise context.unusable("the result is not a list of records")
        collected += items
        size += len(context.last_json_reply)
        _check_size(context, size)
        cursor = cursor_after(context, records, scope | {"count": len(collected)})
        if cursor is None:
            return collected
        if cursor in cursors:
            raise context.unusable(f"the paging does not advance past {len(collected)} records")
        cursors.append(cursor)
        if len(cursors) >= records.max_calls:
            raise context.end_with(Code.CONTENT_TOO_LARGE, f"the records take over {records.max_calls} calls")
        route = context.description.result.request or context.description.poll
        scope = await next_page(context, records, route, cursor, len(collected))


async def next_page(
    context: CallContext, listing: PagedList, route: ApiRoute, cursor: Any, count: int
) -> Scope:
    """Requests the page of a list at `cursor`. `count` is the number of items before it."""
    target = cursor if listing.next_url else None
    return await context.request_json(
        "read", route, context.scope | {"cursor": cursor, "count": count}, target
    )


def cursor_after(context: CallContext, listing: PagedList, scope: Scope) -> Any:
    """Returns the cursor of a list's next page, or None after the last page.

    Of a next URL only the path and query are kept, so a reply cannot send us to another origin.
    """
    cursor = select(listing.next_url or listing.next_cursor, scope)
    if cursor is None or cursor == "" or cursor is False:
        return None
    try:
        if len(as_text(cursor)) > _MAX_CURSOR_CHARS:
            raise ValueError
        if not listing.next_url:
            return cursor
        url = ada_url.URL(as_text(cursor), base=f"{context.account.origin}{context.account.base_path}/")
        if not url.pathname.startswith("/"):
            raise ValueError
    except ValueError:
        raise context.unusable("the pointer to the next page is not usable") from None
    # The query stays as it was written, apart from the key, which each request adds.
    key_name, pairs = context.description.auth.name, url.search[1:].split("&")
    query = "&".join(pair for pair in pairs if unquote_plus(pair.partition("=")[0]) != key_name)
    return f"{url.pathname}?{query}" if query else url.pathname


async def _diagnose_missing(context: CallContext, missing: MissingSection) -> CallEnded:
    """Asks the provider why a finished job has no result, and returns the failure to raise."""
    scope = await context.request_json("read", missing.request, context.scope)
    what = "the job ended without a page"
    rule = first_rule(missing.rules, "read", scope)
    if rule is None or rule.then == DONE:
        return context.end_with(Code.JOB_FAILED, context.with_message(what, scope))
    return CallEnded(context.apply_rule(rule, scope, what))


def _check_size(context: CallContext, size: int) -> None:
    if size > (limit := context.policy.max_body_bytes):
        raise context.end_with(Code.CONTENT_TOO_LARGE, f"the result is over `max_body_bytes`, {limit}")


def _target_headers(reported: Any) -> dict[str, str]:
    if not isinstance(reported, dict):
        return {}
    return {
        name.lower(): ", ".join(map(as_text, value)) if isinstance(value, list) else as_text(value)
        for name, value in reported.items()
        if name.lower() not in _TRANSFER_HEADERS
    }
