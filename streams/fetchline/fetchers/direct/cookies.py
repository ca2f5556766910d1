"""A job's cookies (RFC 6265), which are stored as text between redirect hops."""

import re
from typing import NamedTuple

from fetchline.fetchers.direct.resolver import is_address
from fetchline.fetchers.direct.target import Target
from fetchline.fetchers.retry_after import parse_http_date
from fetchline.messages.urls import registrable_domain

MAX_COOKIES = 50
MAX_COOKIE_CHARS = 4096
MAX_JAR_CHARS = 16 * 1024

_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_MAX_AGE = re.compile(r"-?[0-9]{1,20}")


class CookieKey(NamedTuple):
    """Identifies a cookie. A new cookie replaces an older one with the same key."""

    name: str
    domain: str
    """It has a leading dot if the cookie is also sent to subdomains."""
    path: str


class Cookie(NamedTuple):
    """A cookie's value, and whether it may be sent only over https."""

    value: str
    secure: bool


class CookieJar:
    """The cookies that sites have set during one attempt of one job."""

    def __init__(self, encoded: tuple[str, ...] = ()) -> None:
        self.changed_at_hop = int(encoded[0]) if encoded else -1
        self._cookies: dict[CookieKey, Cookie] = {}
        for entry in encoded[1:]:
            name, domain, path, value, secure = entry.split("\t")
            self._cookies[CookieKey(name, domain, path)] = Cookie(value, bool(secure))

    def encode(self) -> tuple[str, ...]:
        """Returns the number of the hop that last changed the jar, followed by one entry for each cookie."""
        if self.changed_at_hop < 0:
            return ()
        return (str(self.changed_at_hop), *(_entry(key, cookie) for key, cookie in self._cookies.items()))

    def header_for(self, target: Target) -> str:
        """Returns the value of the Cookie header for a request, which is empty if no cookie applies."""
        host, path = target.origin.host, target.path.partition("?")[0]
        pairs = (
            f"{key.name}={cookie.value}" if key.name else cookie.value
            for key, cookie in sorted(self._cookies.items(), key=lambda item: -len(item[0].path))
            if _covers_host(key.domain, host)
            and _covers_path(key.path, path)
            and (target.origin.secure or not cookie.secure)
        )
        return "; ".join(pairs)

    def store(self, set_cookies: list[str], target: Target, hop: int, now: float) -> None:
        """Applies a response's Set-Cookie headers, and evicts the oldest cookies if the jar is too full."""
        before = dict(self._cookies)
        for line in set_cookies[-4 * MAX_COOKIES :]:
            self._store_one(line, target, now)
        size = sum(len(_entry(key, cookie)) for key, cookie in self._cookies.items())
        while len(self._cookies) > MAX_COOKIES or size > MAX_JAR_CHARS:
            oldest = next(iter(self._cookies))
            size -= len(_entry(oldest, self._cookies.pop(oldest)))
        if self._cookies != before:
            self.changed_at_hop = hop

    def _store_one(self, line: str, target: Target, now: float) -> None:
        pair, *rest = line.replace("\t", " ").split(";")
        name, value = (part.strip(" ") for part in (pair.split("=", 1) if "=" in pair else ("", pair)))
        if not 0 < len(name) + len(value) <= MAX_COOKIE_CHARS or _CONTROL.search(pair + "".join(rest)):
            return
        parts = (part.partition("=") for part in rest)
        attributes = {label.strip(" ").lower(): text.strip(" ") for label, _, text in parts}
        domain = _domain(attributes.get("domain", ""), target.origin.host)
        secure = "secure" in attributes
        path = attributes.get("path", "")
        if not path.startswith("/"):
            path = target.path.partition("?")[0].rpartition("/")[0] or "/"
        if domain is None or len(path) > 1024:
            return
        key = CookieKey(name, domain, path)
        existing = self._cookies.get(key)
        if not target.origin.secure and (secure or (existing and existing.secure)):
            return
        if _expired(attributes, now):
            self._cookies.pop(key, None)
        else:
            self._cookies[key] = Cookie(value, secure)


def _entry(key: CookieKey, cookie: Cookie) -> str:
    return "\t".join((*key, cookie.value, "secure" if cookie.secure else ""))


def _domain(attribute: str, host: str) -> str | None:
    """Returns the domain that a cookie applies to, or None if it names another site or a public suffix."""
    domain = attribute.lower().removeprefix(".")
    if not domain or is_address(host):
        return host if domain in ("", host) else None
    within_site = _covers_host(f".{registrable_domain(host)}", domain)
    return f".{domain}" if within_site and _covers_host(f".{domain}", host) else None


def _covers_host(domain: str, host: str) -> bool:
    return f".{host}".endswith(domain) if domain.startswith(".") else host == domain


def _covers_path(cookie_path: str, path: str) -> bool:
    return path == cookie_path or path.startswith(cookie_path.removesuffix("/") + "/")


def _expired(attributes: dict[str, str], now: float) -> bool:
    """Whether the cookie has already expired. A future expiry is not stored: the jar lasts one attempt."""
    if _MAX_AGE.fullmatch(max_age := attributes.get("max-age", "")):
        return int(max_age) <= 0
    expires_at = parse_http_date(attributes["expires"]) if "expires" in attributes else None
    return expires_at is not None and expires_at <= now
