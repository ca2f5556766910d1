"""Which partition owns a domain. Changing any of this moves sites, so a deployment records it."""

from functools import lru_cache
from zlib import crc32

from fetchline.messages.urls import registrable_domain


@lru_cache(maxsize=8192)
def site_of(domain: str) -> str:
    """The registrable domain of a host name. An address, or `provider:NAME`, is a site by itself."""
    is_name = ":" not in domain and not domain.rpartition(".")[2].isdecimal()
    return registrable_domain(domain) if is_name else domain


def partition_of(domain: str, partitions: int) -> int:
    """Hashes the site, so that example.com and www.example.com share a partition."""
    return crc32(site_of(domain).encode()) % partitions
