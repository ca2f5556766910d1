"""A record on the control topic."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from fetchline.messages.request import Name


class Command(Struct, omit_defaults=True, forbid_unknown_fields=True):
    """An operator's action. Every selector that is given must match, and at least one is needed."""

    type: Literal["pause", "resume", "cancel"]
    by: Name | None = None
    note: Annotated[str, Meta(max_length=4096)] | None = None
    domain: Name | None = None
    source: Name | None = None
    provider: Name | None = None
    tenant: Name | None = None
    batch: Name | None = None
    id: Name | int | None = None
    # For a resume: the watch, or the list of watches, whose held removals may go.
    watch: Name | None = None
    # For a cancel: the end offset of each partition of the requests topic when the command was sent.
    # Without it, record timestamps decide which requests came before the command.
    before_offsets: dict[int, int] | None = None
