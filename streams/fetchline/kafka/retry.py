"""The retry loop for clients, queries and start-up, which must give up in the end and tell the user why."""

import asyncio
import contextlib
import itertools
import time
from collections.abc import Awaitable, Callable, Iterator
from typing import NoReturn, TypeVar

from fetchline.errors import FetchlineError
from fetchline.kafka.cluster import Cluster
from fetchline.kafka.errors import RetriableError

T = TypeVar("T")

# Long enough for a broker to restart.
RETRY_FOR_S = 60
_FEWEST_ATTEMPTS = 3
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.02, 0.5


async def retry(cluster: Cluster, attempt: Callable[[], Awaitable[T]], for_s: float = RETRY_FOR_S) -> T:
    """Repeats an attempt that raises RetriableError. `for_s` after the first, it raises FetchlineError."""
    give_up_at, pause_s = None, _FIRST_PAUSE_S
    for attempts in itertools.count(1):
        if cluster.is_closed:
            break
        try:
            return await attempt()
        except RetriableError as error:
            give_up_at = give_up_at or time.monotonic() + for_s
            if attempts >= _FEWEST_ATTEMPTS and time.monotonic() > give_up_at:
                _give_up(cluster, error)
        await asyncio.sleep(pause_s)
        pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)
    raise FetchlineError("the client was closed")


@contextlib.contextmanager
def without_retry(cluster: Cluster) -> Iterator[None]:
    """Turns RetriableError into FetchlineError at once, for work that is not safe or not worth repeating."""
    try:
        yield
    except RetriableError as error:
        _give_up(cluster, error)


def _give_up(cluster: Cluster, error: RetriableError) -> NoReturn:
    raise FetchlineError(f"Kafka at {cluster.kafka.bootstrap}: {error}") from None
