"""An account's API key: how it is added to a request, and how it is masked everywhere else."""

import asyncio
import base64
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote, quote_plus

import structlog

from fetchline.errors import UsageError
from fetchline.fetchers.providers.description import AuthSection
from fetchline.fetchers.providers.keys import read_key
from fetchline.pages.untyped_json import dump_json
from fetchline.settings.provider import ProviderSettings

MASK = "***"
# A shorter key could be an ordinary word of the page, so `scrub` leaves it. `mask` still hides it.
_MIN_SCRUBBED_CHARS = 12
_READ_TIMEOUT_S = 5

logger = structlog.get_logger()


def encoded_forms(secrets: Iterable[str]) -> list[str]:
    """Returns each secret as it may appear in plain text, in a URL or in JSON, longest first."""
    found = set()
    for text in secrets:
        in_json = dump_json(text).decode()[1:-1]
        found |= {text, quote(text, safe=""), quote_plus(text), in_json, in_json.replace("/", "\\/")}
    return sorted(filter(None, found), key=lambda text: (-len(text), text))


class Credentials:
    """The key of one account. A key in a file can be replaced while the worker runs."""

    def __init__(self, auth: AuthSection, configured: ProviderSettings, section: str) -> None:
        self._auth, self._configured, self._section = auth, configured, section
        self._secrets: set[str] = set()
        """The secrets of every key so far, because a provider may still echo an old one."""
        self._use(read_key(auth, configured, section))
        self.refused_key = self.key
        """The key that the provider refused last. Until it refuses one, this is the first key."""

    def continue_from(self, earlier: "Credentials") -> None:
        """After a reload, still knows which key was refused, and still masks the earlier keys."""
        self.refused_key = earlier.refused_key
        self._secrets |= earlier._secrets
        self._use(self.key)

    async def read_again(self) -> None:
        """Takes the key that is in the file now, if it has one. Raises UsageError, and keeps the old key."""
        if self._configured.api_key_file is None:
            return
        try:
            async with asyncio.timeout(_READ_TIMEOUT_S):
                key = await asyncio.to_thread(read_key, self._auth, self._configured, self._section)
        except TimeoutError:
            raise UsageError(f"`{self._section}.api_key_file` was not read in {_READ_TIMEOUT_S} s") from None
        if key != self.key:
            self._use(key)
            logger.info("api_key_replaced", setting=f"{self._section}.api_key_file")

    def _use(self, key: str | None) -> None:
        auth = self._auth
        self.key = key
        self._headers: dict[str, str] = {}
        self._secrets.add(key or "")
        if key and auth.type == "basic":
            encoded = base64.b64encode(key.encode()).decode()
            self._headers = {"authorization": f"Basic {encoded}"}
            self._secrets |= {encoded, key.partition(":")[2]}
        elif key and auth.type == "bearer":
            self._headers = {"authorization": f"Bearer {key}"}
        elif key and auth.type == "header":
            self._headers = {auth.name.lower(): key}
        self._forms = encoded_forms(self._secrets)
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
