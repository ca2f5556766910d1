"""The client for code that is not asynchronous."""

import asyncio
import threading
from collections.abc import AsyncGenerator, Coroutine, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self, TypeVar, Unpack

from fetchline.client.client import DEFAULT_TIMEOUT_S, Client
from fetchline.client.values import Outcome, OutcomeFilter, PageChange, Receipt, RequestFields
from fetchline.errors import UsageError
from fetchline.settings import Settings

T = TypeVar("T")


class BlockingClient:
    """`Client` on a thread of its own, with the same methods. Use it with `with`; threads may share it."""

    def __init__(
        self,
        target: str | Settings | None = None,
        *,
        topic_prefix: str | None = None,
        config: str | Path | None = None,
    ) -> None:
        self._client = Client(target, topic_prefix=topic_prefix, config=config)
        self._loop: asyncio.AbstractEventLoop | None = None

    def __enter__(self) -> Self:
        loop = self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=_run_loop, args=[loop], name="fetchline-client", daemon=True)
        self._thread.start()
        try:
            self._wait(self._client.__aenter__())
        except BaseException:
            self._stop_thread()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self._wait(self._client.__aexit__())
        finally:
            self._stop_thread()

    def fetch(
        self,
        url: str | None = None,
        *,
        timeout_s: float = DEFAULT_TIMEOUT_S,
        resolve: bool = True,
        headers: Mapping[str, str] | None = None,
        **fields: Unpack[RequestFields],
    ) -> Outcome:
        self._require_open()
        return self._wait(
            self._client.fetch(url, timeout_s=timeout_s, resolve=resolve, headers=headers, **fields)
        )

    def submit(
        self,
        url: str | None = None,
        *,
        headers: Mapping[str, str] | None = None,
        **fields: Unpack[RequestFields],
    ) -> Receipt:
        self._require_open()
        return self._wait(self._client.submit(url, headers=headers, **fields))

    def submit_many(
        self,
        requests: Iterable[str | Mapping[str, Any]],
        *,
        headers: Mapping[str, str] | None = None,
        **shared: Unpack[RequestFields],
    ) -> list[Receipt]:
        self._require_open()
        # A generator is read on the caller's thread, because it may use a database cursor.
        listed = requests if isinstance(requests, str) else list(requests)
        return self._wait(self._client.submit_many(listed, headers=headers, **shared))

    def outcomes(
        self,
        *,
        group: str | None = None,
        follow: bool = True,
        resolve: bool = True,
        **matching: Unpack[OutcomeFilter],
    ) -> Iterator[Outcome]:
        return self._iterate(self._client.outcomes(group=group, follow=follow, resolve=resolve, **matching))

    def watch(
        self,
        name: str,
        url: str | None = None,
        *,
        every_s: float,
        max_every_s: float | None = None,
        **fields: Unpack[RequestFields],
    ) -> None:
        self._require_open()
        self._wait(self._client.watch(name, url, every_s=every_s, max_every_s=max_every_s, **fields))

    def unwatch(self, name: str, *, purge: bool = False) -> list[str]:
        self._require_open()
        return self._wait(self._client.unwatch(name, purge=purge))

    def pages(
        self, *, watch: str | None = None, group: str | None = None, follow: bool = True, resolve: bool = True
    ) -> Iterator[PageChange]:
        return self._iterate(self._client.pages(watch=watch, group=group, follow=follow, resolve=resolve))

    def _iterate(self, stream: AsyncGenerator[T, None]) -> Iterator[T]:
        """Yields a stream's items. If the caller stops early, the stream is closed when garbage collected."""

        async def next_item() -> T | None:
            return await anext(stream, None)

        while self._require_open() and (item := self._wait(next_item())) is not None:
            yield item

    def _require_open(self) -> asyncio.AbstractEventLoop:
        if self._loop is None:
            raise UsageError("the client is not open; use it inside `with`")
        return self._loop

    def _wait(self, call: Coroutine[Any, Any, T]) -> T:
        future = asyncio.run_coroutine_threadsafe(call, self._require_open())
        try:
            return future.result()
        finally:
            future.cancel()

    def _stop_thread(self) -> None:
        loop, self._loop = self._require_open(), None
        loop.call_soon_threadsafe(loop.stop)
        self._thread.join()


def _run_loop(loop: asyncio.AbstractEventLoop) -> None:
    """Runs the loop until it is stopped, and then cancels its tasks and closes its generators."""
    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        runner.get_loop().run_forever()
