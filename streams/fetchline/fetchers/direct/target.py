"""A serialised URL, cut into what a request needs. Nothing is normalised or escaped again."""

from base64 import b64encode
from typing import NamedTuple
from urllib.parse import unquote_to_bytes


class Origin(NamedTuple):
    secure: bool
    host: str
    """A name, or an address without brackets."""
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Target(NamedTuple):
    origin: Origin
    authority: str
    """The Host header."""
    path: str
    """With the query."""
    userinfo: str
    fragment: str
    """With its `#`."""

    @property
    def resource(self) -> str:
        """The URL as a server knows it: no credentials and no fragment."""
        return f"{'https' if self.origin.secure else 'http'}://{self.authority}{self.path}"


def target_of(href: str) -> Target:
    scheme, _, authority, rest = href.split("/", 3)
    userinfo, _, authority = authority.rpartition("@")
    path, mark, fragment = rest.partition("#")
    secure = scheme == "https:"
    if ":" in authority and not authority.endswith("]"):
        host, _, digits = authority.rpartition(":")
        port = int(digits)
    else:
        host, port = authority, 443 if secure else 80
    return Target(Origin(secure, host.strip("[]"), port), authority, "/" + path, userinfo, mark + fragment)


def basic_credentials(userinfo: str) -> str:
    user, _, password = userinfo.partition(":")
    return "Basic " + b64encode(unquote_to_bytes(user) + b":" + unquote_to_bytes(password)).decode()
