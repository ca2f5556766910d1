"""Finds the stored objects that watches still need, which `prune` must keep."""

import re
import time
from contextlib import aclosing
from functools import partial

from fetchline.client.reader import fetch_partition
from fetchline.client.session import Session
from fetchline.kafka.offsets import read_bounds
from fetchline.kafka.retry import retry
from fetchline.store.backend import OBJECT_KEY

_OBJECT_KEY = re.compile(OBJECT_KEY.pattern.encode())
_DAY_S = 86_400
# Far longer than a worker takes from writing an object to sending the record that names it.
_IN_FLIGHT_S = 3600


async def objects_to_keep(session: Session) -> tuple[set[str], float]:
    """The keys of the objects that watched pages name, and the time before which any other may be deleted.

    That time is the start of the UTC day. A key begins with the day of writing, so a record that is sent
    from now on cannot name an older object. Raises FetchlineError.
    """
    names = session.names
    day_began_at = (time.time() - _IN_FLIGHT_S) // _DAY_S * _DAY_S
    keys: set[str] = set()
    # A page may be on its way through the jobs topic. Reading in that order, no record can slip past.
    for topic in (names.jobs, names.pages):
        await session.find_topics(topic)
        keys |= await _keys_named_on(session, topic)
    return keys, day_began_at


async def _keys_named_on(session: Session, topic: str) -> set[str]:
    """The object keys in a topic's records. Open transactions are read too, because they may yet commit."""
    keys: set[str] = set()
    bounds = await retry(session.cluster, partial(read_bounds, session.cluster, topic))
    for partition, (start, _, end) in zip(session.partitions(topic), bounds[topic], strict=True):
        async with aclosing(fetch_partition(session, partition, start, end, committed=False)) as runs:
            async for messages, _ in runs:
                for message in messages:
                    keys.update(match[0].decode() for match in _OBJECT_KEY.finditer(message.value or b""))
    return keys
