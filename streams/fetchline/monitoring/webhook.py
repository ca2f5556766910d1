"""Posts alerts to a webhook, in order, beside the worker. It can lose one; the events topic cannot."""

import asyncio
import contextlib
import html
import os
import ssl
import time
from collections.abc import AsyncIterator, Callable
from typing import NamedTuple

import aiohttp
import msgspec
import structlog

from fetchline.fetchers.retry_after import parse_retry_after
from fetchline.messages.events import Event

MAX_WAITING = 1000
# Between the tries of one alert: about five minutes in all.
RETRY_WAITS_S = (1, 2, 5, 10, 30, 60, 60, 60, 60)
_LONGEST_WAIT_S = 120
_POST_TIMEOUT_S = 10
_LAST_POSTS_S = 2

_HEADLINES = {
    "breaker_open": "breaker open",
    "provider_account": "provider account in trouble",
    "provider_missing": "jobs held for a missing provider",
    "yield_dropped": "yield dropped",
    "reason_surged": "a reason surged",
    "records_expired": "requests expired unread",
    "topic_recreated": "requests topic recreated",
    "changelog_diverged": "Kafka lost a commit",
    "marker_skipped": "Kafka skipped a transaction marker",
}

logger = structlog.get_logger()


class _Trouble(NamedTuple):
    cause: str
    may_pass: bool = True
    wait_s: float | None = None


class Webhook:
    def __init__(
        self, url: str, prefix: str, note: Callable[[str], None], waits_s: tuple[float, ...] = RETRY_WAITS_S
    ) -> None:
        """`note` hears "delivered", "retried" or "dropped"."""
        self._url, self._prefix, self._note, self._waits_s = url, prefix, note, waits_s
        self._waiting: asyncio.Queue[Event] = asyncio.Queue(MAX_WAITING)

    def send(self, alert: Event) -> None:
        try:
            self._waiting.put_nowait(alert)
        except asyncio.QueueFull:
            self._drop(alert, f"{MAX_WAITING} alerts are waiting already")

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        timeout = aiohttp.ClientTimeout(total=_POST_TIMEOUT_S)
        async with aiohttp.ClientSession(timeout=timeout, trust_env=True) as session:
            posting = asyncio.create_task(self._post_all(session))
            try:
                yield
            finally:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._waiting.join(), _LAST_POSTS_S)
                posting.cancel()
                await asyncio.wait([posting])
                while not self._waiting.empty():
                    self._drop(self._waiting.get_nowait(), "the worker stopped")

    async def _post_all(self, session: aiohttp.ClientSession) -> None:
        while True:
            alert = await self._waiting.get()
            try:
                await self._deliver(session, alert)
            except asyncio.CancelledError:
                self._drop(alert, "the worker stopped")
                raise
            self._waiting.task_done()

    async def _deliver(self, session: aiohttp.ClientSession, alert: Event) -> None:
        body = msgspec.json.encode(alert_payload(alert, self._prefix))
        waits_s = iter(self._waits_s)
        while trouble := await self._post(session, body):
            wait_s = next(waits_s, None)
            if wait_s is None or not trouble.may_pass:
                self._drop(alert, trouble.cause)
                return
            self._note("retried")
            await asyncio.sleep(min(max(wait_s, trouble.wait_s or 0), _LONGEST_WAIT_S))
        self._note("delivered")

    async def _post(self, session: aiohttp.ClientSession, body: bytes) -> _Trouble | None:
        headers = {"Content-Type": "application/json"}
        try:
            async with session.post(self._url, data=body, headers=headers, allow_redirects=False) as reply:
                status, retry_after = reply.status, reply.headers.get("Retry-After")
        except Exception as error:
            return _Trouble(_cause_of(error))
        if status < 300:
            return None
        may_pass = status in (408, 429) or status >= 500
        return _Trouble(f"HTTP {status}", may_pass, parse_retry_after(retry_after, time.time()))

    def _drop(self, alert: Event, cause: str) -> None:
        self._note("dropped")
        logger.error(
            "webhook_dropped", alert=alert.alert, status=alert.status, domain=alert.domain, cause=cause
        )


def _cause_of(error: Exception) -> str:
    """Leaves out the error's own text, which may hold the URL."""
    name, inner = type(error).__name__, error.__cause__
    if isinstance(inner, ssl.SSLError):
        return f"{name}: {getattr(inner, 'verify_message', None) or inner.reason}"
    if isinstance(inner, OSError) and inner.errno:
        return f"{name}: {os.strerror(inner.errno) if inner.errno > 0 else inner.strerror}"
    return name


def alert_payload(alert: Event, prefix: str) -> dict[str, object]:
    """`text` is for chat; programs read `event`, and pair a firing with its clearing by `incident`."""
    subject = f" on {alert.domain}" if alert.domain else ""
    facts = {
        "source": alert.source != alert.domain and alert.source,
        "owner": alert.owner,
        "reason": alert.reason,
    }
    about = ", ".join(f"{name}: {value}" for name, value in facts.items() if value)
    headline = f"[{prefix}] {str(alert.status).upper()}: {_HEADLINES.get(alert.alert or '')}{subject}"
    # A detail can quote a page, which must not be able to mention a channel or hide a link behind words.
    detail = " ".join((alert.detail or "").split()).replace("@", "@\u200b").replace("](", "]\u200b(")
    return {
        "text": html.escape(
            f"{headline} ({about})\n{detail}" if about else f"{headline}\n{detail}", quote=False
        ),
        "mrkdwn": False,
        "unfurl_links": False,
        "incident": f"{prefix}/{alert.alert}/{alert.domain or ''}",
        "event": alert,
    }
