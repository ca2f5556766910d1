"""Splits a normalised URL into the parts that a request needs, without escaping anything again."""

from typing import NamedTuple


class WebOrigin(NamedTuple):
    """A URL's scheme, host and port."""

    secure: bool
    host: str
    """A name, or an address without brackets."""
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Target(NamedTuple):
    """The parts of the URL that a request is sent to."""

    origin: WebOrigin
    authority: str
    """The value of the Host header."""
    path: str
    """The path and the query."""
    userinfo: str
    fragment: str
    """The fragment with its `#`, or an empty string."""

    @property
    def resource(self) -> str:
        """The URL without its credentials and its fragment."""
        return f"{'https' if self.origin.secure else 'http'}://{self.authority}{self.path}"


def target_of(href: str) -> Target:
    """Splits a URL that `parse_url` has already normalised."""
    scheme, _, authority, rest = href.split("/", 3)
    userinfo, _, authority = authority.rpartition("@")
    path, mark, fragment = rest.partition("#")
    secure = scheme == "https:"
    if ":" in authority and not authority.endswith("]"):
        host, _, digits = authority.rpartition(":")
        port = int(digits)
    else:
        host, port = authority, 443 if secure else 80
    return Target(WebOrigin(secure, host.strip("[]"), port), authority, "/" + path, userinfo, mark + fragment)
