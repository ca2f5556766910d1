"""A record on the polls topic."""

from typing import Literal

from msgspec import Struct

from fetchline.messages.times import Time


class Due(Struct, kw_only=True, gc=False):
    """A poll or a retry has come due. It only marks its job ready, so a repeat or a stale one is harmless."""

    v: Literal[1]
    type: Literal["poll", "retry"]
    at: Time
    domain: str
    id: str
    tenant: str
    provider: str
    provider_job_id: str | None
    job: str
    """The key of the job's row in the partition's state."""
    token: int
    """The event is ignored unless the job still holds this token."""
