"""Turns what a site answered into a verdict, and stores what will not travel in the record."""

import hashlib
import re
import time
from collections.abc import Callable
from typing import Any

import msgspec

from fetchline.core.calls import Accepted, Call, Failed, Response, Validators
from fetchline.errors import UsageError
from fetchline.messages.outcome import Page
from fetchline.messages.reasons import Code, code_for_status
from fetchline.messages.times import format_time
from fetchline.pages import expect_fault
from fetchline.pages.body import Body, read_body
from fetchline.pages.content import Blob, Content, formats_to_make, gather, judged_body, split
from fetchline.pages.identity import MAX_URL_CHARS, canonical_url, record_key, web_url
from fetchline.pages.reading import read_page
from fetchline.pages.task import Task
from fetchline.settings import Policy, Settings
from fetchline.store import Store, StoreError

ENVELOPE_BYTES = 16 * 1024
"""Room in a record for the rest of an outcome: its names, history, refs and Kafka's own framing."""

_VALIDATOR = re.compile(r"[\x21-\x7e][\x20-\x7e]{0,255}")
_encode = msgspec.json.Encoder().encode


class Finisher:
    def __init__(self, settings: Settings, record_limit: Callable[[], int]) -> None:
        """`record_limit` gives the largest record, in bytes, that the outcome topics take."""
        check_rules(settings)
        self._settings = settings
        self._record_limit = record_limit
        self._store = Store(settings.store)

    async def finish(self, call: Call, response: Response) -> Accepted | Failed:
        policy = self._settings.policy_of(call.domain)
        result: Accepted | Failed
        if response.status == 304 and call.validators is not None:
            page = self._facts(call, response, None)
            result = Accepted(page=page, validators=_validators(response, call.validators))
        else:
            body = read_body(
                response.body, response.headers.get("content-type"), transcoded=response.transcoded
            )
            page = self._facts(call, response, body)
            result = await self._judge(call, response, policy, body, page)
            if policy.keep_raw:
                result = await self._keep_raw(response, page, result)
        result.provider_job_id = response.provider_job_id
        result.cost = response.cost
        return result

    async def aclose(self) -> None:
        pass

    def _facts(self, call: Call, response: Response, body: Body | None) -> Page:
        final = web_url(response.url) or web_url(call.url)
        canonical = final and canonical_url(final)
        entity = canonical or msgspec.json.encode(call.request.params, order="sorted").decode()
        data = response.body or (_encode(response.supplied) if response.supplied else b"")
        return Page(
            final_url=final and final[:MAX_URL_CHARS],
            canonical_url=canonical and canonical[:MAX_URL_CHARS],
            status=response.status,
            content_type=body.media_type if body else None,
            fetched_at=format_time(time.time()),
            record_key=record_key(self._settings.source_of(call.domain), entity),
            sha256=hashlib.sha256(data).hexdigest() if body else None,
            bytes=len(data),
        )

    async def _judge(
        self, call: Call, response: Response, policy: Policy, body: Body, page: Page
    ) -> Accepted | Failed:
        status = response.status
        if status is not None and (code := code_for_status(status)):
            return Failed(code, str(status), page, status, response.retry_after_s)
        judged = judged_body(body, response.supplied)
        data = response.supplied.get("data")
        task = Task(
            kind=judged.kind,
            utf8=judged.utf8,
            media_type=judged.media_type,
            url=page.final_url,
            asked=call.request.url,
            trail=call.trail,
            data=None if data is None else _encode(data),
            skipped=policy.skipped_codes,
            source_rules=policy.expect,
            own_rules=call.request.expect,
            formats=formats_to_make(call.formats, judged, response.supplied),
            hash_text=call.track_changes,
        )
        reading = read_page(task)
        page.title, page.fields = reading.title, reading.fields
        content = reading.fault or gather(call.formats, response, body, reading.made)
        if not isinstance(content, dict):
            return Failed(content.code, content.detail, page, None, response.retry_after_s, content.own_rule)
        page.text_sha256 = reading.text_sha256
        try:
            size = await self._place(content, call, page)
        except StoreError as error:
            return Failed(Code.STORE_FAILED, str(error), page)
        return Accepted(
            page=page, size=size, validators=_validators(response) if call.track_changes else None
        )

    async def _place(self, content: Content, call: Call, page: Page) -> int:
        """Puts each format in the page or in the store, and returns the page's size in a record."""
        facts_size = len(_encode(page))
        request = call.request
        taken = facts_size + len(request.meta) + len(request.url or "") + ENVELOPE_BYTES
        room = min(self._settings.store.inline_max_bytes, self._record_limit() - taken)
        inline, blobs = split(content, room)
        page.refs = await self._write(blobs)
        page.content = inline
        return facts_size + sum(map(len, inline.values()))

    async def _keep_raw(self, response: Response, page: Page, result: Accepted | Failed) -> Accepted | Failed:
        if isinstance(result, Failed) and result.code is Code.STORE_FAILED:
            return result
        blobs: dict[Any, Blob] = {}
        if response.body and "raw" not in page.refs:
            blobs["raw"] = Blob(response.body, page.content_type or "application/octet-stream")
        if response.provider_reply:
            blobs["provider_reply"] = Blob(response.provider_reply, "application/json")
        try:
            page.refs |= await self._write(blobs)
        except StoreError as error:
            page.content = {}
            if isinstance(result, Accepted):
                return Failed(Code.STORE_FAILED, str(error), page)
            # The site's refusal stands: to retry for the store's sake would ask a site that said no.
            result.detail += f"; the raw page was not kept: {error}"
        return result

    async def _write(self, blobs: dict[str, Blob]) -> dict[str, str]:
        urls = {blob: await self._store.put(*blob) for blob in dict.fromkeys(blobs.values())}
        return {name: urls[blob] for name, blob in blobs.items()}


def check_rules(settings: Settings) -> None:
    policies = {"defaults": settings.defaults} | {f"sources.{n}": s for n, s in settings.sources.items()}
    for key, policy in policies.items():
        if policy.expect and (fault := expect_fault(policy.expect)):
            raise UsageError(f"settings: in `{key}`, {fault}")


def _validators(response: Response, known: Validators | None = None) -> Validators | None:
    """The response's validators, where they can be sent back as they are; else the known ones."""

    def usable(name: str) -> str | None:
        value = response.headers.get(name, "").strip()
        return value if _VALIDATOR.fullmatch(value) else None

    etag = usable("etag") or (known.etag if known else None)
    last_modified = usable("last-modified") or (known.last_modified if known else None)
    return Validators(etag, last_modified) if etag or last_modified else None
