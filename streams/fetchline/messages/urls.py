"""URLs as browsers read them (WHATWG), and the names that derive from them."""

import re
from typing import NamedTuple

import ada_url

# A text that is one http or https URL. Parsers drop tabs and line breaks, even within the scheme.
_OWN_PASSWORD = re.compile(r"(?i)\A([\0- ]*+[htps\t\r\n]{4,}+:[/\\\t\r\n]*+[^/\\?#:\[]*+:)[^/\\?#]*@")
# A URL within prose or JSON. Its password may be one that breaks it, with a bare "/" or "#".
_QUOTED_PASSWORD = re.compile(
    r"""
    ( (?: https?: | :(?=\\?/\\?/) ) [/\\]*+ [^/\\?\#:\s"\[]*+ : )   # the scheme and the user
    (?! [0-9]{0,5} [/\\?\#] | [0-9]{1,5} [,;)']? (?: [\s"] | $ ) )  # unless a port follows
    (?: \\" | [^"@\n] )*+                                           # taken even with no @, to stay linear
    ( @ (?: [^\s"/\\?\#@]*+ @ )*+ )?
    """,
    re.IGNORECASE | re.VERBOSE,
)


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
    if "@" not in text:
        return text
    text = _OWN_PASSWORD.sub(r"\1***@", text)
    return _QUOTED_PASSWORD.sub(lambda found: f"{found[1]}***@" if found[2] else found[0], text)
