"""The asynchronous client."""

import asyncio
from collections.abc import AsyncGenerator, Iterable, Mapping
from contextlib import AsyncExitStack, aclosing
from pathlib import Path
from typing import Any, Self, Unpack

from fetchline.client.session import Session
from fetchline.client.streams import stream_outcomes, stream_pages
from fetchline.client.values import (
    Outcome,
    OutcomeFilter,
    PageChange,
    Receipt,
    RequestFields,
    checked_request,
    public_outcome,
)
from fetchline.client.waiter import OutcomeWaiter
from fetchline.client.watches import stop_watches, write_watches
from fetchline.errors import FetchlineError, UsageError
from fetchline.kafka.sender import RecordToSend, Sender
from fetchline.messages.outcome import outcome_key
from fetchline.messages.request import DEFAULT_TENANT
from fetchline.messages.urls import mask_password
from fetchline.settings import Settings, settings_from
from fetchline.settings.loading import merged, read_tables

DEFAULT_TIMEOUT_S = 30
# The job's deadline comes this much before the caller's, so that its outcome can still say what went wrong.
_REPLY_SHARE, _REPLY_MAX_S = 0.25, 2
_COUNT_WORKERS_S = 0.5
_TIMEOUT_CAUSES = {0: "no worker is running", None: "Kafka does not say whether a worker is running"}


class FetchTimeout(FetchlineError, TimeoutError):
    """No outcome came within the time budget. If the request was sent, it still gets one."""


class Client:
    """Sends requests to a deployment and reads its outcomes. Use it with `async with`.

    `target` is a bootstrap address or whole settings. What is not given comes from `config`, else from
    ./fetchline.toml, and from the environment, as for the command.
    """

    def __init__(
        self,
        target: str | Settings | None = None,
        *,
        topic_prefix: str | None = None,
        config: str | Path | None = None,
    ) -> None:
        if isinstance(target, Settings):
            if topic_prefix or config:
                raise UsageError("give the client whole settings, or `topic_prefix` and `config`; not both")
            self.settings = target
        else:
            given = {"bootstrap": target, "topic_prefix": topic_prefix}
            kafka = {key: value for key, value in given.items() if value is not None}
            self.settings = settings_from(
                merged(read_tables(Path(config) if config else None), {"kafka": kafka})
            )
        self._cleanup: AsyncExitStack | None = None

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as cleanup:
            self._session = await cleanup.enter_async_context(Session(self.settings))
            await self._session.find_public_topics()
            sender = Sender(self._session.cluster, self.settings.names.requests)
            self._sender = await cleanup.enter_async_context(sender)
            self._waiter = await cleanup.enter_async_context(aclosing(OutcomeWaiter(self._session, sender)))
            self._cleanup = cleanup.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        cleanup, self._cleanup = self._require_open(), None
        await cleanup.aclose()

    async def fetch(
        self,
        url: str | None = None,
        *,
        timeout_s: float = DEFAULT_TIMEOUT_S,
        resolve: bool = True,
        headers: Mapping[str, str] | None = None,
        **fields: Unpack[RequestFields],
    ) -> Outcome:
        """Fetches one page within `timeout_s`, and returns its outcome, accepted or not.

        A repeat gets the first job's outcome. Raises FetchTimeout if none comes, as when no worker runs.
        `headers` are those of the Kafka record, such as `traceparent`.
        """
        self._require_open()
        if not 0 < timeout_s <= 1e9:
            raise UsageError(f"timeout_s is {timeout_s}; give a number of seconds above 0")
        given: dict[str, Any] = {"url": url, **fields}
        if given.get("deadline") is None and given.get("deadline_s") is None:
            given["deadline_s"] = timeout_s - min(timeout_s * _REPLY_SHARE, _REPLY_MAX_S)
        try:
            async with asyncio.timeout(timeout_s):
                return await self._fetch(given, headers, resolve)
        except TimeoutError:
            what = mask_password(url or "the request")[:200]
            workers = await self._session.count_workers_within(_COUNT_WORKERS_S)
            cause = _TIMEOUT_CAUSES.get(workers, "workers are running, but are busy or have stalled")
            raise FetchTimeout(f"no outcome for {what} within {timeout_s:g} s; {cause}") from None

    async def submit(
        self,
        url: str | None = None,
        *,
        headers: Mapping[str, str] | None = None,
        **fields: Unpack[RequestFields],
    ) -> Receipt:
        """Sends one request, and returns once Kafka has stored it."""
        (receipt,) = await self.submit_many([{"url": url, **fields}], headers=headers)
        return receipt

    async def submit_many(
        self,
        requests: Iterable[str | Mapping[str, Any]],
        *,
        headers: Mapping[str, str] | None = None,
        **shared: Unpack[RequestFields],
    ) -> list[Receipt]:
        """Sends URLs or whole requests, with `shared` as their defaults. If one is invalid, none is sent."""
        self._require_open()
        if isinstance(requests, str):
            raise UsageError("submit_many takes a list of URLs; for one, use submit")
        checked = [
            checked_request({**shared, **({"url": request} if isinstance(request, str) else request)})
            for request in requests
        ]
        origins = await self._sender.send(_record_to_send(record, headers) for _, record in checked)
        return [
            Receipt.of(request.id, request.tenant, origin)
            for (request, _), origin in zip(checked, origins, strict=True)
        ]

    async def outcomes(
        self,
        *,
        group: str | None = None,
        follow: bool = True,
        resolve: bool = True,
        **matching: Unpack[OutcomeFilter],
    ) -> AsyncGenerator[Outcome, None]:
        """Outcomes from the oldest that Kafka has, or from `since`; without `follow`, up to the newest.

        With `group`, it reads in that consumer group, and commits an outcome when asked for the next one.
        """
        self._require_open()
        outcomes = stream_outcomes(self._session, group, follow=follow, resolve=resolve, **matching)
        async with aclosing(outcomes):
            async for outcome in outcomes:
                yield outcome

    async def watch(
        self,
        name: str,
        url: str | None = None,
        *,
        every_s: float,
        max_every_s: float | None = None,
        **fields: Unpack[RequestFields],
    ) -> None:
        """Declares a watch, or replaces the one with this name, and returns once Kafka has stored it."""
        self._require_open()
        watch = {"url": url, "every_s": every_s, "max_every_s": max_every_s, **fields}
        await write_watches(self._session, {name: watch})

    async def unwatch(self, name: str, *, purge: bool = False) -> list[str]:
        """Stops a watch, or all of a list's, and returns their names. `purge` also removes their pages."""
        self._require_open()
        return (await stop_watches(self._session, name, purge=purge)).names

    async def pages(
        self, *, watch: str | None = None, group: str | None = None, follow: bool = True, resolve: bool = True
    ) -> AsyncGenerator[PageChange, None]:
        """The changes of watched pages, from the oldest that Kafka has; without `follow`, up to the newest.

        `watch` is the name of a watch or of a list. `group` is as for `outcomes`.
        """
        self._require_open()
        changes = stream_pages(self._session, group, watch, follow=follow, resolve=resolve)
        async with aclosing(changes):
            async for change in changes:
                yield change

    async def _fetch(
        self, given: dict[str, Any], headers: Mapping[str, str] | None, resolve: bool
    ) -> Outcome:
        may_repeat = given.get("id") is not None
        if not may_repeat:
            given["id"] = self._waiter.new_id(given.get("tenant") or DEFAULT_TENANT)
        request, record = checked_request(given)
        key = outcome_key(request.tenant, str(request.id)).encode()
        outcome = await self._waiter.send_and_wait(_record_to_send(record, headers), key, may_repeat)
        return await public_outcome(outcome, self.settings, resolve=resolve)

    def _require_open(self) -> AsyncExitStack:
        if self._cleanup is None:
            raise UsageError("the client is not open; use it inside `async with`")
        return self._cleanup


def _record_to_send(record: bytes, headers: Mapping[str, str] | None) -> RecordToSend:
    encoded = tuple((name, value.encode()) for name, value in (headers or {}).items())
    return RecordToSend(record, headers=encoded)
