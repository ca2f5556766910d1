"""What names a page across fetches."""

import hashlib
import re

import ada_url

MAX_URL_CHARS = 8192

_TRACKER = re.compile(
    r"(?:utm_\w+|gclid|gclsrc|dclid|gbraid|wbraid|gad_source|srsltid|fbclid|msclkid|yclid|twclid|ttclid"
    r"|igshid|mc_cid|mc_eid|_ga|_gl|_hsenc|_hsmi|mkt_tok|phpsessid|jsessionid)(?:=|$)",
    re.IGNORECASE,
)
_PATH_SESSION = re.compile(r";jsessionid=[^/;]*", re.IGNORECASE)
_ESCAPE = re.compile(r"%[0-9A-Fa-f]{2}")
_UNRESERVED = re.compile(r"[A-Za-z0-9._~-]")


def web_url(text: str | None, base: str | None = None) -> str | None:
    """The serialised form of an http or https URL, without credentials; None for anything else."""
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
    """One spelling for the URLs of one page: no fragment or tracking parameter, the others sorted by name."""
    href = href.partition("#")[0]
    if "%" in href:
        href = _ESCAPE.sub(_plain_escape, href)
    address, _, query = href.partition("?")
    scheme, _, authority, path = address.split("/", 3)
    if ";" in path:
        path = _PATH_SESSION.sub("", path)
    address = f"{scheme}//{authority.removesuffix('.').replace('.:', ':')}/{path}"
    if not query:
        return address
    pairs = [pair for pair in query.split("&") if pair and not _TRACKER.match(pair)]
    # The sort is stable, since the order of a repeated name can matter.
    pairs.sort(key=lambda pair: pair.partition("=")[0])
    return f"{address}?{'&'.join(pairs)}" if pairs else address


def record_key(source: str, entity: str) -> str:
    return hashlib.sha256(f"{source}\n{entity}".encode()).hexdigest()


def _plain_escape(escape: re.Match[str]) -> str:
    char = chr(int(escape[0][1:], 16))
    return char if _UNRESERVED.fullmatch(char) else escape[0].upper()
