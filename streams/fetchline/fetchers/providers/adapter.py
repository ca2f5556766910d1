"""The hook for what a description cannot express, such as signed requests or XML replies."""

from importlib.resources.abc import Traversable
from typing import Any, ClassVar

from fetchline.fetchers.providers.http import Outgoing, Reply

ENTRY_POINTS = "fetchline.providers"


class Adapter:
    """Python code that changes a provider's requests and replies.

    Subclass it, and name the class in the `fetchline.providers` entry point group.
    """

    description: ClassVar[Traversable]
    """The provider's TOML description."""

    def __init__(self, key: str | None, options: dict[str, Any]) -> None:
        self.key = key
        self.options = options

    def prepare(self, request: Outgoing) -> None:
        """Changes a request just before it goes to the configured origin."""

    def translate(self, request: Outgoing, reply: Reply) -> None:
        """Changes a reply before the description reads it."""
