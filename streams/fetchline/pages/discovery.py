"""Finds the URLs that a crawl may follow: a page's links, and the entries of sitemaps and feeds."""

import re
import time
from collections.abc import Iterable

from fetchline.core.calls import FoundLinks
from fetchline.core.domains.robots import sitemaps_in
from fetchline.messages.identity import MAX_URL_CHARS, page_url, web_url
from fetchline.messages.reasons import Code
from fetchline.pages.document import Document
from fetchline.pages.sitemaps import (
    SitemapError,
    is_sitemap,
    is_text_sitemap,
    parse_sitemap,
    parse_text_sitemap,
)
from fetchline.pages.task import PageRejection, PageResult, PageTask

MAX_FOUND_CHARS = 8_000_000
"""The limit on the length of all the URLs of one page or sitemap. One transaction must hold them."""

_NOFOLLOW = re.compile(r"(?:^|[\s,])(?:nofollow|none)(?:$|[\s,])", re.IGNORECASE)
_VALUE_OF_RULE = re.compile(r":\s*+[^\s,]*")
_FOR_ONE_AGENT = re.compile(r"\s*(?!max-|unavailable_after)[\w-]+\s*:", re.IGNORECASE)


def lists_urls(body: bytes) -> bool:
    """Whether a body is a sitemap in any form, or a feed."""
    return is_sitemap(body) or is_text_sitemap(body)


def links_to_follow(document: Document, task: PageTask) -> FoundLinks:
    """The page's links. It must be called before the tree is pruned."""
    followed: dict[str, None] = {}
    others: dict[str, None] = {}
    for node in document.tree.css("a[href], area[href], frame[src]"):
        attributes = node.attributes
        href, rel = attributes.get("href") or attributes.get("src") or "", attributes.get("rel")
        # Only a browser tells one fragment of a page from another.
        href = href if task.is_rendered else href.partition("#")[0]
        (others if rel and "nofollow" in rel.lower().split() else followed)[href] = None
    urls = _page_urls(followed, document.base_url, task)
    unfollowed = set(_page_urls(others, document.base_url, task)).difference(urls)
    if _forbids_following(document, task.robots_header or ""):
        return FoundLinks(nofollow=len(urls) + len(unfollowed))
    return FoundLinks(urls=urls, nofollow=len(unfollowed))


def _forbids_following(document: Document, header: str) -> bool:
    """Whether a robots <meta> tag or the X-Robots-Tag header says `nofollow` or `none` to every crawler."""
    tags = document.tree.css('meta[name="robots" i], meta[property="robots" i]')
    rules = [tag.attributes.get("content") or "" for tag in tags]
    rules += [] if _FOR_ONE_AGENT.match(header) else [header]
    return any(_NOFOLLOW.search(_VALUE_OF_RULE.sub(":", each)) for each in rules)


def read_sitemap(task: PageTask) -> PageResult:
    """Reads a sitemap, an index, a feed, or the `Sitemap` lines of a robots.txt. `task.utf8` is the body."""
    body, url = task.utf8, task.final_url or ""
    found = FoundLinks(is_sitemap=True)
    if (task.requested_url or "").endswith("/robots.txt"):
        found.sitemaps = list(sitemaps_in(body, url))
        return PageResult(found=found)
    if not lists_urls(body):
        return PageResult(rejection=PageRejection(Code.SOFT_404, "it is no sitemap and no feed"))
    try:
        sitemap = parse_sitemap(body, url) if is_sitemap(body) else parse_text_sitemap(body)
        if sum(len(entry.url) for entry in sitemap.entries) > MAX_FOUND_CHARS:
            raise SitemapError(f"has URLs of over {MAX_FOUND_CHARS:,} characters in all")
    except SitemapError as error:
        return PageResult(rejection=PageRejection(Code.UNDECODABLE, f"it {error}"))
    for entry in sitemap.entries:
        for each in _page_urls([entry.url], url, task):
            if sitemap.kind == "index":
                found.sitemaps.append(each)
            else:
                found.urls.append(each)
                # A date in the future would hide every real change until then.
                found.lastmods.append(min(entry.lastmod.timestamp(), time.time()) if entry.lastmod else None)
    return PageResult(found=found)


def _page_urls(references: Iterable[str], base: str | None, task: PageTask) -> list[str]:
    """The canonical URLs of the web pages that the references name, each once, up to the limit."""
    urls: dict[str, None] = {}
    chars = 0
    for reference in references:
        if reference and (url := web_url(reference, base)) and len(url) <= MAX_URL_CHARS:
            urls[page_url(url, rendered=task.is_rendered)] = None
            if (chars := chars + len(url)) > MAX_FOUND_CHARS:
                break
    return list(urls)
