"""Fetches pages and robots.txt from the sites themselves, with one HTTP request for each redirect hop."""

from fetchline.fetchers.direct.fetcher import DirectFetcher

__all__ = ["DirectFetcher"]
