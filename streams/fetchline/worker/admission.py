"""Admits the bodies of a call to memory. Those that the budget has no room for wait in a temporary file."""

import pickle
from collections.abc import Sequence
from contextlib import closing

from fetchline.core.calls import Call, Response
from fetchline.fetchers.direct.spool import MemoryBudget, Spool
from fetchline.worker.body_budget import MemoryClaim

# While it is read, a body is held as bytes, as text of up to four bytes a character, and on its way to a
# helper. Each format is held as text and as encoded bytes.
COPIES_OF_BODY = 6
COPIES_PER_FORMAT = 2


def memory_needed(call: Call, body_bytes: int) -> int:
    """How much memory it takes to turn bodies of this size into the call's result."""
    return body_bytes * (COPIES_OF_BODY + COPIES_PER_FORMAT * len(call.formats))


async def admit(call: Call, claim: MemoryClaim, responses: Sequence[Response]) -> None:
    """Returns when the claim covers the responses. Raises FetchError if they cannot be kept on disk."""
    size = sum(map(_size_of, responses))
    if not claim.try_reserve(memory_needed(call, size)):
        await wait_on_disk(claim, memory_needed(call, size), responses)


async def wait_on_disk(claim: MemoryClaim, needed: int, responses: Sequence[Response]) -> None:
    """Empties the responses until the claim has `needed`, and then fills them again.

    The write blocks on purpose: bodies that queued for a thread would be in memory meanwhile.
    """
    with closing(Spool(MemoryBudget(0))) as spool:
        pickle.dump(
            [(each.body, each.supplied, each.files, each.provider_reply) for each in responses], spool, 4
        )
        for response in responses:
            response.body, response.supplied, response.files, response.provider_reply = b"", {}, {}, None
        await claim.reserve(needed, spool.size)
        for response, parts in zip(responses, pickle.loads(spool.read()), strict=True):
            response.body, response.supplied, response.files, response.provider_reply = parts


def _size_of(response: Response) -> int:
    parts = (
        response.body,
        response.provider_reply or b"",
        *response.supplied.values(),
        *response.files.values(),
    )
    return sum(len(part if isinstance(part, str | bytes) else pickle.dumps(part)) for part in parts)
