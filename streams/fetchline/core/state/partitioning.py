"""Which partition owns a domain. Changing any of this moves sites, so a deployment records it."""

from functools import cache, lru_cache
from zlib import crc32

from publicsuffixlist import PublicSuffixList


@cache
def _suffixes() -> PublicSuffixList:
    return PublicSuffixList()


@lru_cache(maxsize=8192)
def partition_of(domain: str, partitions: int) -> int:
    """Hashes the registrable domain, so that example.com and www.example.com share a partition."""
    is_name = ":" not in domain and not domain.rpartition(".")[2].isdecimal()
    site = (_suffixes().privatesuffix(domain) if is_name else None) or domain
    return crc32(site.encode()) % partitions
