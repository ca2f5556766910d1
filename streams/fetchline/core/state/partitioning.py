"""Which partition owns a domain. Changing any of this moves sites, so a deployment records it."""

from functools import lru_cache
from zlib import crc32

from fetchline.messages.urls import registrable_domain


@lru_cache(maxsize=8192)
def partition_of(domain: str, partitions: int) -> int:
    """Hashes the registrable domain, so that example.com and www.example.com share a partition."""
    is_name = ":" not in domain and not domain.rpartition(".")[2].isdecimal()
    site = registrable_domain(domain) if is_name else domain
    return crc32(site.encode()) % partitions
