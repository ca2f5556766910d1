"""Looks up registrable domains in the public suffix list."""

from functools import cache

from publicsuffixlist import PublicSuffixList

_suffixes = cache(PublicSuffixList)


def registrable_domain(domain: str) -> str:
    return _suffixes().privatesuffix(domain) or domain
