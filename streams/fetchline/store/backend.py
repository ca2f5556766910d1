"""What a place to keep objects must do, and how objects are named."""

import re
from collections.abc import AsyncIterator
from typing import NamedTuple, Protocol

from fetchline.errors import FetchlineError

KEY = re.compile(r"\d{4}-\d\d-\d\d/[0-9a-f]{2}/(?P<sha256>[0-9a-f]{64})\.[a-z0-9]+")
"""The day of writing, then the content's hash. Nothing else in a store is ever read or deleted."""


class StoreError(FetchlineError):
    """The store could not do what was asked."""


class ObjectInfo(NamedTuple):
    key: str
    size: int
    written_at: float


class Backend(Protocol):
    """Each method raises StoreError."""

    url: str

    async def put(self, key: str, data: bytes, media_type: str) -> None:
        """Returns once the whole object is durable. No reader ever sees a part of it."""

    async def get(self, key: str) -> bytes: ...

    def entries(self) -> AsyncIterator[list[ObjectInfo]]:
        """Our objects, a batch at a time."""

    async def delete(self, keys: list[str]) -> None: ...
