"""Records on the jobs topic: what one partition sends to another."""

import msgspec
from msgspec import Struct

from fetchline.core.state.rows import Job, Version
from fetchline.messages.outcome import Origin
from fetchline.messages.reasons import Code
from fetchline.messages.stored import Stored, decode_stored


class Ending(Struct, kw_only=True, omit_defaults=True, gc=False):
    """How a job ended, for its first partition, which keeps the repeat marker and the versions."""

    job: str
    domain: str
    origin: Origin
    accepted_at: float | None = None
    version: Version | None = None
    reason: Code | None = None
    # What a job that ended on another domain tells its own domain's breaker.
    redirected: bool = False
    code: Code | None = None
    detail: str = ""
    probing: bool = False
    counted: bool = False


class JobMessage(Stored):
    """Exactly one field is set. Only `new` can be a repeat."""

    new: Job | None = None
    handoff: Job | None = None
    ending: Ending | None = None


_DECODER = msgspec.json.Decoder(JobMessage)


def decode_job_message(value: bytes | None) -> JobMessage:
    return decode_stored(_DECODER, value or b"")
