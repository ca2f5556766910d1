"""The public suffix list."""

from functools import cache

from publicsuffixlist import PublicSuffixList

_suffixes = cache(PublicSuffixList)


def site_of(domain: str) -> str:
    return _suffixes().privatesuffix(domain) or domain
