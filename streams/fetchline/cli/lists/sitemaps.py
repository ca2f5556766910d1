"""Reads lists that are sitemaps or feeds."""

from fetchline.cli.lists.addresses import as_url
from fetchline.cli.lists.rows import ListRow
from fetchline.errors import UsageError
from fetchline.messages.urls import mask_password
from fetchline.pages.sitemaps import SitemapEntry, SitemapError, parse_sitemap

_MAX_SITEMAPS_NAMED = 3


def sitemap_rows(data: bytes, name: str) -> list[ListRow]:
    """A row for each entry, with its date in `meta.lastmod`. Raises UsageError for an index of sitemaps."""
    try:
        kind, entries = parse_sitemap(data)
    except SitemapError as error:
        raise UsageError(f"{name} {error}") from None
    if kind == "index" and entries:
        named = ", ".join(mask_password(entry.url)[:200] for entry in entries[:_MAX_SITEMAPS_NAMED])
        others = len(entries) - _MAX_SITEMAPS_NAMED
        raise UsageError(
            f"{name} is a sitemap index, which lists sitemaps and not pages; give those files instead: "
            f"{named}{f' and {others:,} more' if others > 0 else ''}"
        )
    return [ListRow(f"{name}, entry {number}", _fields(entry)) for number, entry in enumerate(entries, 1)]


def _fields(entry: SitemapEntry) -> dict[str, object]:
    fields: dict[str, object] = {"url": as_url(entry.url)} if entry.url else {}
    return fields | {"meta": {"lastmod": entry.lastmod.isoformat()}} if entry.lastmod else fields
