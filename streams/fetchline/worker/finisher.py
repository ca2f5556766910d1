"""Turns a fetched response into an accepted or failed result, and stores content too large for a record."""

import asyncio
import copy
import hashlib
import re
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Self

import msgspec

from fetchline.core.calls import NOT_MODIFIED, Accepted, Call, Failed, FoundLinks, Response, Validators
from fetchline.errors import UsageError
from fetchline.faults import FaultKind, Faults
from fetchline.messages.outcome import Page
from fetchline.messages.reasons import Code, code_for_status
from fetchline.messages.times import format_time
from fetchline.pages import find_rules_error
from fetchline.pages.body import Body, read_body
from fetchline.pages.content.formats import Blob, Content, blob_of, collect_formats, split_by_size
from fetchline.pages.helper_pool import HelperPool
from fetchline.pages.reading import read_if_cheap
from fetchline.pages.responses import (
    build_task,
    describe_error,
    identify_page,
    input_digest,
    replace_lone_surrogates,
    sitemap_task,
    why_undecodable,
)
from fetchline.pages.task import PageResult, PageTask
from fetchline.pages.verdict.signals import precompile as precompile_signals
from fetchline.settings import Policy, Settings
from fetchline.store import Store, StoreError
from fetchline.worker.body_budget import COPIES_PER_FORMAT

ENVELOPE_BYTES = 16 * 1024
"""The space reserved in a record for the rest of an outcome: ids, history, refs and Kafka's framing."""
THREAD_BYTES = 1024 * 1024
"""A larger body is decoded and hashed off the event loop."""

OnFormats = Callable[[int], None]
"""Is told how much memory the formats take while they are stored. That can be far more than the body."""

_VALIDATOR = re.compile(r"[\x21-\x7e][\x20-\x7e]{0,255}")
_encode = msgspec.json.Encoder().encode


def check_rules(settings: Settings) -> None:
    """Raises UsageError if any `expect` or `extract` in the settings is invalid."""
    for key, policy in settings.policies.items():
        if error := find_rules_error(policy.expect, policy.extract):
            raise UsageError(f"settings: in `{key}`, {error}")


class Finisher:
    """Does the work between a response and its result: decoding, the verdict, the formats and storage."""

    def __init__(
        self, settings: Settings, record_limit: Callable[[], int], faults: Faults | None = None
    ) -> None:
        """`record_limit` returns the size in bytes of the largest record that the outcome topics accept.

        Raises UsageError if any `expect` or `extract` in the settings is invalid.
        """
        check_rules(settings)
        self._settings = settings
        self._record_limit = record_limit
        self._store = Store(settings.store)
        self._store_of_watches = Store.of_watches(settings)
        self._faults = faults or Faults()
        self._helpers = HelperPool()
        precompile_signals()

    def with_settings(self, settings: Settings) -> Self:
        """A finisher with other policies, which shares this one's helpers and stores. Raises UsageError."""
        check_rules(settings)
        other = copy.copy(self)
        other._settings = settings
        return other

    async def finish(
        self, call: Call, response: Response, on_formats: OnFormats = lambda size: None
    ) -> Accepted | Failed:
        """Judges a response. An accepted page has its content inline, or already written to the store."""
        policy = self._settings.policy_of(call.domain)
        result: Accepted | Failed
        if response.status == NOT_MODIFIED and call.validators and call.validators.is_conditional:
            page = self._describe(call, response, None)
            result = Accepted(page=page, validators=_renewed(call.validators, response))
            result.found = FoundLinks() if call.crawl_role else None
        else:
            if len(response.body) > THREAD_BYTES:
                body, page = await asyncio.to_thread(self._decode, call, response)
            else:
                body, page = self._decode(call, response)
            result = await self._judge(call, response, policy, body, page, on_formats)
            if policy.keep_raw:
                result = await self._keep_raw(call, response, page, result)
        result.provider_job_id = response.provider_job_id
        result.cost = response.cost
        return result

    async def aclose(self) -> None:
        await self._helpers.aclose()

    def _decode(self, call: Call, response: Response) -> tuple[Body, Page]:
        if response.supplied:
            response.supplied = replace_lone_surrogates(response.supplied)
        body = read_body(response.body, response.headers.get("content-type"), transcoded=response.transcoded)
        return body, self._describe(call, response, body)

    def _describe(self, call: Call, response: Response, body: Body | None) -> Page:
        """The page's metadata: its URLs, hash and record key. `body` is None for a 304."""
        data = response.body or (_encode(response.supplied) if response.supplied else b"")
        digest = hashlib.sha256(data).hexdigest()
        identity = identify_page(call, response, self._settings.source_of(call.domain), digest)
        return Page(
            final_url=identity.final_url,
            canonical_url=identity.canonical_url,
            status=response.status,
            content_type=body.media_type if body else None,
            fetched_at=format_time(time.time()),
            record_key=identity.record_key,
            sha256=digest if body else None,
            bytes=len(data),
            cached=response.cached,
        )

    async def _judge(
        self, call: Call, response: Response, policy: Policy, body: Body, page: Page, on_formats: OnFormats
    ) -> Accepted | Failed:
        if response.status is not None and (code := code_for_status(response.status)):
            page.title, detail = describe_error(response.status, body, response.headers)
            return Failed(code, detail, page, response.status, response.retry_after_s)
        if task := sitemap_task(call, response, page):
            return await self._read_sitemap(call, task, page)
        if Code.UNDECODABLE not in policy.skipped_codes and (cause := why_undecodable(response, body)):
            return Failed(Code.UNDECODABLE, cause, page)
        task = build_task(call, response, policy, body, page)
        validators = _validators(response, input_digest(task, body, page)) if call.track_changes else None
        has_same_body = _has_same_body(call, validators)
        if has_same_body and call.is_watched:
            found = FoundLinks() if call.crawl_role else None
            return Accepted(page=page, validators=validators, has_same_body=True, found=found)
        # Outside a watch, a 200 always brings its content, so the page is read if a format needs that.
        has_same_body = has_same_body and not task.formats
        reading = PageResult() if has_same_body else await self._read(call, task)
        page.title, page.fields = reading.title, reading.fields
        content = reading.rejection or collect_formats(call.formats, response, body, reading.content)
        if not isinstance(content, dict):
            code, detail, retry_after_s = content.code, content.detail, response.retry_after_s
            return Failed(code, detail, page, None, retry_after_s, content.own_rule, found=reading.found)
        if call.track_changes:
            page.text_sha256 = reading.text_sha256 or page.sha256
        try:
            if response.files:
                files = {f"file:{name}": blob_of(data) for name, data in response.files.items()}
                page.refs = await self._store_blobs(call, files)
            size = await self._attach_content(content, call, page, on_formats)
        except StoreError as error:
            return Failed(Code.STORE_FAILED, str(error), page)
        found = (reading.found or FoundLinks()) if call.crawl_role else None
        accepted = Accepted(page=page, size=size + _size_of(found), found=found)
        if call.track_changes:
            accepted.validators, accepted.has_same_body = validators, has_same_body
            is_large = len(response.body) > THREAD_BYTES
            accepted.format_digests = (
                await asyncio.to_thread(_digests, content) if is_large else _digests(content)
            )
        return accepted

    async def _read(self, call: Call, task: PageTask) -> PageResult:
        return read_if_cheap(task) or await self._helpers.read(task, call.domain, call.request.tenant)

    async def _read_sitemap(self, call: Call, task: PageTask, page: Page) -> Accepted | Failed:
        reading = await self._helpers.read(task, call.domain, call.request.tenant)
        if reading.rejection:
            return Failed(reading.rejection.code, reading.rejection.detail, page, own_rule=True)
        return Accepted(page=page, size=_size_of(reading.found), found=reading.found)

    async def _attach_content(self, content: Content, call: Call, page: Page, on_formats: OnFormats) -> int:
        """Puts each format inline or in the store, and returns the page's encoded size."""
        metadata_size = len(_encode(page))
        request = call.request
        taken = metadata_size + len(request.meta) + len(request.url or "") + ENVELOPE_BYTES
        room = min(self._settings.store.inline_max_bytes, self._record_limit() - taken)
        inline, blobs = split_by_size(content, room)
        if blobs:
            on_formats(COPIES_PER_FORMAT * sum(len(blob.data) for blob in blobs.values()))
            page.refs |= await self._store_blobs(call, blobs)
        page.content = inline
        return metadata_size + sum(map(len, inline.values()))

    async def _keep_raw(
        self, call: Call, response: Response, page: Page, result: Accepted | Failed
    ) -> Accepted | Failed:
        """Stores the raw body and the provider's reply. If that fails, an accepted page becomes a failure."""
        if isinstance(result, Failed) and result.code is Code.STORE_FAILED:
            return result
        blobs: dict[str, Blob] = {}
        if response.body and "raw" not in page.refs:
            blobs["raw"] = Blob(response.body, page.content_type or "application/octet-stream")
        if response.provider_reply:
            blobs["provider_reply"] = Blob(response.provider_reply, "application/json")
        try:
            page.refs |= await self._store_blobs(call, blobs)
        except StoreError as error:
            page.content = {}
            if isinstance(result, Accepted):
                return Failed(Code.STORE_FAILED, str(error), page)
            # Keep the original failure. A store failure would be retried, against a site that refused.
            result.detail += f"; the raw page was not kept: {error}"
        return result

    async def _store_blobs(self, call: Call, blobs: dict[str, Blob]) -> dict[str, str]:
        """Stores each distinct blob once, and returns the URL for each name."""
        store = self._store_of_watches if call.is_watched else self._store
        urls = {blob: await self._store_blob(store, blob) for blob in dict.fromkeys(blobs.values())}
        return {name: urls[blob] for name, blob in blobs.items()}

    async def _store_blob(self, store: Store, blob: Blob) -> str:
        began_at = time.monotonic()
        try:
            url = await store.put(*blob)
        except StoreError as error:
            self._faults.report(FaultKind.STORE_FAILING, "store", error, took_s=time.monotonic() - began_at)
            raise
        self._faults.clear(FaultKind.STORE_FAILING, "store")
        return url


def _size_of(found: FoundLinks | None) -> int:
    return sum(map(len, found.urls)) + sum(map(len, found.sitemaps)) if found else 0


def _digests(content: Content) -> dict[str, str]:
    """A digest of each format, for `compare = "content"`. The spacing and key order of JSON do not count."""

    def bytes_of(value: object) -> bytes:
        if isinstance(value, Blob | str):
            return value.encode() if isinstance(value, str) else value.data
        with suppress(ValueError, RecursionError):
            value = msgspec.json.decode(value) if isinstance(value, msgspec.Raw) else value
        return msgspec.json.encode(value, order="sorted")

    return {name: hashlib.sha256(bytes_of(value)).hexdigest()[:32] for name, value in content.items()}


def _validators(response: Response, input_digest: str | None) -> Validators:
    """Takes the response's ETag and Last-Modified, if they are safe to send back."""

    def usable(name: str) -> str | None:
        value = response.headers.get(name, "").strip()
        return value if _VALIDATOR.fullmatch(value) else None

    return Validators(usable("etag"), usable("last-modified"), input_digest)


def _renewed(known: Validators, not_modified: Response) -> Validators:
    """A 304 need not repeat the validators, so the known ones fill in."""
    new = _validators(not_modified, None)
    return Validators(new.etag or known.etag, new.last_modified or known.last_modified, known.input_digest)


def _has_same_body(call: Call, validators: Validators | None) -> bool:
    return bool(call.validators and validators and call.validators.input_digest == validators.input_digest)
