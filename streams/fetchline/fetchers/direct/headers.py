"""Builds a request's headers, and decides which redirect hops may carry credentials."""

import re
from collections.abc import Sequence
from itertools import pairwise
from urllib.parse import unquote

from fetchline.core.calls import Validators
from fetchline.errors import UsageError
from fetchline.fetchers.codings import ACCEPT_ENCODING
from fetchline.fetchers.direct.target import Target, WebOrigin
from fetchline.fetchers.egress import basic_credentials
from fetchline.settings import Policy, Settings, secret
from fetchline.settings.policy import CONTROL_CHARACTER

ACCEPT = "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8"
MIN_SECRET_CHARS = 8
"""A shorter value would be found by chance in innocent URLs."""

_SENT_TO_ANY_ORIGIN = frozenset({"accept", "accept-language", "accept-encoding", "from", "user-agent"})
_RESERVED = frozenset({"host", "content-length", "transfer-encoding", "upgrade", "proxy-authorization"})
_SENDABLE = re.compile(r"[\t\x20-\x7e\x80-\xff]+")

Fields = dict[str, tuple[str, str]]
"""Maps a lower-case header name to its sent name and its value, with one character for each byte."""


class SourceHeaders:
    """The request headers of one source, or of the defaults."""

    def __init__(self, policy: Policy, key: str) -> None:
        for name in (*policy.headers, *policy.headers_env):
            if name.lower() in _RESERVED:
                raise UsageError(f"settings: `{key}` sets the header {name}, which only fetchline may set")
        from_env = {
            name: secret(variable, f"{key}.headers_env") for name, variable in policy.headers_env.items()
        }
        for name, value in from_env.items():
            if CONTROL_CHARACTER.search(value):
                raise UsageError(f"{policy.headers_env[name]} has a line break or another control character")
        base = {"User-Agent": policy.user_agent, "Accept": ACCEPT, "Accept-Encoding": ACCEPT_ENCODING}
        harmless = {
            name: value for name, value in policy.headers.items() if name.lower() in _SENT_TO_ANY_ORIGIN
        }
        self.secrets = {part for name, value in from_env.items() for part in _secret_parts(name, value)}
        self._fields = {False: _fields(base, harmless), True: _fields(base, policy.headers, from_env)}
        self._lines = {trusted: _lines(fields) for trusted, fields in self._fields.items()}
        self.user_agent = self._fields[True]["user-agent"][1]

    def lines(
        self, chain: Sequence[Target], cookies: str = "", validators: Validators | None = None
    ) -> bytes:
        """Returns the header lines for the last target in a chain of redirects."""
        trusted = len(chain) == 1 or all(_keeps_credentials(a.origin, b.origin) for a, b in pairwise(chain))
        userinfo = chain[-1].userinfo or (chain[0].userinfo if trusted else "")
        if not (userinfo or cookies or validators):
            return self._lines[trusted]
        fields = dict(self._fields[trusted])
        if userinfo:
            fields.setdefault("authorization", ("Authorization", basic_credentials(userinfo)))
        if cookies:
            fields["cookie"] = ("Cookie", _merge_cookies(fields.get("cookie", ("", ""))[1], cookies))
        if validators:
            conditions = {"If-None-Match": validators.etag, "If-Modified-Since": validators.last_modified}
            for name, value in conditions.items():
                if value and _SENDABLE.fullmatch(value):
                    fields[name.lower()] = (name, value)
        return _lines(fields)


class RequestHeaders:
    """The headers of every source.

    They are built at startup, so that a missing secret stops the worker instead of failing jobs.
    """

    def __init__(self, settings: Settings) -> None:
        self._default = SourceHeaders(settings.defaults, "defaults")
        self._by_policy = {
            id(source): SourceHeaders(source, f"sources.{name}") for name, source in settings.sources.items()
        }
        secrets = self._default.secrets.union(*(headers.secrets for headers in self._by_policy.values()))
        self._secrets = sorted(secrets, key=len, reverse=True)

    def for_policy(self, policy: Policy) -> SourceHeaders:
        return self._by_policy.get(id(policy), self._default)

    def reveals_secret(self, text: str) -> bool:
        """Whether the text, which came from a site, contains a value of `headers_env`."""
        if not self._secrets:
            return False
        plain = unquote(text, "latin-1")
        return any(value in text or value in plain for value in self._secrets)


def _keeps_credentials(here: WebOrigin, there: WebOrigin) -> bool:
    """Whether a redirect stays in its origin, or only upgrades it to https on the standard ports."""
    return here == there or (here == (False, there.host, 80) and there == (True, here.host, 443))


def _fields(*layers: dict[str, str]) -> Fields:
    return {name.lower(): (name, _as_byte_string(value)) for layer in layers for name, value in layer.items()}


def _as_byte_string(value: str) -> str:
    """Returns the value's UTF-8 bytes, with one character for each byte."""
    return value.encode("utf-8", "surrogateescape").decode("latin-1")


def _lines(fields: Fields) -> bytes:
    return "".join(f"{name}: {value}\r\n" for name, value in fields.values()).encode("latin-1")


def _merge_cookies(configured: str, from_site: str) -> str:
    """Joins two Cookie headers. A cookie that the site set replaces a configured one of the same name."""
    renewed = {pair.partition("=")[0] for pair in from_site.split("; ")}
    pairs = (pair.strip(" ") for pair in configured.split(";"))
    return "; ".join([*(pair for pair in pairs if pair and pair.partition("=")[0] not in renewed), from_site])


def _secret_parts(name: str, value: str) -> list[str]:
    """Returns the strings to treat as secret: the value, or the tokens in `Bearer TOKEN` and `a=TOKEN`."""
    value = _as_byte_string(value)
    if name.lower() == "cookie":
        parts = [pair.partition("=")[2].strip(" ") for pair in value.split(";")]
    else:
        parts = [value, value.rpartition(" ")[2]]
    return [part for part in parts if len(part) >= MIN_SECRET_CHARS]
