"""An account's API key: how it is added to a request, and how it is masked everywhere else."""

import base64
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote, quote_plus

from fetchline.errors import UsageError
from fetchline.fetchers.providers.description import AuthSection
from fetchline.pages.untyped_json import dump_json
from fetchline.settings.section import secret

MASK = "***"
# A shorter key could be an ordinary word of the page, so `scrub` leaves it. `mask` still hides it.
_MIN_SCRUBBED_CHARS = 12


def encoded_forms(secrets: Iterable[str]) -> list[str]:
    """Returns each secret as it may appear in plain text, in a URL or in JSON, longest first."""
    found = set()
    for text in secrets:
        in_json = dump_json(text).decode()[1:-1]
        found |= {text, quote(text, safe=""), quote_plus(text), in_json, in_json.replace("/", "\\/")}
    return sorted(filter(None, found), key=lambda text: (-len(text), text))


class Credentials:
    """The key of one account, read from its environment variable."""

    def __init__(self, auth: AuthSection, variable: str | None, setting: str) -> None:
        self._auth = auth
        self.key = _read_key(auth, variable, setting)
        self._headers: dict[str, str] = {}
        secrets = [self.key] if self.key else []
        if self.key and auth.type == "basic":
            encoded = base64.b64encode(self.key.encode()).decode()
            self._headers = {"authorization": f"Basic {encoded}"}
            secrets += [encoded, self.key.partition(":")[2]]
        elif self.key and auth.type == "bearer":
            self._headers = {"authorization": f"Bearer {self.key}"}
        elif self.key and auth.type == "header":
            self._headers = {auth.name.lower(): self.key}
        self._forms = encoded_forms(secrets)
        self._scrubbed_forms = [text.encode() for text in self._forms if len(text) >= _MIN_SCRUBBED_CHARS]

    def sign(self, headers: dict[str, str], query: dict[str, Any], body: Any) -> Any:
        """Adds the key to `headers` or `query` in place, or to the body. Returns the body to send."""
        headers |= self._headers
        if self.key and self._auth.type == "query":
            query[self._auth.name] = self.key
        if self.key and self._auth.type == "body" and isinstance(body, dict):
            return body | {self._auth.name: self.key}
        return body

    def mask(self, text: str, tokens: Iterable[str] = ()) -> str:
        """Masks the key and the given reference tokens in a text."""
        for form in (*self._forms, *encoded_forms(tokens)):
            text = text.replace(form, MASK)
        return text

    def scrub(self, reply: bytes) -> bytes:
        """Masks a key that the provider has echoed, before anything reads the reply."""
        for form in self._scrubbed_forms:
            reply = reply.replace(form, MASK.encode())
        return reply


def _read_key(auth: AuthSection, variable: str | None, setting: str) -> str | None:
    if variable is None:
        if auth.optional or auth.type == "none":
            return None
        raise UsageError(f"`{setting}` is required: the environment variable that holds the provider's key")
    if auth.type == "none":
        raise UsageError(f"`{setting}` is set, but this provider takes no key")
    key = secret(variable, setting)
    if not key.isprintable() or (auth.type in ("bearer", "header") and not key.isascii()):
        raise UsageError(f"the key in {variable} has a line break or another character that no key has")
    if auth.type == "basic" and ":" not in key:
        raise UsageError(f"the key in {variable} must be USERNAME:PASSWORD")
    return key
