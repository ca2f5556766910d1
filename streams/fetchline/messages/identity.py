"""Normalises URLs and derives record keys, which identify a page across fetches."""

import hashlib
import re

import ada_url

MAX_URL_CHARS = 8192

_TRACKING_PARAMETER = re.compile(
    r"(?:utm_\w+|gclid|gclsrc|dclid|gbraid|wbraid|gad_source|srsltid|fbclid|msclkid|yclid|twclid|ttclid"
    r"|igshid|mc_cid|mc_eid|_ga|_gl|_hsenc|_hsmi|mkt_tok|phpsessid|jsessionid)(?:=|$)",
    re.IGNORECASE,
)
_PATH_SESSION = re.compile(r";jsessionid=[^/;]*", re.IGNORECASE)
_ESCAPE = re.compile(r"%[0-9A-Fa-f]{2}")
_UNRESERVED = re.compile(r"[A-Za-z0-9._~-]")


def web_url(text: str | None, base: str | None = None) -> str | None:
    """Resolves and normalises an http or https URL, and removes its credentials. None for any other text."""
    if text is None:
        return None
    try:
        href = ada_url.join_url(base, text) if base else ada_url.normalize_url(text)
    except ValueError:
        return None
    if not href.startswith(("http://", "https://")):
        return None
    if "@" not in href:
        return href
    scheme, _, authority, rest = href.split("/", 3)
    return f"{scheme}//{authority.rpartition('@')[2]}/{rest}"


def canonical_url(href: str) -> str:
    """The canonical form of a `web_url`: no fragment or tracking parameter, and the query sorted by name."""
    href = href.partition("#")[0]
    if "%" in href:
        href = _ESCAPE.sub(_normalize_escape, href)
    address, _, query = href.partition("?")
    scheme, _, authority, path = address.split("/", 3)
    if ";" in path:
        path = _PATH_SESSION.sub("", path)
    address = f"{scheme}//{authority.removesuffix('.').replace('.:', ':')}/{path}"
    return _with_canonical_query(address, query)


def _with_canonical_query(address: str, query: str) -> str:
    if not query:
        return address
    pairs = [pair for pair in query.split("&") if pair and not _TRACKING_PARAMETER.match(pair)]
    # The sort is stable, since the order of a repeated name can matter.
    pairs.sort(key=lambda pair: pair.partition("=")[0])
    return f"{address}?{'&'.join(pairs)}" if pairs else address


def fragment_route(href: str) -> str:
    """The fragment in canonical form if it is a route, as `#/item/7` and `#!item` are, or else nothing.

    A route chooses what a script shows, so it counts only where a browser rendered the page.
    """
    route = _ESCAPE.sub(_normalize_escape, href.partition("#")[2].partition("#")[0])
    route = _with_canonical_query(*route.partition("?")[::2])
    # The root route shows the same as no route.
    return f"#{route}" if route.startswith(("/", "!")) and route not in ("/", "!", "!/") else ""


def page_url(href: str, *, rendered: bool) -> str:
    """The URL that a page is known by: the canonical one, with its route if a browser rendered it."""
    href = (web_url(href) or href) if "@" in href else href
    return canonical_url(href) + (fragment_route(href) if rendered else "")


def record_key(source: str, entity: str) -> str:
    """The key that is the same for every fetch of one entity, usually a canonical URL, from one source."""
    return hashlib.sha256(f"{source}\n{entity}".encode()).hexdigest()


def _normalize_escape(escape: re.Match[str]) -> str:
    char = chr(int(escape[0][1:], 16))
    return char if _UNRESERVED.fullmatch(char) else escape[0].upper()
