"""From a finished job to the target's page: the item, its status, its formats and its files."""

import base64
import time
from typing import Any

from fetchline.core.calls import Response
from fetchline.fetchers.providers.description import DONE, Content, Missing, Records, first_rule
from fetchline.fetchers.providers.exchange import Exchange, Stop
from fetchline.fetchers.providers.json_codec import dump_json, parse_json
from fetchline.fetchers.providers.replies import as_status, select
from fetchline.fetchers.providers.selectors import Scope, as_text, is_true
from fetchline.fetchers.retry_after import parse_retry_after
from fetchline.messages.reasons import Code
from fetchline.messages.request import Format
from fetchline.messages.urls import parse_url

_MAX_FILES = 100
_MAX_FILE_NAME_BYTES = 255
_MAX_URL_CHARS = 16_384
_BINARY = frozenset({"raw", "screenshot", "pdf"})
# The first of these that the item has is judged as the page.
_BODIES: tuple[Format, ...] = ("html", "raw", "data", "markdown")
_CONTENT_TYPES = {"data": "application/json", "markdown": "text/markdown"}
# They describe the transfer from the target to the provider, not the body that we hold.
_TRANSFER_HEADERS = frozenset({"content-encoding", "content-length", "transfer-encoding"})


async def read_result(exchange: Exchange, scope: Scope) -> Response:
    """`scope` holds the reply that said that the job is done."""
    result = exchange.description.result
    if result.request:
        scope = await exchange.ask("read", result.request, scope | {"count": 0})
    item = await _collect(exchange, result.records, scope) if result.records else select(result.item, scope)
    if item is None and result.missing:
        raise await _why_missing(exchange, result.missing)
    if item is None:
        raise exchange.stop(Code.BAD_REPLY, "the job is done, but the reply has no result")
    reply = exchange.reply
    response = await read_item(exchange, scope | {"item": item}, exchange.call.url)
    if exchange.policy.keep_raw:
        response.provider_reply = exchange.mask(reply.decode(errors="replace")).encode()
    return response


async def read_item(exchange: Exchange, scope: Scope, url: str | None) -> Response:
    """The last two layers: the item's own verdict, and the target's status."""
    result = exchange.description.result
    exchange.note_tokens(scope)
    rule = first_rule(result.rules, "read", scope)
    if rule is not None and rule.then != DONE:
        raise Stop(exchange.verdict(rule, scope, "the page failed"))
    headers = _headers(select(result.headers, scope))
    cached = select(result.cached, scope)
    response = Response(
        url=web_url(select(result.url, scope)) or url,
        status=as_status(select(result.status, scope)),
        headers=headers,
        retry_after_s=parse_retry_after(headers["retry-after"], time.time())
        if "retry-after" in headers
        else None,
        cached=None if cached is None else is_true(cached),
        provider_job_id=exchange.job_id,
        cost=exchange.cost,
    )
    if response.status is not None and response.status >= 300:
        # An error page is not worth paid reads.
        await _read_body(exchange, scope, response, follow=False)
        return response
    if is_true(select(result.truncated, scope)):
        raise exchange.stop(Code.CONTENT_TOO_LARGE, "the provider cut the output short")
    await _read_formats(exchange, scope, response)
    await _read_files(exchange, scope, response)
    return response


def web_url(value: Any) -> str | None:
    try:
        return parse_url(value).href if isinstance(value, str) and len(value) <= _MAX_URL_CHARS else None
    except ValueError:
        return None


async def _read_formats(exchange: Exchange, scope: Scope, response: Response) -> None:
    body_format = await _read_body(exchange, scope, response, follow=True)
    if body_format is None:
        raise exchange.stop(Code.BAD_REPLY, "the job is done, but its result has no content")
    for name in exchange.call.formats:
        if name == body_format:
            continue
        content = exchange.description.formats.get(name)
        value = None if content is None else await _read_content(exchange, scope, name, content, follow=True)
        if value is not None:
            response.supplied[name] = value


async def _read_body(exchange: Exchange, scope: Scope, response: Response, *, follow: bool) -> Format | None:
    for name in _BODIES:
        content = exchange.description.formats.get(name)
        value = (
            None if content is None else await _read_content(exchange, scope, name, content, follow=follow)
        )
        if value is None:
            continue
        if name in _CONTENT_TYPES:
            response.headers["content-type"] = _CONTENT_TYPES[name]
            response.supplied[name] = value
        if name == "data":
            value = dump_json(value).decode()
        response.transcoded = isinstance(value, str)
        response.body = value.encode() if isinstance(value, str) else value
        _check_size(exchange, len(response.body))
        return name
    return None


async def _read_content(
    exchange: Exchange, scope: Scope, name: Format, content: Content, *, follow: bool
) -> Any:
    """Bytes for a binary format, a value for JSON, else text. An inline value wins, even an empty one."""
    value = select(content.inline, scope)
    if value is None:
        token, route = select(content.ref, scope), exchange.description.result.reference
        if not (follow and is_true(token) and route):
            return None
        value = await exchange.download(route, scope | {"ref": token})
        _check_size(exchange, len(value))
        if content.encoding == "json" and (value := parse_json(value)) is None:
            raise exchange.stop(Code.BAD_REPLY, f"the stored {name} is not JSON")
    elif content.encoding != "json":
        value = _decode_inline(exchange, name, content, value)
    if name == "links":
        return [link for link in value if isinstance(link, str)] if isinstance(value, list) else None
    if isinstance(value, bytes) and name not in _BINARY:
        return _stored_text(value, name)
    return value.encode() if isinstance(value, str) and name in _BINARY else value


def _decode_inline(exchange: Exchange, name: Format, content: Content, value: Any) -> str | bytes:
    if not isinstance(value, str):
        raise exchange.stop(Code.BAD_REPLY, f"the result's {name} is not text")
    if content.encoding == "text":
        return value
    try:
        encoded = value.partition(",")[2] if value.startswith("data:") else value
        return base64.b64decode("".join(encoded.split()), validate=True)
    except ValueError:
        raise exchange.stop(Code.BAD_REPLY, f"the result's {name} is not Base64") from None


def _stored_text(stored: bytes, name: Format) -> str | bytes:
    """HTML that is not UTF-8 is the target's own bytes, and is left to say what its encoding is."""
    try:
        return stored.decode()
    except UnicodeDecodeError:
        return stored if name == "html" else stored.decode(errors="replace")


async def _read_files(exchange: Exchange, scope: Scope, response: Response) -> None:
    files = exchange.description.result.files
    names = files.names(scope) if files else None
    if files is None or not isinstance(names, list):
        return
    if len(names) > _MAX_FILES:
        raise exchange.stop(Code.CONTENT_TOO_LARGE, f"the result has over {_MAX_FILES} files")
    for name in dict.fromkeys(map(as_text, names)):
        if len(name.encode()) > _MAX_FILE_NAME_BYTES:
            raise exchange.stop(Code.CONTENT_TOO_LARGE, f"a file's name is over {_MAX_FILE_NAME_BYTES} bytes")
        response.files[name] = await exchange.download(files.request, scope | {"ref": name})
        _check_size(exchange, sum(map(len, response.files.values())))


async def _collect(exchange: Exchange, records: Records, scope: Scope) -> list[Any]:
    """All the records of a run. Too many is a failure: a part must not pass for the whole."""
    collected: list[Any] = []
    cursors: list[Any] = []
    size = 0
    while True:
        items = records.items(scope)
        if not isinstance(items, list):
            raise exchange.stop(Code.BAD_REPLY, "the result is not a list of records")
        collected += items
        size += len(exchange.reply)
        _check_size(exchange, size)
        cursor = exchange.cursor_after(records, scope | {"count": len(collected)})
        if cursor is None:
            return collected
        if cursor in cursors:
            raise exchange.stop(Code.BAD_REPLY, f"the paging does not advance past {len(collected)} records")
        cursors.append(cursor)
        if len(cursors) >= records.max_calls:
            raise exchange.stop(Code.CONTENT_TOO_LARGE, f"the records take over {records.max_calls} calls")
        route = exchange.description.result.request or exchange.description.poll
        scope = await exchange.next_page(records, route, cursor, len(collected))


async def _why_missing(exchange: Exchange, missing: Missing) -> Stop:
    scope = await exchange.ask("read", missing.request, exchange.scope)
    what = "the job ended without a page"
    rule = first_rule(missing.rules, "read", scope)
    if rule is None or rule.then == DONE:
        return exchange.stop(Code.JOB_FAILED, exchange.explain(what, scope))
    return Stop(exchange.verdict(rule, scope, what))


def _check_size(exchange: Exchange, size: int) -> None:
    if size > (limit := exchange.policy.max_body_bytes):
        raise exchange.stop(Code.CONTENT_TOO_LARGE, f"the result is over `max_body_bytes`, {limit}")


def _headers(told: Any) -> dict[str, str]:
    if not isinstance(told, dict):
        return {}
    return {
        name.lower(): ", ".join(map(as_text, value)) if isinstance(value, list) else as_text(value)
        for name, value in told.items()
        if name.lower() not in _TRANSFER_HEADERS
    }
