"""Web retrieval as durable jobs on Apache Kafka."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fetchline.errors import FetchlineError, UsageError

if TYPE_CHECKING:
    from fetchline.client import BlockingClient, Client, FetchTimeout, Outcome, PageChange, Receipt

__all__ = [
    "BlockingClient",
    "Client",
    "FetchTimeout",
    "FetchlineError",
    "Outcome",
    "PageChange",
    "Receipt",
    "UsageError",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        """Imports the client on first use, so that a command that has no need of Kafka starts quickly."""
        if name in __all__:
            return getattr(import_module("fetchline.client"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
