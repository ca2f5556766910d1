"""The types that a program passes to the client and gets back from it."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, Literal, NamedTuple, TypedDict

import msgspec

from fetchline.errors import UsageError
from fetchline.messages import outcome as wire
from fetchline.messages.request import (
    MAX_REQUEST_BYTES,
    Compare,
    Crawl,
    Expect,
    Extract,
    Format,
    Request,
    job_id_of,
)
from fetchline.messages.validation_errors import explain
from fetchline.settings import Settings
from fetchline.store import read_ref

_TEXT_FORMATS = ("html", "clean_html", "markdown", "text")
_JSON_FORMATS = ("links", "chunks", "data")


class RequestFields(TypedDict, total=False):
    """The fields of a request, other than its URL. None is the same as absent."""

    id: str | int | None
    tenant: str | None
    batch: str | None
    provider: str | None
    render: bool | None
    formats: Sequence[Format] | None
    expect: Expect | Mapping[str, Any] | None
    extract: Extract | Mapping[str, Any] | None
    track_changes: bool | None
    compare: Compare | None
    priority: int | None
    not_before: datetime | str | None
    deadline: datetime | str | None
    deadline_s: float | None
    crawl: Crawl | Mapping[str, Any] | None
    params: Mapping[str, Any] | Sequence[Any] | None
    provider_job_id: str | None
    meta: Any


class OutcomeFilter(TypedDict, total=False):
    """Which outcomes to read. All that are given must match."""

    tenant: str | None
    batch: str | None
    state: wire.OutcomeState | None
    since: datetime | None


class Receipt(NamedTuple):
    """A request that Kafka has stored. Its outcome has the same `origin`."""

    id: str
    tenant: str
    origin: wire.Origin

    @classmethod
    def of(cls, job_id: object, tenant: str, origin: wire.Origin) -> "Receipt":
        return cls(job_id_of(job_id, origin.partition, origin.offset), tenant, origin)


class Outcome(wire.Outcome, kw_only=True):
    """An outcome, with `meta` and `request` as Python values."""

    meta: Any
    request: Any = None

    @property
    def accepted(self) -> bool:
        return self.state == "accepted"


class PageChange(msgspec.Struct, kw_only=True):
    """A record of the pages topic: a watched page is new, has changed or is gone."""

    key: str
    """The record's Kafka key. It stays the same for as long as the watch has the page."""
    watch: str
    change: Literal["new", "changed", "gone"]
    url: str | None
    tenant: str | None = None
    meta: Any = None
    page: wire.Page | None = None
    """None if the page is gone, as `tenant` and `meta` then are."""


def encode_fields(fields: Mapping[str, Any], subject: str) -> bytes:
    """The fields that are not None, as a JSON object. Raises UsageError, which names the subject."""
    try:
        return msgspec.json.encode({name: value for name, value in fields.items() if value is not None})
    except (TypeError, ValueError, RecursionError) as error:
        raise UsageError(f"{subject}: it cannot be written as JSON: {error}") from None


def checked_request(fields: Mapping[str, Any]) -> tuple[Request, bytes]:
    """The request and its record's value. A wrong field raises UsageError; a wrong URL gets an outcome."""
    record = encode_fields(fields, "request")
    try:
        request = msgspec.json.decode(record, type=Request)
    except msgspec.ValidationError as error:
        raise UsageError(f"request: {explain(error, Request)}") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"request: it cannot be read back as JSON: {error}") from None
    if len(record) > MAX_REQUEST_BYTES:
        raise UsageError(f"request: it takes {len(record)} bytes, and the limit is {MAX_REQUEST_BYTES}")
    return request, record


async def public_outcome(outcome: wire.Outcome, settings: Settings, *, resolve: bool) -> Outcome:
    """The outcome as callers get it. With `resolve`, each of `page.refs` is read into `page.content`."""
    if resolve and outcome.page:
        await resolve_refs(outcome.page, settings)
    decoded = {"meta": value_of(outcome.meta), "request": value_of(outcome.request)}
    return Outcome(**msgspec.structs.asdict(outcome) | decoded)


async def resolve_refs(page: wire.Page, settings: Settings) -> None:
    """Reads each of `page.refs` from the store into `page.content`."""
    for name, url in page.refs.items():
        data = await read_ref(url, settings)
        if name in _JSON_FORMATS:
            page.content[name] = msgspec.json.decode(data)
        else:
            page.content[name] = data.decode() if name in _TEXT_FORMATS else data


def value_of(raw: msgspec.Raw) -> Any:
    """Decodes JSON. What Python cannot hold, such as 1e999, stays as bytes rather than stop the reader."""
    try:
        return msgspec.json.decode(raw) if len(raw) else None
    except (ValueError, RecursionError):
        return bytes(raw)
