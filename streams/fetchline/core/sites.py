"""Which partition owns a domain. Changing any of this moves sites, so a deployment records it."""

from functools import cache, lru_cache
from importlib.metadata import version
from zlib import crc32

from publicsuffixlist import PublicSuffixList

HASH_NAME = "crc32"


def suffix_list_version() -> str:
    return version("publicsuffixlist")


@cache
def _suffixes() -> PublicSuffixList:
    return PublicSuffixList()


@lru_cache(maxsize=8192)
def partition_of(domain: str, partitions: int) -> int:
    """By registrable domain, so that example.com and www.example.com share an owner."""
    is_name = ":" not in domain and not domain.rpartition(".")[2].isdecimal()
    site = (_suffixes().privatesuffix(domain) if is_name else None) or domain
    return crc32(site.encode()) % partitions
