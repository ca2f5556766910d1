"""Chooses the egress proxy for an origin, from the standard environment variables."""

from collections.abc import Mapping
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_network
from typing import NamedTuple

from fetchline.errors import UsageError
from fetchline.fetchers.direct.target import WebOrigin, basic_credentials, target_of
from fetchline.messages.urls import parse_url


class Proxy(NamedTuple):
    """An egress proxy's address and credentials."""

    origin: WebOrigin
    authorization: str
    """The whole Proxy-Authorization header line, or an empty string."""


class Proxies:
    """Reads http_proxy, https_proxy, all_proxy and no_proxy. Raises UsageError for an unusable proxy."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._for_http = _read_proxy(environ, "http_proxy")
        self._for_https = _read_proxy(environ, "https_proxy")
        self._exempt_names: set[str] = set()
        self._exempt_networks: list[IPv4Network | IPv6Network] = []
        for entry in _read_variable(environ, "no_proxy")[1].lower().replace(",", " ").split():
            try:
                self._exempt_networks.append(ip_network(entry.strip("[]"), strict=False))
            except ValueError:
                self._exempt_names.add(entry.removeprefix("*.").strip("."))

    def choose(self, origin: WebOrigin) -> Proxy | None:
        """Returns the proxy for an origin, or None if the origin is reached directly."""
        proxy = self._for_https if origin.secure else self._for_http
        return None if proxy is None or self._is_exempt(origin.host.removesuffix("."), origin.port) else proxy

    def _is_exempt(self, host: str, port: int) -> bool:
        names = self._exempt_names
        if "*" in names or f"{host}:{port}" in names or f"[{host}]:{port}" in names:
            return True
        try:
            address = ip_address(host)
        except ValueError:
            labels = host.split(".")
            suffixes = (".".join(labels[start:]) for start in range(len(labels)))
            return any(suffix in names or f"{suffix}:{port}" in names for suffix in suffixes)
        return any(address in network for network in self._exempt_networks)


def _read_variable(environ: Mapping[str, str], name: str) -> tuple[str, str]:
    """Returns the spelling that is set, and its value. Lower case wins, even when it is empty."""
    name = name if name in environ else name.upper()
    return name, environ.get(name, "").strip()


def _read_proxy(environ: Mapping[str, str], name: str) -> Proxy | None:
    name, value = _read_variable(environ, name)
    if not value:
        name, value = _read_variable(environ, "all_proxy")
    if not value:
        return None
    try:
        proxy = target_of(parse_url(value if "://" in value else f"http://{value}").href)
    except ValueError as error:
        # The message leaves out the value, which may hold a password.
        raise UsageError(f"the environment variable {name} is not a proxy's URL: {error}") from None
    line = f"Proxy-Authorization: {basic_credentials(proxy.userinfo)}\r\n" if proxy.userinfo else ""
    return Proxy(proxy.origin, line)
