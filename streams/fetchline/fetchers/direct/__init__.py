"""Direct fetching: one guarded HTTP request for each call."""

from fetchline.fetchers.direct.fetcher import DirectFetcher

__all__ = ["DirectFetcher"]
