"""URLs as browsers read them (WHATWG), and the names that derive from them."""

import re
from typing import NamedTuple

import ada_url

_PASSWORD = re.compile(r"(?i)(https?:[/\\]*[^/\\?#:\s]*:)[^/\\?#\s]*@")


class WebUrl(NamedTuple):
    href: str
    """The serialised URL, with any credentials and fragment."""
    domain: str
    """The host: lower case, ASCII, no port, no final dot."""


def parse_url(text: str) -> WebUrl:
    """Raises ValueError, with the cause, unless the text is an http or https URL that can be fetched."""
    try:
        parts = ada_url.parse_url(text, attributes=("href", "protocol", "hostname"))
    except ValueError:
        raise ValueError("it is not an absolute URL") from None
    if parts["protocol"] not in ("http:", "https:"):
        raise ValueError(f"its scheme is {parts['protocol'][:20]!r}, not http or https")
    domain = parts["hostname"].removesuffix(".")
    if len(domain) > 253 or not all(0 < len(label) <= 63 for label in domain.split(".")):
        raise ValueError("its host has an empty or overlong label")
    return WebUrl(parts["href"], domain)


def parse_domain(text: str) -> str:
    """The domain that a person means by a host name or a URL. Raises ValueError."""
    if text.startswith("provider:"):
        return text
    return parse_url(text if "://" in text else f"http://{text}").domain


def origin_of(href: str) -> str:
    """Scheme, host and port of a serialised URL."""
    scheme, _, authority = href.split("/", 3)[:3]
    return f"{scheme}//{authority.rpartition('@')[2]}"


def mask_password(text: str) -> str:
    """The text, with the password of each URL in it hidden."""
    return _PASSWORD.sub(r"\1***@", text) if "@" in text else text
