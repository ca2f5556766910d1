"""Decides which of the URLs that a crawl finds belong to it."""

import re
from functools import lru_cache
from typing import Any

import re2

from fetchline.core.state.partitioning import site_of
from fetchline.messages.outcome import SkipCause
from fetchline.messages.request import Crawl
from fetchline.messages.urls import host_of

MAX_PATTERNS = 64

# Files with these endings are neither pages nor documents. An `include` pattern can still ask for them.
_ASSET = re.compile(
    r"\.(?:7z|apk|avi|avif|bmp|bz2|css|deb|dmg|eot|exe|flac|gif|gz|ico|iso|jar|jpe?g|m?js|m4[av]|mkv|mov"
    r"|mp[34]|msi|ogg|[ot]tf|pkg|png|rar|rpm|svg|tar|tgz|tiff?|wasm|wav|web[mp]|whl|woff2?|xz|zip)$",
    re.IGNORECASE,
)


def find_pattern_error(crawl: Crawl) -> str | None:
    """A message that says why `include` or `exclude` is invalid, or None if both are valid."""
    for key, patterns in (("include", crawl.include), ("exclude", crawl.exclude)):
        if len(patterns) > MAX_PATTERNS:
            return f"`crawl.{key}` has more than {MAX_PATTERNS} patterns"
        try:
            _compiled(patterns)
        except re2.error as error:
            cause = error.args[0].decode(errors="replace")[:200]
            return f"`crawl.{key}` takes regular expressions in RE2's syntax: {cause}"
    return None


def why_skipped(url: str, crawl: Crawl, scope_url: str, *, whole_site: bool = False) -> SkipCause | None:
    """Why a canonical URL is left out of the crawl, or None. `whole_site` widens the scope to the site."""
    if not _is_in_scope(url, "site" if whole_site else crawl.scope, scope_url):
        return "scope"
    if not matches_patterns(url, crawl):
        return "pattern"
    return "file_type" if not crawl.include and _ASSET.search(url.partition("?")[0]) else None


def matches_patterns(url: str, crawl: Crawl) -> bool:
    if crawl.include and not _compiled(crawl.include).search(url.encode()):
        return False
    return not (crawl.exclude and _compiled(crawl.exclude).search(url.encode()))


def overlap(url: str, other: str, crawl: Crawl) -> bool:
    """Whether crawls from these two seeds can have a page in common."""
    return _is_in_scope(url, crawl.scope, other) or _is_in_scope(other, crawl.scope, url)


def is_same_site(url: str, other: str) -> bool:
    return site_of(host_of(url)) == site_of(host_of(other))


def _is_in_scope(url: str, scope: str, scope_url: str) -> bool:
    """The scheme never matters. The port does, unless the scope is the whole site."""
    if scope == "site":
        return is_same_site(url, scope_url)
    address = scope_url.partition("#")[0].partition("?")[0].partition("//")[2]
    folder = address.partition("/")[0] if scope == "host" else address.rpartition("/")[0]
    return url.partition("//")[2].startswith(f"{folder}/")


@lru_cache(maxsize=64)
def _compiled(patterns: tuple[str, ...]) -> Any:
    """One expression that matches where any of the patterns does. RE2 matches in linear time."""
    options = re2.Options()
    options.log_errors, options.never_capture = False, True
    # This bounds the size of the expression, and with it the time for each character of a URL.
    options.max_mem = 1024 * 1024
    for pattern in patterns:  # alone first, because "a)|(b" would be valid among the others
        re2.compile(pattern.encode(), options)
    return re2.compile("|".join(f"(?:{pattern})" for pattern in patterns).encode(), options)
