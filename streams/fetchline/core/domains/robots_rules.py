"""Matches URLs against the rules of one robots.txt group (RFC 9309, section 2.2.2).

The rules are compiled once into an index by their literal beginnings, so that a URL meets only those that
could match it. Protego tries every rule for each URL, and takes too long to parse a large file.
"""

import re
from collections import OrderedDict
from urllib.parse import quote_from_bytes, unquote_to_bytes

MAX_MATCH_COST = 20_000_000
"""A URL that would cost more to match is refused. A unit is a nanosecond or two."""
CACHE_BYTES = 24 * 1024 * 1024

_COST_PER_WILDCARD = 400
_BYTES_PER_FILE, _BYTES_PER_RULE = 1000, 200
_PLAIN = re.compile(rb"[A-Za-z0-9_.~/=?&-]*")
_ESCAPED_SLASH = re.compile(rb"%2[Ff]")
_INDEX_PAGE = "/index.html"


def normal_form(text: bytes) -> str:
    """Spells a path and its query in the one way in which they are compared. "/" and "%2F" stay apart."""
    if _PLAIN.fullmatch(text):
        return text.decode()
    return "%2F".join(quote_from_bytes(unquote_to_bytes(part), "/=?&") for part in _ESCAPED_SLASH.split(text))


def normal_patterns(value: bytes, *, allow: bool) -> list[str]:
    """The patterns that a rule's value stands for, in normal form. "*" and a final "$" keep their meaning."""
    is_anchored = value.endswith(b"$")
    parts = re.split(rb"\*+", value.removesuffix(b"$"))
    pattern = "*".join(map(normal_form, parts)) + "$" * is_anchored
    # As the large crawlers do, we let a rule that allows a folder's index page allow the folder too.
    if allow and pattern.endswith(_INDEX_PAGE):
        return [pattern, pattern.removesuffix(_INDEX_PAGE) + "/$"]
    return [pattern]


class CompiledRules:
    """One group's rules. `text` has a line `allow:PATTERN` or `disallow:PATTERN` for each, in normal form."""

    def __init__(self, text: str) -> None:
        self._lines_by_start: dict[str, list[str]] = {}
        for line in text.split("\n"):
            if line.startswith(("allow:", "disallow:")):
                start = line.partition(":")[2].partition("*")[0].removesuffix("$")
                self._lines_by_start.setdefault(start, []).append(line)
        self._start_lengths = sorted(set(map(len, self._lines_by_start)))
        self._wildcards = text.count("*")
        self.memory_bytes = _BYTES_PER_FILE + 3 * len(text) + _BYTES_PER_RULE * text.count("\n")

    def cost_of(self, url: str) -> int:
        """An upper bound on the work of `allows`."""
        return (self._wildcards + len(self._start_lengths)) * (len(url) + _COST_PER_WILDCARD)

    def allows(self, url: str) -> bool:
        """The longest pattern that matches decides, and `allow` wins a tie."""
        if not self._lines_by_start:
            return True
        path = normal_form(("/" + url.partition("#")[0].split("/", 3)[3]).encode())
        if path == "/robots.txt":
            return True
        if self.cost_of(path) > MAX_MATCH_COST:
            return False
        best = (-1, True)
        for length in self._start_lengths:
            if length > len(path):
                break
            for line in self._lines_by_start.get(path[:length], ()):
                field, _, pattern = line.partition(":")
                if len(pattern) >= best[0] and _matches(pattern, path):
                    best = max(best, (len(pattern), field == "allow"))
        return best[1]


def _matches(pattern: str, path: str) -> bool:
    """Whether a pattern matches a path that is known to have its literal beginning. It never backtracks."""
    first, *others = pattern.removesuffix("$").split("*")
    position, is_anchored = len(first), pattern.endswith("$")
    if is_anchored and not others:
        return position == len(path)
    last = others.pop() if is_anchored else ""
    for part in others:
        if (position := path.find(part, position)) < 0:
            return False
        position += len(part)
    return path.endswith(last, position)


class _Cache:
    """An LRU cache of compiled rules, limited by their memory."""

    def __init__(self) -> None:
        self._entries: OrderedDict[str, CompiledRules] = OrderedDict()
        self._bytes = 0

    def __call__(self, text: str) -> CompiledRules:
        if (rules := self._entries.get(text)) is not None:
            self._entries.move_to_end(text)
            return rules
        rules = self._entries[text] = CompiledRules(text)
        self._bytes += rules.memory_bytes
        while self._bytes > CACHE_BYTES and len(self._entries) > 1:
            self._bytes -= self._entries.popitem(last=False)[1].memory_bytes
        return rules


compiled_rules = _Cache()
