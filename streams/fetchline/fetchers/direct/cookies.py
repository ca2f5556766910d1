"""A job's cookies (RFC 6265), carried from hop to hop as text. No I/O."""

import re
from typing import NamedTuple

from fetchline.fetchers.direct.names import is_address
from fetchline.fetchers.direct.suffixes import site_of
from fetchline.fetchers.direct.target import Target
from fetchline.fetchers.retry_after import parse_http_date

MAX_COOKIES = 50
MAX_COOKIE_CHARS = 4096
MAX_JAR_CHARS = 16 * 1024

_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_MAX_AGE = re.compile(r"-?[0-9]{1,20}")


class Scope(NamedTuple):
    """What makes two cookies the same one."""

    name: str
    domain: str
    """With a leading dot if subdomains get it too."""
    path: str


class Cookie(NamedTuple):
    value: str
    secure: bool


class Jar:
    """Encoded, it is the number of the hop that last changed it, and then one entry for each cookie."""

    def __init__(self, encoded: tuple[str, ...] = ()) -> None:
        self.changed_at = int(encoded[0]) if encoded else -1
        self._cookies: dict[Scope, Cookie] = {}
        for entry in encoded[1:]:
            name, domain, path, value, secure = entry.split("\t")
            self._cookies[Scope(name, domain, path)] = Cookie(value, bool(secure))

    def encode(self) -> tuple[str, ...]:
        if self.changed_at < 0:
            return ()
        return (str(self.changed_at), *(_entry(scope, cookie) for scope, cookie in self._cookies.items()))

    def header_for(self, target: Target) -> str:
        host, path = target.origin.host, target.path.partition("?")[0]
        pairs = (
            f"{scope.name}={cookie.value}" if scope.name else cookie.value
            for scope, cookie in sorted(self._cookies.items(), key=lambda item: -len(item[0].path))
            if _covers_host(scope.domain, host)
            and _covers_path(scope.path, path)
            and (target.origin.secure or not cookie.secure)
        )
        return "; ".join(pairs)

    def take(self, set_cookies: list[str], target: Target, hop: int, now: float) -> None:
        before = dict(self._cookies)
        for line in set_cookies[-4 * MAX_COOKIES :]:
            self._take_one(line, target, now)
        size = sum(len(_entry(scope, cookie)) for scope, cookie in self._cookies.items())
        while len(self._cookies) > MAX_COOKIES or size > MAX_JAR_CHARS:
            oldest = next(iter(self._cookies))
            size -= len(_entry(oldest, self._cookies.pop(oldest)))
        if self._cookies != before:
            self.changed_at = hop

    def _take_one(self, line: str, target: Target, now: float) -> None:
        pair, *rest = line.replace("\t", " ").split(";")
        name, value = (part.strip(" ") for part in (pair.split("=", 1) if "=" in pair else ("", pair)))
        if not 0 < len(name) + len(value) <= MAX_COOKIE_CHARS or _CONTROL.search(pair + "".join(rest)):
            return
        attributes = {
            key.strip(" ").lower(): text.strip(" ") for key, _, text in (part.partition("=") for part in rest)
        }
        domain = _domain(attributes.get("domain", ""), target.origin.host)
        secure = "secure" in attributes
        path = attributes.get("path", "")
        if not path.startswith("/"):
            path = target.path.partition("?")[0].rpartition("/")[0] or "/"
        if domain is None or len(path) > 1024:
            return
        scope = Scope(name, domain, path)
        held = self._cookies.get(scope)
        if not target.origin.secure and (secure or (held and held.secure)):
            return
        if _expired(attributes, now):
            self._cookies.pop(scope, None)
        else:
            self._cookies[scope] = Cookie(value, secure)


def _entry(scope: Scope, cookie: Cookie) -> str:
    return "\t".join((*scope, cookie.value, "secure" if cookie.secure else ""))


def _domain(attribute: str, host: str) -> str | None:
    """None if the host may not set a cookie for that domain: another site's, or a public suffix."""
    domain = attribute.lower().removeprefix(".")
    if not domain or is_address(host):
        return host if domain in ("", host) else None
    within_site = _covers_host(f".{site_of(host)}", domain)
    return f".{domain}" if within_site and _covers_host(f".{domain}", host) else None


def _covers_host(domain: str, host: str) -> bool:
    return f".{host}".endswith(domain) if domain.startswith(".") else host == domain


def _covers_path(scope: str, path: str) -> bool:
    return path == scope or path.startswith(scope if scope.endswith("/") else f"{scope}/")


def _expired(attributes: dict[str, str], now: float) -> bool:
    """Any later expiry outlasts the chain of redirects, so it is not kept."""
    if _MAX_AGE.fullmatch(max_age := attributes.get("max-age", "")):
        return int(max_age) <= 0
    expires_at = parse_http_date(attributes["expires"]) if "expires" in attributes else None
    return expires_at is not None and expires_at <= now
