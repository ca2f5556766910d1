"""Posts alerts to a webhook. Delivery is best effort; the events topic is the complete record."""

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
import orjson
import structlog

from fetchline.fetchers.retry_after import parse_retry_after
from fetchline.messages.events import Event

MAX_WAITING = 1000
# The waits between the tries of one alert. They add up to about five minutes.
RETRY_WAITS_S = (1, 2, 5, 10, 30, 60, 60, 60, 60)
_LONGEST_WAIT_S = 120
_POST_TIMEOUT_S = 10
_DRAIN_TIMEOUT_S = 2

_HEADLINES = {
    "breaker_open": "breaker open",
    "provider_account": "provider account in trouble",
    "provider_missing": "jobs held for a missing provider",
    "egress_failing": "the worker cannot reach sites",
    "mass_removal": "a watch's removals are held",
    "budget": "a budget is running out",
    "watch_behind": "a watch is falling behind",
    "settings_mismatch": "the workers' settings differ",
    "reload_failed": "a settings file was refused",
    "yield_dropped": "yield dropped",
    "reason_surged": "a reason surged",
    "rate_limited": "the site answers only 429",
    "records_expired": "requests expired unread",
    "topic_recreated": "requests topic recreated",
    "changelog_diverged": "Kafka lost a commit",
    "marker_skipped": "Kafka skipped a transaction marker",
}

logger = structlog.get_logger()


class _PostFailure(NamedTuple):
    cause: str
    retryable: bool = True
    retry_after_s: float | None = None


class Webhook:
    """Queues alerts and posts them in order, with retries, in a background task."""

    def __init__(self, url: str | None, prefix: str, on_result: Callable[[str], None]) -> None:
        """`on_result` is called after each try, with "delivered", "retried" or "dropped"."""
        self.url = url
        """Where alerts go, if anywhere. After a change, those that are waiting go to the new URL."""
        self._prefix, self._on_result = prefix, on_result
        self._queue: asyncio.Queue[Event] = asyncio.Queue(MAX_WAITING)

    def send(self, alert: Event) -> None:
        """Queues an alert without waiting, or drops it if the queue is full."""
        if self.url is None:
            return
        try:
            self._queue.put_nowait(alert)
        except asyncio.QueueFull:
            self._drop(alert, f"{MAX_WAITING} alerts are waiting already")

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Posts for the length of the block, and then briefly waits for the queue to drain."""
        timeout = aiohttp.ClientTimeout(total=_POST_TIMEOUT_S)
        async with aiohttp.ClientSession(timeout=timeout, trust_env=True) as session:
            posting = asyncio.create_task(self._post_all(session))
            try:
                yield
            finally:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._queue.join(), _DRAIN_TIMEOUT_S)
                posting.cancel()
                await asyncio.wait([posting])
                while not self._queue.empty():
                    self._drop(self._queue.get_nowait(), "the worker stopped")

    async def _post_all(self, session: aiohttp.ClientSession) -> None:
        while True:
            alert = await self._queue.get()
            try:
                await self._deliver(session, alert)
            except asyncio.CancelledError:
                self._drop(alert, "the worker stopped")
                raise
            self._queue.task_done()

    async def _deliver(self, session: aiohttp.ClientSession, alert: Event) -> None:
        body = orjson.dumps(alert_payload(alert, self._prefix))
        waits_s = iter(RETRY_WAITS_S)
        while failure := await self._post(session, body):
            wait_s = next(waits_s, None)
            if wait_s is None or not failure.retryable:
                self._drop(alert, failure.cause)
                return
            self._on_result("retried")
            await asyncio.sleep(min(max(wait_s, failure.retry_after_s or 0), _LONGEST_WAIT_S))
        self._on_result("delivered")

    async def _post(self, session: aiohttp.ClientSession, body: bytes) -> _PostFailure | None:
        if self.url is None:
            return _PostFailure("a reload removed the webhook", retryable=False)
        headers = {"Content-Type": "application/json"}
        try:
            async with session.post(self.url, data=body, headers=headers, allow_redirects=False) as reply:
                status, retry_after = reply.status, reply.headers.get("Retry-After")
        except Exception as error:
            return _PostFailure(_safe_cause(error))
        if status < 300:
            return None
        retryable = status in (408, 429) or status >= 500
        return _PostFailure(f"HTTP {status}", retryable, parse_retry_after(retry_after, time.time()))

    def _drop(self, alert: Event, cause: str) -> None:
        self._on_result("dropped")
        logger.error(
            "webhook_dropped", alert=alert.alert, status=alert.status, domain=alert.domain, cause=cause
        )


def _safe_cause(error: Exception) -> str:
    """Describes an error without its own message, which may contain the secret URL."""
    name, inner = type(error).__name__, error.__cause__
    if isinstance(inner, ssl.SSLError):
        return f"{name}: {getattr(inner, 'verify_message', None) or inner.reason}"
    if isinstance(inner, OSError) and inner.errno:
        return f"{name}: {os.strerror(inner.errno) if inner.errno > 0 else inner.strerror}"
    return name


def alert_payload(alert: Event, prefix: str) -> dict[str, object]:
    """The body to post for an alert.

    `text` is for chat services. Programs read `event`, and match a firing alert to its clearing by
    `incident`.
    """
    subject = f" on {alert.domain}" if alert.domain else ""
    facts = {
        "source": alert.source != alert.domain and alert.source,
        "owner": alert.owner,
        "reason": alert.reason,
    }
    facts_text = ", ".join(f"{name}: {value}" for name, value in facts.items() if value)
    headline = f"[{prefix}] {str(alert.status).upper()}: {_HEADLINES.get(alert.alert or '')}{subject}"
    # The detail can quote a page. Zero-width spaces keep that text from becoming a chat mention or a link.
    detail = " ".join((alert.detail or "").split()).replace("@", "@\u200b").replace("](", "]\u200b(")
    return {
        "text": html.escape(
            f"{headline} ({facts_text})\n{detail}" if facts_text else f"{headline}\n{detail}", quote=False
        ),
        "mrkdwn": False,
        "unfurl_links": False,
        "incident": _incident(alert, prefix),
        "event": msgspec.to_builtins(alert),
    }


def _incident(alert: Event, prefix: str) -> str:
    """The key that an alert's firing and its clearing share."""
    parts = (prefix, alert.alert, alert.domain or "", alert.tenant, alert.watch, alert.partition)
    return "/".join(str(part) for part in parts if part is not None)
