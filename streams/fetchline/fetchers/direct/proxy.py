"""Chooses the egress proxy from the standard variables: http_proxy, https_proxy, all_proxy and no_proxy."""

from collections.abc import Mapping
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_network
from typing import NamedTuple

from fetchline.errors import UsageError
from fetchline.fetchers.direct.resolver import is_address
from fetchline.fetchers.direct.target import WebOrigin, basic_credentials, target_of
from fetchline.messages.urls import parse_url


class Proxy(NamedTuple):
    """An egress proxy's address and credentials."""

    origin: WebOrigin
    authorization: str
    """The whole Proxy-Authorization header line, or an empty string."""


class Proxies:
    """The proxy settings of an environment. Raises UsageError if a variable holds no usable URL."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._for_http = _proxy(environ, "http_proxy")
        self._for_https = _proxy(environ, "https_proxy")
        self._exempt_names: set[str] = set()
        self._exempt_networks: list[IPv4Network | IPv6Network] = []
        for entry in _variable(environ, "no_proxy")[1].lower().replace(",", " ").split():
            try:
                self._exempt_networks.append(ip_network(entry.strip("[]"), strict=False))
            except ValueError:
                self._exempt_names.add(entry.removeprefix("*.").strip("."))

    def choose(self, origin: WebOrigin) -> Proxy | None:
        """Returns the proxy for an origin, or None if the origin is reached directly."""
        proxy = self._for_https if origin.secure else self._for_http
        return None if proxy is None or self._exempt(origin) else proxy

    def _exempt(self, origin: WebOrigin) -> bool:
        names, name = self._exempt_names, origin.host.removesuffix(".")
        if "*" in names or str(origin) in names:
            return True
        if is_address(name):
            return any(ip_address(name) in network for network in self._exempt_networks)
        while name:
            if name in names or f"{name}:{origin.port}" in names:
                return True
            name = name.partition(".")[2]
        return False


def _variable(environ: Mapping[str, str], name: str) -> tuple[str, str]:
    """Returns the variable's name as it is set, and its value. Lower case wins, even when it is empty."""
    name = name if name in environ else name.upper()
    return name, environ.get(name, "").strip()


def _proxy(environ: Mapping[str, str], name: str) -> Proxy | None:
    name, value = _variable(environ, name)
    if not value:
        name, value = _variable(environ, "all_proxy")
    if not value:
        return None
    try:
        target = target_of(parse_url(value if "://" in value else f"http://{value}").href)
    except ValueError as error:
        # The value is not repeated: it may hold a password.
        raise UsageError(f"the environment variable {name} is not a proxy's URL: {error}") from None
    credentials = target.userinfo and f"Proxy-Authorization: {basic_credentials(target.userinfo)}\r\n"
    return Proxy(target.origin, credentials)
