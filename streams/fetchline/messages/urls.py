"""Parses URLs as browsers do (WHATWG), and masks the passwords in them."""

import re
from functools import cache
from typing import NamedTuple

import ada_url
from publicsuffixlist import PublicSuffixList

_public_suffixes = cache(PublicSuffixList)

# The password in a text that is one http or https URL. URL parsers ignore tabs and line breaks, even
# within the scheme, so this pattern allows them too.
_PASSWORD_IN_URL = re.compile(r"(?i)\A([\0- ]*+[htps\t\r\n]{4,}+:[/\\\t\r\n]*+[^/\\?#:\[]*+:)[^/\\?#]*@")
# The password of a URL inside prose or JSON. It may hold an unescaped "/" or "#" that makes the URL invalid.
_PASSWORD_IN_TEXT = re.compile(
    r"""
    ( (?: https?: | :(?=\\?/\\?/) ) [/\\]*+ [^/\\?\#:\s"\[]*+ : )   # the scheme and the user
    (?! [0-9]{0,5} [/\\?\#] | [0-9]{1,5} [,;)']? (?: [\s"] | $ ) )  # unless a port follows
    (?: \\" | [^"@\n] )*+                                           # matches without an @ too: linear time
    ( @ (?: [^\s"/\\?\#@]*+ @ )*+ )?
    """,
    re.IGNORECASE | re.VERBOSE,
)


class WebUrl(NamedTuple):
    """A parsed http or https URL."""

    href: str
    """The serialised URL, with any credentials and fragment."""
    domain: str
    """The host: lower case, ASCII, no port, no final dot."""


def parse_url(text: str) -> WebUrl:
    """Parses an http or https URL. Raises ValueError, with the cause, if it cannot be fetched."""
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
    """The domain of a host name or URL that a person typed. Raises ValueError.

    `provider:NAME`, the domain of a provider's jobs that have no URL, is returned as it is.
    """
    if text.startswith("provider:"):
        return text
    return parse_url(text if "://" in text else f"http://{text}").domain


def registrable_domain(name: str) -> str:
    """Returns the part of a host name that one owner holds: example.co.uk for www.example.co.uk."""
    return _public_suffixes().privatesuffix(name) or name


def origin_of(href: str) -> str:
    """The scheme, host and port of a serialised URL."""
    scheme, _, authority = href.split("/", 3)[:3]
    return f"{scheme}//{authority.rpartition('@')[2]}"


def host_of(href: str) -> str:
    """The domain of a serialised URL. It is much quicker than `parse_url`."""
    authority = href.split("/", 3)[2].rpartition("@")[2]
    return (authority if authority.endswith("]") else authority.rsplit(":", 1)[0]).removesuffix(".")


def mask_password(text: str) -> str:
    """The text, with the password of each URL in it hidden."""
    if "@" not in text:
        return text
    text = _PASSWORD_IN_URL.sub(r"\1***@", text)
    return _PASSWORD_IN_TEXT.sub(lambda found: f"{found[1]}***@" if found[2] else found[0], text)
