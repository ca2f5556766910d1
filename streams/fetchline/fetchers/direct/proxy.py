"""Gives the direct client the egress proxy for an origin, in the form that it connects with."""

from collections.abc import Mapping
from typing import NamedTuple

from fetchline.fetchers.direct.target import WebOrigin, target_of
from fetchline.fetchers.egress import ProxyVariables


class Proxy(NamedTuple):
    """An egress proxy's address and credentials."""

    origin: WebOrigin
    authorization: str
    """The whole Proxy-Authorization header line, or an empty string."""


class Proxies:
    """The proxy settings of an environment. Raises UsageError if a variable holds no usable URL."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._variables = ProxyVariables(environ)

    def choose(self, origin: WebOrigin) -> Proxy | None:
        """Returns the proxy for an origin, or None if the origin is reached directly."""
        proxy = self._variables.choose(*origin)
        if proxy is None:
            return None
        header_line = f"Proxy-Authorization: {proxy.authorization}\r\n" if proxy.authorization else ""
        return Proxy(target_of(f"{proxy.url}/").origin, header_line)
