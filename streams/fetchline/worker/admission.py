"""Admits the bodies of a call to memory. Those that the budget has no room for wait in a temporary file."""

import pickle
from collections.abc import Sequence
from contextlib import closing

from fetchline.core.calls import Call, Response
from fetchline.fetchers.direct.spool import MemoryBudget, Spool
from fetchline.fetchers.providers import Reply
from fetchline.worker.body_budget import COPIES_OF_BODY, COPIES_PER_FORMAT, MemoryClaim
from fetchline.worker.leased_call import CallProgress


class BodyAdmission:
    """Admits one call's bodies. A call that must wait has its answer, so it gives up its place first."""

    def __init__(self, call: Call, progress: CallProgress) -> None:
        self._progress, self._claim = progress, progress.claim
        self._copies = COPIES_OF_BODY + COPIES_PER_FORMAT * len(call.formats)
        self._reply_bytes = 0

    async def admit_spooled(self, size: int) -> None:
        """Admits a body that is still in the buffer where it arrived."""
        if self._must_wait(size):
            await self._claim.reserve(size * self._copies, size)

    async def admit_reply(self, reply: Reply) -> None:
        """Admits one of a provider's replies. A call may keep them all, so they add up."""
        self._reply_bytes += len(reply.body)
        if self._must_wait(self._reply_bytes):
            holder, reply.body = Response(url=None, status=None, body=reply.body), b""
            await _wait_on_disk(self._claim, self._reply_bytes * self._copies, [holder])
            reply.body = holder.body

    async def admit_responses(self, responses: Sequence[Response]) -> None:
        """Admits the pages that are to be read. Raises FetchError if they cannot be kept on disk."""
        size = sum(map(_size_of, responses))
        if self._must_wait(size):
            await _wait_on_disk(self._claim, size * self._copies, responses)

    def _must_wait(self, size: int) -> bool:
        if self._claim.try_reserve(size * self._copies):
            return False
        self._progress.report_answer()
        return True


async def _wait_on_disk(claim: MemoryClaim, needed: int, responses: Sequence[Response]) -> None:
    """Empties the responses until the claim has `needed`, and then fills them again.

    The write blocks on purpose: bodies that queued for a thread would be in memory meanwhile.
    """
    with closing(Spool(MemoryBudget(0))) as spool:
        pickle.dump(
            [(each.body, each.supplied, each.files, each.provider_reply) for each in responses],
            spool,
            protocol=4,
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
