"""What direct fetches and provider calls share: the proxy variables, and the CAs that TLS trusts."""

import os
import ssl
from base64 import b64encode
from collections.abc import Mapping
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_network
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

import ada_url
import certifi

from fetchline.errors import UsageError
from fetchline.messages.urls import parse_url

# These are OpenSSL's X509_V_ERR codes for a chain that ends at no trusted root.
_UNTRUSTED_CHAIN = frozenset({2, 18, 19, 20, 21})


class EgressProxy(NamedTuple):
    """An HTTP or HTTPS proxy."""

    url: str
    """Its origin, without credentials."""
    authorization: str | None
    """The value of the Proxy-Authorization header, if the variable held credentials."""


class ProxyVariables:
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

    def choose(self, secure: bool, host: str, port: int) -> EgressProxy | None:
        """The proxy for an origin, or None to connect directly. An IPv6 `host` has no brackets."""
        proxy = self._for_https if secure else self._for_http
        return None if proxy is None or self._is_exempt(host.removesuffix("."), port) else proxy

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


def _read_proxy(environ: Mapping[str, str], name: str) -> EgressProxy | None:
    name, value = _read_variable(environ, name)
    if not value:
        name, value = _read_variable(environ, "all_proxy")
    if not value:
        return None
    try:
        url = ada_url.URL(parse_url(value if "://" in value else f"http://{value}").href)
    except ValueError as error:
        # The message leaves out the value, which may hold a password.
        raise UsageError(f"the environment variable {name} is not a proxy's URL: {error}") from None
    if not (url.username or url.password):
        return EgressProxy(url.origin, None)
    return EgressProxy(url.origin, basic_credentials(f"{url.username}:{url.password}"))


def basic_credentials(userinfo: str) -> str:
    """Returns the Basic authorization value for a URL's percent-encoded `user:password`."""
    user, _, password = userinfo.partition(":")
    return "Basic " + b64encode(unquote_to_bytes(user) + b":" + unquote_to_bytes(password)).decode()


def tls_context(ca_file: str | None) -> ssl.SSLContext:
    """A client context that trusts the system's roots (Mozilla's where it has none), and `ca_file`."""
    context = ssl.create_default_context()
    if not context.cert_store_stats()["x509_ca"]:
        context.load_verify_locations(certifi.where())
    if ca_file is not None:
        try:
            context.load_verify_locations(os.path.expanduser(ca_file))
        except ssl.SSLError:
            raise UsageError(f"`network.ca_file`: {ca_file} holds no PEM certificate") from None
        except OSError as error:
            raise UsageError(f"`network.ca_file`: cannot read {ca_file}: {error.strerror}") from None
    # Private CAs often lack extensions that RFC 5280 asks for, and browsers accept them.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


def why_refused(error: ssl.SSLCertVerificationError) -> str:
    """Says why a certificate was refused, and where a private CA goes if that would help."""
    hint = "; a private CA goes in `network.ca_file`" if error.verify_code in _UNTRUSTED_CHAIN else ""
    return error.verify_message.rstrip(".") + hint
